import os

import pytest
import torch

# Without a GPU, Triton's interpreter runs the CUDA kernels. It must be chosen before Triton loads.
HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"

CUDA = pytest.param("cuda", marks=pytest.mark.cuda)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not HAS_GPU:
        pytest.skip("no CUDA GPU")


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=["cpu", "interpreter", CUDA])
def kernel_device(request, monkeypatch):
    """As `device`, plus the Triton kernels interpreted on CPU tensors. For small data."""
    if request.param != "interpreter":
        return torch.device(request.param)
    if HAS_GPU:
        pytest.skip("the kernels run on the GPU instead")
    pytest.importorskip("triton")
    from wsod.ops import kernels

    monkeypatch.setitem(kernels.PACKAGES, "cpu", kernels.PACKAGES["cuda"])
    return torch.device("cpu")


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
