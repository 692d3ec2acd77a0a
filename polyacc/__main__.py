"""`python -m polyacc`."""

import sys

from polyacc.cli import main

if __name__ == "__main__":
    sys.exit(main())
