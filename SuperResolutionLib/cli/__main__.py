"""`python -m SuperResolutionLib.cli` is `superres`, where no script is installed."""

import sys

from .main import main

if __name__ == "__main__":
    sys.exit(main())
