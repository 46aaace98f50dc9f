"""Notes when refc was imported, so that the cache can tell whether its source has changed since."""

import time

IMPORTED_AT = time.time_ns()
