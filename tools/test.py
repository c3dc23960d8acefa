"""The same as `wsod test`. In a checkout it runs that checkout's code."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from wsod.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
