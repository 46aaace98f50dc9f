"""This module copies blocks of attention's operands to scratch memory, in the order it reads them.

A copy evaluates the operand's formula, so slices, transposes of heads and conversions cost nothing
more. It also brings rows that lie far apart into the same few pages.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.cpu.squares import transpose_square
from refc.codegen.schedules.cpu.tasks import LINE_ELEMENTS, CpuDispatch
from refc.codegen.schedules.cpu.vectorization import vector_cycles
from refc.codegen.schedules.sizes import round_up
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32, I32
from refc.dialects.scalar.expression import (
    ONE,
    Index,
    Scalar,
    constant,
    maximum,
    minimum,
    select,
)

_TRANSPOSE_CYCLES = 4  # Transposing a square costs this much for each of its vectors.

Axis = tuple[Index, Span]  # It is a loop, and the span of it that is copied.


class Matrix(NamedTuple):
    """A matrix in scratch memory, with its strides from row to row and along a row."""

    pointer: Value
    row: Index
    step: Index

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.pointer, self.step, self.row)


class Magnitude:
    """Finds the largest magnitude among vectors of floats. A NaN counts as the largest of all."""

    def __init__(self, b: KernelBuilder, lanes: int) -> None:
        # Floats without their signs are in the same order as integers.
        self.b, self.bits = b, b.variable(constant(0, I32), "largest", lanes)

    def add(self, value: Scalar, mask: Scalar) -> None:
        self.bits.set(maximum(self.bits.get(), select(mask, abs(value).bitcast(I32), 0)))

    def get(self) -> Scalar:
        return self.b.across_lanes("max", self.bits.get()).bitcast(F32)


@dataclass(frozen=True)
class Block:
    """Holds a block of the keys or of the values, in whichever order their tensor has."""

    formula: Scalar
    loops: tuple[Index, Index]  # These run over the rows of `matrix`, and along them.
    matrix: Matrix
    lanes: int

    def copy(self, point: Point, rows: Span, steps: Span, measures: bool) -> Scalar | None:
        """Fills the block. If it `measures` the elements, it returns their largest magnitude."""
        b, axes, matrix = point.b, list(zip(self.loops, (rows, steps), strict=True)), self.matrix
        if matrix.step is not ONE:
            axes, matrix = axes[::-1], matrix.transposed
        (outer, lines), (inner, span) = axes
        largest = Magnitude(b, self.lanes) if measures else None
        for n, line in point.each("line", [outer], lines):
            for here in line.along(inner, span.start, span.stop, self.lanes):
                [value] = here.evaluate([self.formula])
                b.store(matrix.pointer, n * matrix.row + here.first - span.start, value, self.lanes)
                if largest:
                    largest.add(value, here.mask)
        return largest.get() if largest else None


class Stager:
    """Allocates blocks, and fills panels."""

    def __init__(self, dispatch: CpuDispatch) -> None:
        self.dispatch, self.lanes = dispatch, dispatch.machine.lanes(F32)
        self.square = dispatch.scratch(F32, self.lanes**2, "square")

    def transposes(self, roots: Sequence[Scalar], outer: Index, inner: Index) -> bool:
        """Returns whether vectors along `inner` are best transposed from those along `outer`."""
        along, across = (vector_cycles(roots, loop, self.lanes) for loop in (inner, outer))
        return across + _TRANSPOSE_CYCLES < along

    def block(self, formula: Scalar, *axes: tuple[Index, Index]) -> Block:
        """Allocates a block for two loops, each of which is given with its greatest span."""
        (first, rows), (second, steps) = axes
        is_transposed = self.transposes([formula], first, second)
        lines, length = (steps, rows) if is_transposed else (rows, steps)
        # The spare line spreads the rows over the cache's sets. Partial tiles read spare rows.
        stride = round_up(length, LINE_ELEMENTS) + LINE_ELEMENTS
        pointer = self.dispatch.scratch(F32, (lines + LINE_ELEMENTS) * stride, "block")
        matrix = Matrix(pointer, stride, ONE)
        matrix = matrix.transposed if is_transposed else matrix
        return Block(formula, (first, second), matrix, self.lanes)

    def copy(
        self, point: Point, formula: Scalar, rows: Axis, steps: Axis, target: Value, stride: Index
    ) -> None:
        """Sets `target[row * stride + step]`. It may round both spans up to whole vectors."""
        b, lanes, (outer, lines), (inner, span) = point.b, self.lanes, rows, steps
        if not self.transposes([formula], outer, inner):
            for n, line in point.each("line", [outer], lines):
                for here in line.along(inner, span.start, span.stop, lanes):
                    at = n * stride + here.first - span.start
                    b.store(target, at, here.evaluate([formula])[0], lanes)
            return
        with b.loop("first", 0, span.size, lanes) as first:
            for here in point.along(outer, lines.start, lines.stop, lanes):
                with b.loop("line", 0, lanes) as n:
                    step = b.named(span.start + minimum(first + n, span.size - 1), "step")
                    [value] = here.at([inner], [step]).evaluate([formula])
                    b.store(self.square, n * lanes, value, lanes)
                corner = b.offset(target, (here.first - lines.start) * stride + first)
                transpose_square(b, lanes, self.square, corner, stride)
