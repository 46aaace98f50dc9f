"""This module cuts long hexadecimal strings from a text, and decodes them, before it is parsed.

A model's text is nearly all weights. Without them it is small enough to copy and to search.
"""

import binascii
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from refc.dialects.core.blobs import MARK, MIN_DIGITS
from refc.errors import CompileError

_ALIGNMENT_DIGITS = 8  # This many digits stand before the bytes of a resource.
_CONTEXT = 200  # This many characters on either side of a string tell what it is.
_BEFORE_DENSE = re.compile(r"dense\s*<\s*\Z")
_BEFORE_RESOURCE = re.compile(r'(?:"([^"\n]*+)"|([\w$.-]++))\s*+:\s*+\Z')
_I48_AFTER = re.compile(r'">[^>]*i48>')  # The parser needs i48 elements as text.

_decoded = ContextVar[Sequence[bytes]]("decoded", default=())


class _Text:
    """This class wraps a string, or UTF-8 that is too large to turn into one."""

    def __init__(self, contents: str | bytes) -> None:
        self._contents = contents

    def find(self, word: str, start: int, end: int | None = None) -> int:
        if isinstance(self._contents, str):
            return self._contents.find(word, start, end)
        return self._contents.find(word.encode(), start, end)

    def part(self, start: int, end: int | None, errors: str = "strict") -> str:
        part = self._contents[max(0, start) : end]
        return part if isinstance(part, str) else part.decode(errors=errors)

    def unhexed(self, start: int, end: int) -> bytes:
        contents = self._contents if isinstance(self._contents, str) else memoryview(self._contents)
        return binascii.unhexlify(contents[start:end])


@contextmanager
def set_aside(contents: str | bytes, filename: str, known: Sequence[bytes] = ()) -> Iterator[str]:
    """Yields the text without its blobs, which `decode` finds meanwhile.

    `known` are those that were left out when the text was printed.
    """
    text, blobs, pieces, position = _Text(contents), list(known), list[str](), 0
    for start, end in _long_strings(text, filename):
        try:
            blobs.append(text.unhexed(start, end))
        except ValueError:
            continue  # The parser will say where the damage is, and in which weight.
        pieces += [text.part(position, start), f"{MARK}{len(blobs) - 1}"]
        position = end
    rest = "".join([*pieces, text.part(position, None)])
    token = _decoded.set(blobs)
    try:
        yield rest
    finally:
        _decoded.reset(token)


def _long_strings(text: _Text, filename: str) -> Iterator[tuple[int, int]]:
    """Yields where the digits of each long `dense<"0x...">` and resource start and end."""
    has_resources, searched = False, 0
    while (quote := text.find('"0x', searched)) >= 0:
        has_resources = has_resources or text.find("dialect_resources", searched, quote) >= 0
        start, end = quote + len('"0x'), text.find('"', quote + 1)
        searched = end + 1
        if start <= end < start + MIN_DIGITS:
            continue
        before = text.part(quote - _CONTEXT, quote, "replace")
        resource = _BEFORE_RESOURCE.search(before) if has_resources else None
        if end < 0 and resource:
            name = f"dense_resource<{resource[1] or resource[2]}>"
            raise CompileError(f"{name} is truncated: the file ends within it", filename)
        if end < 0:
            return
        after = text.part(end, end + _CONTEXT, "replace")
        if resource:
            yield start + _ALIGNMENT_DIGITS, end
        elif _BEFORE_DENSE.search(before) and not _I48_AFTER.match(after):
            yield start, end


def decode(digits: str) -> bytes:
    """Returns the bytes of some digits or of the mark in their place, or raises `ValueError`."""
    blobs, number = _decoded.get(), digits[len(MARK) : 20]
    if digits.startswith(MARK) and number.isdecimal() and int(number) < len(blobs):
        return blobs[int(number)]
    try:
        return bytes.fromhex(digits)
    except ValueError:
        raise ValueError("its bytes are cut short, or are not hexadecimal") from None
