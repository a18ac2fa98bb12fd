"""``python -m ntsc``."""

import sys

from ntsc._cli.commands import main

if __name__ == "__main__":
    sys.exit(main())
