"""This module lets a printer keep the bytes of large constants beside the text, and not in it.

Such a constant prints as `dense<"0x@3">`, where 3 is its position among the blobs left out.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

MIN_DIGITS = 4096  # A hexadecimal string that is shorter stays in the text.
MARK = "@"  # This and a number stand in place of the digits.

_left_out = ContextVar[list[bytes] | None]("left_out", default=None)


@contextmanager
def left_out() -> Iterator[list[bytes]]:
    """Yields a list, to which `encode` meanwhile adds long blobs instead of spelling them."""
    blobs: list[bytes] = []
    token = _left_out.set(blobs)
    try:
        yield blobs
    finally:
        _left_out.reset(token)


def encode(contents: bytes) -> str:
    if (blobs := _left_out.get()) is None or 2 * len(contents) < MIN_DIGITS:
        return contents.hex().upper()
    blobs.append(contents)
    return f"{MARK}{len(blobs) - 1}"
