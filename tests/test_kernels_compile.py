import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_every_triton_kernel_compiles_for_a100_and_h100():
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, ROOT / "tests/compile_kernels.py", "80", "90"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    source = "".join(path.read_text() for path in (ROOT / "wsod/ops/cuda").glob("*.py"))
    launched = set(re.findall(r"^ +(_\w+)\[", source, re.MULTILINE))
    built = [line.split() for line in result.stdout.splitlines()]
    assert len(launched) >= 9
    assert {(name, architecture) for name, architecture, size in built if int(size) > 0} == {
        (name, architecture) for name in launched for architecture in ("80", "90")
    }
