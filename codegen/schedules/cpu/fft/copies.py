"""This module copies a vector of transforms between tensors and a workspace, through any formula.

If neighbouring transforms are adjacent in memory, a vector is one point of each, and the copy is
plain. If the points of one transform are, the copy goes through a strip of squares, which it fills
or drains a row at a time and transposes in registers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.body import Store
from refc.codegen.schedules.cpu.fft.pairs import evaluate_in_pairs, store_in_pairs
from refc.codegen.schedules.cpu.fft.workspace import Workspace
from refc.codegen.schedules.cpu.squares import transpose_square, transposed
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.sizes import tile_size
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import INDEX
from refc.dialects.kernel import pointee
from refc.dialects.scalar.expression import ZERO, Index, Scalar, constant, minimum
from refc.lowering.analysis.fft_chain import terms_from

_STRIP_COLUMNS = 64  # A strip this wide reads several cache lines of a row in one go.


@dataclass(frozen=True)
class Copies:
    """The copies of some transforms, which are a `span` of the points of the loops `across`."""

    dispatch: CpuDispatch
    point: Point
    across: tuple[Index, ...]
    span: Span

    def load(
        self,
        space: Workspace,
        axis: Index,
        operands: Sequence[Scalar],
        source: Workspace | None = None,
    ) -> None:
        """Computes the operand of a transform, from memory and from the `source` before it."""
        with self.point.b.loop("j", 0, space.op.given) as j:
            for skipped, vector in self._vectors(space.lanes):
                here = vector.at([axis], [j])
                if source:
                    here = here.at(terms_from(source.op), source.after(skipped).get(j))
                space.after(skipped).put(j, evaluate_in_pairs(here, operands, self._vector_loop))

    def store(self, space: Workspace, axis: Index, stores: Sequence[Store]) -> None:
        with self.point.b.loop("k", 0, space.op.kept) as k:
            for skipped, vector in self._vectors(space.lanes):
                terms = space.after(skipped).get(k)
                here = vector.at([axis, *terms_from(space.op)], [k, *terms])
                store_in_pairs(here, stores, self._vector_loop)

    def load_transposed(self, space: Workspace, axis: Index, operands: Sequence[Scalar]) -> None:
        b, lanes, strips = self.point.b, space.lanes, self._strips(space, len(operands))
        for left, right in self._columns(space.op.given):
            with b.loop("line", 0, lanes) as line:  # Spare lanes repeat the last row.
                row = self._row(minimum(line, self.span.size - 1))
                for here in row.along(axis, left, right, lanes):
                    values = evaluate_in_pairs(here, operands, axis)
                    for strip, x in zip(strips, values, strict=True):
                        b.store(strip, (here.first - left + line) * lanes, x, lanes)
            with b.loop("j", left, right, lanes) as j:
                for n, strip in enumerate(strips):
                    target = b.offset(space.pointer, j * space.stride + n * lanes)
                    square = b.offset(strip, (j - left) * lanes)
                    transpose_square(b, lanes, square, target, space.stride)

    def store_transposed(self, space: Workspace, axis: Index, stores: Sequence[Store]) -> None:
        b, lanes, strips = self.point.b, space.lanes, self._strips(space, len(space.op.results))
        for left, right in self._columns(space.op.kept):
            with b.loop("k", left, right, lanes) as k:
                for n, strip in enumerate(strips):
                    parts, offsets = b.offset(space.pointer, n * lanes), b.offset(space.offsets, k)
                    _gather_square(b, lanes, parts, offsets, b.offset(strip, (k - left) * lanes))
            with b.loop("line", 0, self.span.size) as line:
                for here in self._row(line).along(axis, left, right, lanes, "k"):
                    terms = [b.load(x, (here.first - left + line) * lanes, lanes) for x in strips]
                    store_in_pairs(here.at(terms_from(space.op), terms), stores, axis)

    @property
    def _vector_loop(self) -> Index:
        """The loop along which a plain copy runs in vectors, or ZERO if there are several."""
        return self.across[0] if len(self.across) == 1 else ZERO

    def _vectors(self, lanes: int) -> Iterator[tuple[Index, Point]]:
        """Opens a loop over vectors of rows. Yields how many rows precede one, and its point."""
        start, stop = self.span.start, self.span.stop
        if self._vector_loop is ZERO:  # The layout has made sure that no formula needs the rows.
            yield ZERO, self.point
            return
        for vector in self.point.along(self._vector_loop, start, stop, lanes, "row"):
            yield vector.first - start, vector

    def _row(self, line: Index) -> Point:
        return self.point.at_position(self.across, self.span.start + line)

    def _strips(self, space: Workspace, count: int) -> list[Value]:
        part, size = space.op.element_type, space.lanes * _STRIP_COLUMNS
        return [self.dispatch.scratch(part, size, "strip") for _ in range(count)]

    def _columns(self, count: int) -> Iterator[tuple[Index, Index]]:
        """Opens a loop over strips, and yields where one starts and ends."""
        with self.point.b.loop("left", 0, count, _STRIP_COLUMNS) as left:
            yield left, left + tile_size(constant(count), left, _STRIP_COLUMNS)


def _gather_square(
    caller: KernelBuilder, lanes: int, source: Value, offsets: Value, square: Value
) -> None:
    """Emits a call that sets `square[i * lanes + j]` to `source[offsets[j] + i]`."""

    def define(b: KernelBuilder, source: Value, offsets: Value, square: Value) -> None:
        lines = [b.load(source, b.load(offsets, j).to(INDEX), lanes) for j in range(lanes)]
        for i, line in enumerate(transposed(b, lines)):
            b.store(square, i * lanes, line, lanes)

    name, names = f"gather_{lanes}x{lanes}_{pointee(source)}", ("source", "offsets", "square")
    caller.call(name, [source, offsets, square], define, names, inline=False)
