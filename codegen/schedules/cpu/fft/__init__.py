"""This schedule runs Fourier transforms in the cache, with one transform in each lane of a vector.

Every lane then does the same arithmetic with the same twiddles, so butterflies of any radix need no
shuffles. The maps before and after are computed while the points are copied in and out. Where the
points of one transform are adjacent in memory, the copy transposes squares of vectors:

                                  for each vector of rows:              # distributed
    y = g(fft(f(x)))      ->        points[j] = f(x[rows, j])
                                    for each radix: butterflies on the points, in place
                                    y[rows, k] = g(points[digit_reversed(k)])
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.body import Body, Element, Store, coalesced, stride
from refc.codegen.schedules.cpu.fft.workspace import Workspace, complex_length
from refc.codegen.schedules.cpu.squares import transpose_square, transposed
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.vectorization import vector_cycles
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import divide_up, estimated_points, points_in, size_of, tile_size
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import INDEX
from refc.dialects.flow import DispatchKind
from refc.dialects.kernel import pointee
from refc.dialects.scalar.expression import (
    TRUE,
    ZERO,
    Index,
    Scalar,
    captured,
    ceil_div,
    loops_in,
    minimum,
)
from refc.lowering.analysis.fft_chain import FftChain, as_fft_chain, terms_from
from refc.lowering.analysis.radices import transform_cycles

_TRANSPOSING_CYCLES = 3  # Each vector of a square costs this much to transpose.


class Layout(NamedTuple):
    """How transforms are dealt to lanes, and how each end of the kernel reaches memory."""

    cycles: float  # One vector of transforms takes about this long.
    across: tuple[Index, ...]  # The lanes run through the points of these loops.
    transposes_in: bool
    transposes_out: bool


def match(dispatch: CpuDispatch) -> FftChain | None:
    return as_fft_chain(dispatch.ops)


def emit(dispatch: CpuDispatch, chain: FftChain) -> None:
    _Kernel(dispatch, chain).emit()


class _Kernel:
    """Emits a chain of transforms. `rows` are the loops over all other dimensions."""

    def __init__(self, dispatch: CpuDispatch, chain: FftChain) -> None:
        self.dispatch, self.b = dispatch, dispatch.b
        self.ops = [op for op, _ in chain.transforms]
        self.lanes, d = dispatch.machine.lanes(self.ops[0].element_type), self.ops[0].dimension
        self.operand_axes = [transform.operand_loops[d] for transform in chain.transforms]
        (*rows,) = chain.transforms[-1].result_loops
        self.result_axis = rows.pop(d)
        stores = []
        for tensor, element, position, guard in chain.writes:
            if tensor in dispatch.pointers:
                place = dispatch.element(tensor, position)
                stores.append(
                    Store(Element(place.type, (place.address, guard), place.pointer), element)
                )
        # The operands ride along as a body's steps, so that their loops are coalesced too.
        formulas = tuple(x for _, operands in chain.transforms for x in operands)
        body = Body(tuple(x for x in rows if x is not ZERO), (), formulas, formulas, tuple(stores))
        body = coalesced(body.with_roots(dispatch.addressed(body.roots)))
        steps = iter(body.steps)
        self.operands = [[next(steps) for _ in op.ins] for op in self.ops]
        self.rows, self.stores, self.stored = body.parallel, body.stores, body.stored
        self.squares = [
            dispatch.scratch(self.ops[0].element_type, self.lanes**2, "square") for _ in range(2)
        ]

    def emit(self) -> None:
        layout = min(self._layouts(), key=self._total_cycles)
        spaces = [Workspace(self.dispatch, op) for op in self.ops]
        for space in spaces:
            space.tabulate_offsets()
        outer, count = [x for x in self.rows if x not in layout.across], points_in(layout.across)
        counts = [*map(size_of, outer), ceil_div(count, self.lanes)]
        with self.dispatch.distribute(counts, round(layout.cycles)) as (*index, number):
            first = self.b.named(number * self.lanes, "first")
            span = Span(first, tile_size(count, first, self.lanes))
            rows = _Rows(Point(self.b).at(outer, index), layout.across, span, self.lanes)
            (self._load_transposed if layout.transposes_in else self._load)(rows, spaces[0])
            spaces[0].run()
            for n, (source, space) in enumerate(pairwise(spaces), 1):
                self._load(rows, space, n, source)
                space.run()
            (self._store_transposed if layout.transposes_out else self._store)(rows, spaces[-1])

    def _total_cycles(self, layout: Layout) -> float:
        outer = estimated_points(x for x in self.rows if x not in layout.across)
        return outer * divide_up(estimated_points(layout.across), self.lanes) * layout.cycles

    def _layouts(self) -> Iterator[Layout]:
        """Yields a layout for each loop, and one that takes all as one and transposes both ends."""
        first, last, lanes = self.ops[0], self.ops[-1], self.lanes
        between = [x for operands in self.operands[1:] for x in operands]
        work = sum(transform_cycles(complex_length(op)) for op in self.ops)
        turned_in = vector_cycles(self.operands[0], self.operand_axes[0], lanes)
        turned_in += _TRANSPOSING_CYCLES * len(first.ins)
        turned_out = vector_cycles(self.stored, self.result_axis, lanes)
        turned_out += _TRANSPOSING_CYCLES * len(last.results)
        for loop in reversed(self.rows):
            plain_in, plain_out, handing_on = (
                vector_cycles(roots, loop, lanes)
                for roots in (self.operands[0], self.stored, between)
            )
            moving = first.given * min(plain_in, turned_in) + last.kept * min(plain_out, turned_out)
            cycles = work + moving + last.given * handing_on
            yield Layout(cycles, (loop,), turned_in < plain_in, turned_out < plain_out)
        if not loops_in(*between) & loops_in(*self.rows):
            cycles = work + first.given * turned_in + last.kept * turned_out
            yield Layout(
                cycles + last.given * vector_cycles(between, ZERO, lanes), self.rows, True, True
            )

    def _load(
        self, rows: "_Rows", space: Workspace, n: int = 0, source: Workspace | None = None
    ) -> None:
        """Computes the operand of transform n, from memory and from the `source` before it."""
        for vector in rows.vectors():
            with self.b.loop("j", 0, space.op.given) as j:
                here = vector.at([self.operand_axes[n]], [j])
                here = here.at(terms_from(source.op), source.get(j)) if source else here
                space.put(j, here.evaluate(self.operands[n]))

    def _load_transposed(self, rows: "_Rows", space: Workspace) -> None:
        b, lanes = self.b, self.lanes
        for vector in rows.point.along(self.operand_axes[0], 0, space.op.given, lanes):
            with b.loop("line", 0, lanes) as line:  # Spare lanes repeat the last row.
                here = rows.row(vector, minimum(line, rows.span.size - 1))
                for square, x in zip(self.squares, here.evaluate(self.operands[0]), strict=False):
                    b.store(square, line * lanes, x, lanes)
            for n, square in enumerate(self.squares[: len(space.op.ins)]):
                target = b.offset(space.pointer, vector.first * space.stride + n * lanes)
                transpose_square(b, lanes, square, target, space.stride)

    def _store(self, rows: "_Rows", space: Workspace) -> None:
        for vector in rows.vectors():
            with self.b.loop("k", 0, space.op.kept) as k:
                here = vector.at([self.result_axis], [k]).at(terms_from(space.op), space.get(k))
                _store_pairs(here, self.stores, rows.across[0])

    def _store_transposed(self, rows: "_Rows", space: Workspace) -> None:
        b, lanes, squares = self.b, self.lanes, self.squares[: len(space.op.results)]
        for vector in rows.point.along(self.result_axis, 0, space.op.kept, lanes, "k"):
            for n, square in enumerate(squares):
                parts, offsets = (
                    b.offset(space.pointer, n * lanes),
                    b.offset(space.offsets, vector.first),
                )
                _gather_square(b, lanes, parts, offsets, square)
            with b.loop("line", 0, rows.span.size) as line:
                terms = [b.load(square, line * lanes, lanes) for square in squares]
                here = rows.row(vector, line).at(terms_from(space.op), terms)
                _store_pairs(here, self.stores, self.result_axis)


@dataclass(frozen=True)
class _Rows:
    """The transforms in one vector, which are a span of the points of the loops `across`."""

    point: Point
    across: tuple[Index, ...]
    span: Span
    lanes: int

    def vectors(self) -> Iterator[Point]:
        """Opens a branch for a whole vector of rows and one for fewer, and yields their points."""
        if len(self.across) != 1:  # What reads the rows then goes through `row`.
            return iter([self.point])
        return self.point.along(self.across[0], self.span.start, self.span.stop, self.lanes, "row")

    def row(self, point: Point, line: Index) -> Point:
        return point.at_position(self.across, self.span.start + line)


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


def _store_pairs(point: Point, stores: Sequence[Store], loop: Index) -> None:
    """Emits the stores. Two that take turns along `loop`, as a complex number's do, become one."""
    b, lanes, single = point.b, point.lanes, list(stores)
    turns = [n // 2 + n % 2 * lanes for n in range(2 * lanes)]

    def interleaved(pair: Sequence[Scalar]) -> Scalar:
        even, odd = (captured(b.vector(x, lanes)) for x in pair)
        return b.shuffle(even, odd, turns)

    for even in stores:
        place = even.place
        following = place.moved_to(place.address + 1)
        odd = next((x for x in stores if x.place.moved_to(x.place.address) is following), None)
        if odd and stride(place.address, loop) == 2:
            masks = [point.mask & x for x in point.evaluate([place.guard, odd.place.guard])]
            [address] = point.at([loop], [point.first]).evaluate([place.address])
            mask = TRUE if masks == [TRUE, TRUE] else interleaved(masks)
            values = interleaved(point.evaluate([even.value, odd.value]))
            b.store(place.pointer, address, values, 2 * lanes, mask)
            single = [x for x in single if x is not even and x is not odd]
    point.store(single)


SCHEDULE = Schedule(DispatchKind.FFT, match, emit)
