"""`python -m minos_bridge` is the `minos-bridge` command."""

import sys

from .cli import main

sys.exit(main())
