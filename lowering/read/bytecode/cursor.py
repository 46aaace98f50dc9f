"""This module reads the primitives of the format: varints, lists, strings and sections."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


class Damaged(ValueError):
    """The bytes break the format, as opposed to holding something that is not supported."""


def item(table: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(table):
        raise Damaged(f"there is no {what} number {index}")
    return table[index]


class Cursor:
    """Reads a part of the file. Positions count from the file's start, as alignment does."""

    def __init__(self, data: bytes, position: int, end: int) -> None:
        self.data, self.position, self.end = data, position, end

    @property
    def remaining(self) -> int:
        return self.end - self.position

    def part(self, size: int) -> "Cursor":
        if size > self.remaining:
            raise Damaged("it ends too early")
        self.position += size
        return Cursor(self.data, self.position - size, self.position)

    def take(self, size: int) -> memoryview:
        return memoryview(self.data)[self.part(size).position : self.position]

    def byte(self) -> int:
        if self.position == self.end:
            raise Damaged("it ends too early")
        self.position += 1
        return self.data[self.position - 1]

    def varint(self) -> int:
        """Reads a prefix varint. The first byte's trailing zeros count the bytes that follow."""
        first = self.byte()
        if first & 1:
            return first >> 1
        if first == 0:
            return int.from_bytes(self.take(8), "little")
        length = (first & -first).bit_length()
        return (int.from_bytes(self.take(length - 1), "little") << 8 | first) >> length

    def flagged(self) -> tuple[int, bool]:
        number = self.varint()
        return number >> 1, bool(number & 1)

    def signed(self) -> int:
        magnitude, is_negative = self.flagged()
        return ~magnitude if is_negative else magnitude

    def repeat(self, count: int, read: Callable[[], T]) -> list[T]:
        if count > self.remaining:  # Each item takes at least a byte.
            raise Damaged(f"a list of {count} items is longer than what holds it")
        return [read() for _ in range(count)]

    def several(self, read: Callable[[], T]) -> list[T]:
        return self.repeat(self.varint(), read)

    def ints(self) -> list[int]:
        return self.several(self.signed)

    def blob(self) -> memoryview:
        return self.take(self.varint())

    def text(self) -> str:
        """Reads a string that ends with a zero byte."""
        if (end := self.data.find(b"\0", self.position, self.end)) < 0:
            raise Damaged("it ends too early")
        return str(self.take(end + 1 - self.position)[:-1], errors="replace")

    def align(self, alignment: int) -> None:
        if alignment.bit_count() != 1:
            raise Damaged(f"{alignment} is not an alignment")
        self.part(-self.position % alignment)

    def section(self) -> tuple[int, "Cursor"]:
        """Reads a section, and returns its kind and its contents."""
        kind, size = self.byte(), self.varint()
        if kind & 0x80:
            self.align(self.varint())
        return kind & 0x7F, self.part(size)

    def finish(self, what: str) -> None:
        if self.remaining:
            raise Damaged(f"{what} has {self.remaining} bytes too many")
