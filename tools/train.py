"""The same as `wsod train`. In a checkout it runs that checkout's code."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from wsod.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
