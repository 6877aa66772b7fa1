"""`python -m graphedit`."""

import sys

from graphedit.cli.app import main

if __name__ == "__main__":
    sys.exit(main())
