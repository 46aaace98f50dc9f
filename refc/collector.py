"""Keeps Python's garbage collector from walking the same IR again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 100_000  # So many allocations pass between collections. Python 3.11 allows 700.


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Raises the threshold meanwhile. If uses overlap, only the first changes and restores it."""
    young, *older = gc.get_threshold()
    if not 0 < young < _ALLOCATIONS:
        yield
        return
    gc.set_threshold(_ALLOCATIONS, *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
