"""`python -m refc` is the `refc` command."""

import sys

from refc.cli import main

sys.exit(main())
