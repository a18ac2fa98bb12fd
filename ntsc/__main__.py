"""``python -m ntsc``."""

import sys

from ntsc.cli import main

if __name__ == "__main__":
    sys.exit(main())
