"""This schedule runs Fourier transforms in the cache, with one transform in each lane of a vector.

Every lane then does the same arithmetic with the same twiddles, so butterflies of any radix need no
shuffles. The maps before and after are computed while the points are copied in and out. Where the
points of one transform are adjacent in memory, the copy transposes squares of vectors:

                                  for each vector of rows:              # distributed
    y = g(fft(f(x)))      ->        points[j] = f(x[rows, j])
                                    for each radix: butterflies on the points, in place
                                    y[rows, k] = g(points[digit_reversed(k)])

Transforms along several dimensions run one after the other on a plane in scratch memory, and then
the planes are what is distributed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from refc.codegen.schedules.body import Body, Element, Store, coalesced, elements_in, stride
from refc.codegen.schedules.cpu.fft.copies import Copies
from refc.codegen.schedules.cpu.fft.workspace import Workspace, complex_length
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.vectorization import vector_cycles
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import divide_up, estimated_points, points_in, size_of, tile_size
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.types import element_of
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import ZERO, Index, ceil_div, loops_in, product
from refc.dialects.scalar.indices import unravel
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.estimates import estimated_count
from refc.lowering.analysis.fft_chain import FftChain
from refc.lowering.analysis.fft_planes import FftPlanes, as_fft_planes
from refc.lowering.analysis.radices import transform_cycles

_TRANSPOSING_CYCLES = 3  # Each vector of a square costs this much to transpose.
_COLLIDING_BYTES = 512  # Accesses a multiple of this apart reach an eighth of a cache at most.
_FEWEST_UNITS = 16  # Wider copies must leave so many units of work for the threads.
_MOST_VECTORS = 8  # So many vectors side by side use all that the processor fetches ahead.


class Layout(NamedTuple):
    """How transforms are dealt to lanes, and how each end of the kernel reaches memory."""

    cycles: float  # One vector of transforms takes about this long.
    across: tuple[Index, ...]  # The lanes run through the points of these loops.
    transposes_in: bool
    transposes_out: bool


def match(dispatch: CpuDispatch) -> FftPlanes | None:
    return as_fft_planes(dispatch.ops)


def emit(dispatch: CpuDispatch, planes: FftPlanes) -> None:
    b, shared = dispatch.b, len(planes.loops)
    for tensor in planes.intermediates:
        count = product(sizes_of(tensor)[shared:])
        dispatch.pointers[tensor] = dispatch.scratch(element_of(tensor), count, "plane")
        dispatch.row_dims[tensor] = shared
    chains = [_Chain(dispatch, chain, shared) for chain in planes.chains]
    if not shared:
        [chain] = chains
        with dispatch.distribute(chain.counts, chain.unit_cycles) as index:
            chain.emit_unit(Point(b), index)
        return
    cycles = sum(estimated_count(chain.counts) * chain.unit_cycles for chain in chains)
    with dispatch.distribute(list(map(size_of, planes.loops)), cycles) as index:
        for chain in chains:
            with b.loop("part", 0, product(chain.counts)) as part:
                chain.emit_unit(Point(b).at(planes.loops, index), unravel(part, chain.counts))


class _Chain:
    """Emits a chain of transforms, in units of a few vectors that form a grid of `counts`.

    `rows` are the loops over the other dimensions, but for the first `shared`, which index planes.
    """

    def __init__(self, dispatch: CpuDispatch, chain: FftChain, shared: int) -> None:
        self.dispatch, self.b = dispatch, dispatch.b
        self.ops = [op for op, _ in chain.transforms]
        self.lanes, d = dispatch.machine.lanes(self.ops[0].element_type), self.ops[0].dimension
        self.operand_axes = [transform.operand_loops[d] for transform in chain.transforms]
        loops = chain.transforms[-1].result_loops
        body = _body_of(dispatch, chain, loops[shared:d] + loops[d + 1 :])
        steps = iter(body.steps)
        self.operands = [[next(steps) for _ in op.ins] for op in self.ops]
        self.rows, self.stores, self.stored = body.parallel, body.stores, body.stored
        self.result_axis = loops[d]

        self.layout = layout = min(self._layouts(), key=self._total_cycles)
        self.vectors = 1 if shared else self._vectors_at_once(layout)
        self.outer = [x for x in self.rows if x not in layout.across]
        width, self.unit_cycles = self.vectors * self.lanes, round(self.vectors * layout.cycles)
        self.counts = [*map(size_of, self.outer), ceil_div(points_in(layout.across), width)]
        self.spaces = [Workspace(dispatch, op, self.vectors) for op in self.ops]
        for space in self.spaces:
            space.tabulate_offsets()

    def emit_unit(self, point: Point, index: Sequence[Index]) -> None:
        b, layout, width = self.b, self.layout, self.vectors * self.lanes
        count, first = points_in(layout.across), b.named(index[-1] * width, "first")
        span = Span(first, tile_size(count, first, width))
        copies = Copies(self.dispatch, point.at(self.outer, index[:-1]), layout.across, span)
        if not layout.transposes_in:
            copies.load(self.spaces[0], self.operand_axes[0], self.operands[0])
        with b.loop("skipped", 0, span.size if self.vectors > 1 else 1, self.lanes) as skipped:
            own = Span(first + skipped, tile_size(count, first + skipped, self.lanes))
            self._transform(replace(copies, span=own), [x.after(skipped) for x in self.spaces])
        if not layout.transposes_out:
            copies.store(self.spaces[-1], self.result_axis, self.stores)

    def _transform(self, copies: Copies, spaces: list[Workspace]) -> None:
        """Takes one vector of rows through the chain, and through each end that transposes."""
        if self.layout.transposes_in:
            copies.load_transposed(spaces[0], self.operand_axes[0], self.operands[0])
        for n, space in enumerate(spaces):
            if n:
                copies.load(space, self.operand_axes[n], self.operands[n], spaces[n - 1])
            space.run()
        if self.layout.transposes_out:
            copies.store_transposed(spaces[-1], self.result_axis, self.stores)

    def _vectors_at_once(self, layout: Layout) -> int:
        """Returns how many vectors of rows a plain copy takes side by side.

        Points a large power of 2 apart compete for a few sets of the cache. The lines that the
        processor fetches beside them are then lost, unless the copy uses those at once.
        """
        ends = [] if layout.transposes_in else [(self.operands[0], self.operand_axes[0])]
        ends += [] if layout.transposes_out else [(self.stored, self.result_axis)]
        if not ends:
            return 1
        steps = (
            (stride(x.address, axis) or 0) * x.type.bytes
            for roots, axis in ends
            for x in elements_in(*roots)
        )
        collides = any(step and step % _COLLIDING_BYTES == 0 for step in steps)
        machine, rows = self.dispatch.machine, estimated_points(self.rows)
        row_bytes = sum(2 * complex_length(op) * op.element_type.bytes for op in self.ops)
        vectors = _MOST_VECTORS if collides and rows * row_bytes >= machine.cache_bytes else 1
        most_rows = min(
            estimated_points(layout.across),
            rows // _FEWEST_UNITS,
            2 * machine.cache_bytes // row_bytes,
        )
        while vectors > 1 and vectors * self.lanes > most_rows:
            vectors //= 2
        return self.dispatch.choices.pick("vectors-of-rows", vectors, (1, 2, 4, _MOST_VECTORS))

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


def _body_of(dispatch: CpuDispatch, chain: FftChain, rows: Sequence[Index]) -> Body:
    """Returns the chain's stores. Its operands ride along as steps, to be coalesced alike."""
    stores = []
    for tensor, element, position, guard in chain.writes:
        if tensor in dispatch.pointers:
            place = dispatch.element(tensor, position)
            place = Element(place.type, (place.address, guard), place.pointer)
            stores.append(Store(place, element))
    formulas = tuple(x for _, operands in chain.transforms for x in operands)
    body = Body(tuple(x for x in rows if x is not ZERO), (), formulas, formulas, tuple(stores))
    return coalesced(body.with_roots(dispatch.addressed(body.roots)))


SCHEDULE = Schedule(DispatchKind.FFT, match, emit)
