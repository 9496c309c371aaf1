"""`python -m timm_refined` is the `timm-refined` command."""

import sys

from .cli.main import main

if __name__ == "__main__":
    sys.exit(main())
