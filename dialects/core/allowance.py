"""Lets whoever evaluates an op bound the work inside it, which its result's size does not show."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

BYTES_PER_STEP = 1 << 13  # A step in Python costs this much, however small its arrays are.

_payer: ContextVar[Callable[[int], None] | None] = ContextVar("payer", default=None)


def spend(cost: int) -> None:
    """Charges for work on that many bytes before it is done. It raises if that is over budget."""
    if payer := _payer.get():
        payer(cost)


@contextmanager
def paid_by(payer: Callable[[int], None]) -> Iterator[None]:
    token = _payer.set(payer)
    try:
        yield
    finally:
        _payer.reset(token)
