"""This module lays out an operand's tile in shared memory, so that there is no bank conflict.

A tile's axis 0 runs across the operand, over its rows or columns (M or N), and axis 1 along the sum
(K). Its *lines* run along the axis that is contiguous in the operand's own memory, so that filling
the tile is a plain copy of 16-byte *chunks*. A tile whose lines run along axis 1 is K-major.
"""

from dataclasses import dataclass

from refc.codegen.schedules.gpu.hardware import VECTOR_BYTES
from refc.codegen.schedules.sizes import divide_up
from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType
from refc.dialects.kernel.tensor_cores import LINE_BYTES
from refc.dialects.scalar.expression import ZERO, Index, as_scalar, linear, terms_of


def index_divmod(index: Index, unit: int) -> tuple[Index, Index]:
    """Returns the quotient and the remainder of a sum of terms that are not negative.

    Multiples of `unit` stay outside the division, so a thread's addresses differ by constants.
    """
    terms, offset = terms_of(index)
    whole = linear(((x, n // unit) for x, n in terms.items() if n % unit == 0), offset // unit)
    rest = index - whole * unit
    return whole + rest // unit, rest % unit


@dataclass(frozen=True)
class Layout:
    """Plain lines, one after the other."""

    element: ElementType
    extents: tuple[int, int]
    axis: int  # The lines run along it.

    @property
    def is_k_major(self) -> bool:
        return self.axis == 1

    @property
    def lines(self) -> int:
        return self.extents[1 - self.axis]

    @property
    def chunk(self) -> int:
        """The number of elements in a chunk."""
        return VECTOR_BYTES // self.element.bytes

    @property
    def pitch(self) -> int:
        """The distance between lines. Threads read several K-major lines at once, so those are
        padded to an odd number of chunks."""
        chunks = self.extents[self.axis] // self.chunk
        return (chunks | 1 if self.is_k_major else chunks) * self.chunk

    @property
    def count(self) -> int:
        return self.lines * self.pitch

    @property
    def bytes(self) -> int:
        return self.count * self.element.bytes

    def slot(self, across: Index, k: Index) -> Index:
        return across * self.pitch + k if self.is_k_major else k * self.pitch + across


class SwizzledLayout(Layout):
    """Panels of lines of 128 bytes, with the swizzle that tensor cores expect.

    A chunk's place in its line is xored with the line's number, so that the same chunk of eight
    lines is in eight different groups of banks.
    """

    @property
    def pitch(self) -> int:
        return LINE_BYTES // self.element.bytes

    @property
    def panel(self) -> int:
        return self.lines * self.pitch

    @property
    def count(self) -> int:
        return divide_up(self.extents[self.axis], self.pitch) * self.panel

    def slot(self, across: Index, k: Index) -> Index:
        return self.in_line(across, k) if self.is_k_major else self.in_line(self._line(k), across)

    def in_line(self, line: Index, along: Index) -> Index:
        panel, within = index_divmod(along, self.pitch)
        chunk, rest = index_divmod(within, self.chunk)
        mask = index_divmod(line, 8)[1]
        swizzled = chunk if mask is ZERO else chunk ^ mask
        return panel * self.panel + line * self.pitch + swizzled * self.chunk + rest

    def _line(self, k: Index) -> Index:
        """Permutes the steps of the sum, so that those a warp loads together are neighbours."""
        if self.element.bytes == 1:
            group, n = index_divmod(k, 16)
            return group * 16 + n // 2 % 2 * 8 + n // 4 * 2 + n % 2
        if self.element.bytes == 4:
            group, n = index_divmod(k, 8)
            return group * 8 + n % 4 * 2 + n // 4
        return k


@dataclass(frozen=True)
class SharedTile:
    """A tile that begins `start` elements into an array of shared memory."""

    layout: Layout
    memory: Value
    start: Index = ZERO

    def slot(self, across: Index | int, k: Index | int) -> Index:
        return self.start + self.layout.slot(as_scalar(across), as_scalar(k))
