"""How a block of a factor lies in shared memory.

Its lines run the way that the factor does in its own memory, so that filling it is a plain copy of
chunks of 16 bytes. Axis 0 runs across the factor, over rows or columns, and axis 1 along the sum.
"""

from dataclasses import dataclass, replace
from typing import Self

from refc.codegen.schedules.gpu.accesses import WIDEST_BYTES
from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType
from refc.dialects.kernel.tensor_cores import LINE_BYTES
from refc.dialects.scalar.expression import ZERO, Index, as_scalar, linear, terms_of

CHUNK_BYTES = WIDEST_BYTES


def split(index: Index, unit: int) -> tuple[Index, Index]:
    """The quotient and the remainder of a sum of terms that are not negative.

    Multiples of `unit` stay outside the division, so a thread's addresses differ by constants.
    """
    terms, offset = terms_of(index)
    whole = linear(((x, n // unit) for x, n in terms.items() if n % unit == 0), offset // unit)
    rest = index - whole * unit
    return whole + rest // unit, rest % unit


@dataclass(frozen=True)
class Layout:
    """Plain lines. Those along the sum are padded, as threads read several of them at once."""

    element: ElementType
    extents: tuple[int, int]
    axis: int  # along which its lines run

    @property
    def chunk(self) -> int:
        return CHUNK_BYTES // self.element.bytes

    @property
    def pitch(self) -> int:
        chunks = self.extents[self.axis] // self.chunk
        return (chunks | self.axis) * self.chunk

    @property
    def count(self) -> int:
        return self.extents[1 - self.axis] * self.pitch

    @property
    def bytes(self) -> int:
        return self.count * self.element.bytes

    def slot(self, across: Index, step: Index) -> Index:
        line, along = (across, step) if self.axis else (step, across)
        return line * self.pitch + along


class Swizzled(Layout):
    """Panels of lines of 128 bytes, as tensor cores read them.

    A chunk's place in its line is xored with the line's number, so that the same chunk of eight
    lines is in eight different groups of banks.
    """

    @property
    def pitch(self) -> int:
        return LINE_BYTES // self.element.bytes

    @property
    def panel(self) -> int:
        return self.extents[1 - self.axis] * self.pitch

    @property
    def count(self) -> int:
        return -(-self.extents[self.axis] // self.pitch) * self.panel

    def slot(self, across: Index, step: Index) -> Index:
        return self.in_line(across, step) if self.axis else self.in_line(self._line(step), across)

    def in_line(self, line: Index, along: Index) -> Index:
        panel, within = split(along, self.pitch)
        chunk, rest = split(within, self.chunk)
        twist = split(line, 8)[1]
        moved = chunk if twist is ZERO else chunk ^ twist
        return panel * self.panel + line * self.pitch + moved * self.chunk + rest

    def _line(self, step: Index) -> Index:
        """The steps that a warp loads together go to neighbouring lines."""
        if self.element.bytes == 1:
            group, k = split(step, 16)
            return group * 16 + k // 2 % 2 * 8 + k // 4 * 2 + k % 2
        if self.element.bytes == 4:
            group, k = split(step, 8)
            return group * 8 + k % 4 * 2 + k // 4
        return step


@dataclass(frozen=True)
class Block:
    layout: Layout
    memory: Value
    start: Index = ZERO

    def moved(self, by: Index | int) -> Self:
        return replace(self, start=self.start + by)

    def slot(self, across: Index | int, step: Index | int) -> Index:
        return self.start + self.layout.slot(as_scalar(across), as_scalar(step))
