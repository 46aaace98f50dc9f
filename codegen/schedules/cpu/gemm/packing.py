"""This module packs a block of a GEMM's right factor into panels, for the microkernel to read.

A panel is NR columns wide, and holds its steps one after another, so it is read in order. Packing
evaluates the factor's formula, so padding, transposes and convolution windows cost no extra pass:

    panels[p][k][0:NR] = right(first_step + k, first_column + p * NR + 0:NR)

Constant weights are packed once, by the compiler, and a matrix that few strips use is not packed.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from refc.codegen.schedules.body import Element, elements_in, joint_stride, stride
from refc.codegen.schedules.cpu.gemm.microkernel import Tile
from refc.codegen.schedules.cpu.gemm.operand_costs import is_transposed
from refc.codegen.schedules.cpu.gemm.views import Gemm
from refc.codegen.schedules.cpu.squares import transpose_square
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.sizes import is_multiple, round_up, size_of
from refc.codegen.schedules.vectors import Point, Span, first_lanes
from refc.dialects.core.op import Value
from refc.dialects.scalar.expression import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Apply,
    Index,
    ceil_div,
    constant,
    minimum,
    substitute,
    terms_of,
)
from refc.dialects.scalar.indices import unravel


class Block(NamedTuple):
    """A KC x NC block of the right factor. It has the same steps of each of its taps."""

    columns: Span
    taps: Span
    steps: Span

    @property
    def depth(self) -> Index:
        return self.taps.size * self.steps.size


class Footprint(NamedTuple):
    """The memory that a block is read from, which is `runs` of one `length`, a `stride` apart."""

    start: Value
    runs: Index
    length: Index
    stride: Index
    has_short_runs: bool = False  # One call of the microkernel then prefetches several.


def along_columns(
    point: Point, gemm: Gemm, columns: Span, lanes: int
) -> Iterator[tuple[Index, Point]]:
    """Opens loops over vectors of columns, and yields each with its position in the span."""
    *lines, column = gemm.columns
    if not lines:
        for here in point.along(column, columns.start, columns.stop, lanes):
            yield here.first - columns.start, here
        return
    length = size_of(column)
    for n, line in point.each("line", lines, Span(columns.start // length, columns.size // length)):
        for here in line.along(column, 0, length, lanes):
            yield n * length + here.first, here


def corner(
    point: Point, gemm: Gemm, block: Block, element: Element, loops: Sequence[Index], first: Index
) -> Value:
    """Returns a pointer to `element` at the block's first step, and at point `first` of `loops`."""
    index = unravel(first, list(map(size_of, loops)))
    taps = unravel(block.taps.start, list(map(size_of, gemm.depth[:-1])))
    start = point.at([*loops, *gemm.depth], [*index, *taps, block.steps.start])
    return point.b.offset(element.pointer, start.evaluate([element.address])[0])


def _by_words(address: Index, step: Index) -> tuple[int, Index]:
    """Returns how many steps share an element, and the address with `step` counting elements."""
    for term in terms_of(address)[0]:
        if isinstance(term, Apply) and term.primitive == "div" and term.args[0] is step:
            return term.args[1].known or 1, substitute([address], {term: step})[0]
    return 1, address


class RightFactor:
    """The right factor's panels, for blocks of up to `max_depth` by `max_columns`."""

    def __init__(
        self, dispatch: CpuDispatch, gemm: Gemm, tile: Tile, max_depth: Index, max_columns: Index
    ) -> None:
        self.b, self.width = dispatch.b, tile.columns
        self.in_place_stride = gemm.column_stride if gemm.by_dots else gemm.right_stride(tile)
        self.inner_taps = gemm.taps if gemm.flat_right else ONE
        self.step_stride = self.inner_taps * (self.in_place_stride or self.width)
        self.gemm = gemm = gemm.flat_right or gemm
        self.needs_packing = gemm.weights is None and not self.in_place_stride
        if gemm.weights is not None:
            dispatch.read_in_panels(gemm.weights, gemm.depth + gemm.columns, self.width)
        if not self.needs_packing:
            return
        self.is_transposed = is_transposed(gemm)
        count, lanes = ceil_div(max_columns, self.width), gemm.lanes
        # Spare steps take what a transposed square spills, and spread panels over the cache's sets.
        self.panel_size = (max_depth + (lanes if self.is_transposed else 1)) * self.width
        self.panels = dispatch.scratch(tile.element, count * self.panel_size, "panels")
        if self.is_transposed:
            self.square = dispatch.scratch(tile.element, lanes**2, "square")
        if gemm.has_lines:
            self.lines = dispatch.scratch(tile.element, count * self.width + lanes, "lines")

    def tap_stride(self, block: Block) -> Index:
        return (
            block.steps.size * self.step_stride if self.inner_taps is ONE else constant(self.width)
        )

    def _as_packed(self, block: Block) -> Block:
        """Returns the block in terms of `self.gemm`, whose steps may take in the taps."""
        if self.inner_taps is ONE:
            return block
        steps = Span(block.steps.start * self.inner_taps, block.steps.size * self.inner_taps)
        return Block(block.columns, Span(ZERO, ONE), steps)

    def panel(self, point: Point, block: Block, number: Index, packed_step: Index = ZERO) -> Value:
        """Returns a pointer to a panel. The block starts at `packed_step` of what was packed."""
        gemm, width = self.gemm, self.width
        if self.in_place_stride:
            assert isinstance(gemm.right, Element)
            start = corner(point, gemm, block, gemm.right, gemm.columns, block.columns.start)
            return self.b.offset(
                start, number * width * (self.in_place_stride if gemm.by_dots else 1)
            )
        if gemm.weights is None:
            return self.b.offset(self.panels, number * self.panel_size + packed_step * width)
        tap = (block.columns.start // width + number) * gemm.taps + block.taps.start
        step = tap * gemm.steps + block.steps.start
        return self.b.offset(gemm.weights.pointer, step * width)

    def footprint(self, point: Point, block: Block) -> Footprint | None:
        """Returns the memory that the block is read from, if that has constant strides."""
        gemm, width, block = self.gemm, self.width, self._as_packed(block)
        if gemm.weights is not None:
            panels, apart = ceil_div(block.columns.size, width), gemm.taps * gemm.steps * width
            return Footprint(self.panel(point, block, ZERO), panels, block.depth * width, apart)
        for element in () if gemm.has_lines else elements_in(gemm.right):
            by_column = stride(element.address, gemm.columns[0])
            per_word, address = _by_words(element.address, gemm.depth[-1])
            by_step = joint_stride(address, gemm.depth)
            is_dense = 1 in (by_column, by_step) and not elements_in(element.address)
            if by_column and by_step and is_dense:
                start = corner(point, gemm, block, element, gemm.columns, block.columns.start)
                runs, apart = block.columns.size, constant(by_column)
                length = ceil_div(block.depth, per_word)
                if by_column == 1:
                    runs, length, apart = length, runs, constant(by_step)
                if length is apart:
                    return Footprint(start, ONE, runs * length, ZERO)
                return Footprint(start, runs, length, apart, has_short_runs=True)
        return None

    def pack(self, point: Point, block: Block) -> None:
        gemm, block = self.gemm, self._as_packed(block)
        if not self.needs_packing:
            return
        pack_step = self._pack_lines if gemm.has_lines else self._pack_row
        for tap, outer in point.each("tap", gemm.depth[:-1], block.taps):
            first_step = tap * block.steps.size
            if self.is_transposed:
                self._pack_transposed(outer, block, first_step)
            else:
                for step, here in outer.each("step", gemm.depth[-1:], block.steps):
                    pack_step(here, block.columns, (first_step + step) * self.width)

    def _pack_row(self, point: Point, columns: Span, at: Index) -> None:
        """Packs one step into every panel, at the offset `at`."""
        b, gemm, width = self.b, self.gemm, self.width

        def copy(panel: Index, count: Index | None) -> None:
            source = point.vector_at(gemm.columns[0], columns.start + panel * width, width, count)
            [value] = source.evaluate([gemm.right])
            b.store(self.panels, panel * self.panel_size + at, value, width)

        with b.loop("panel", 0, columns.size // width) as panel:
            copy(panel, None)
        if not is_multiple(gemm.width, width):
            with b.when(columns.size % width > 0):
                copy(columns.size // width, columns.size % width)

    def _pack_lines(self, point: Point, columns: Span, at: Index) -> None:
        """Packs one step. Lines do not end where panels do, so it first lays them end to end."""
        b, gemm, width = self.b, self.gemm, self.width
        for position, here in along_columns(point, gemm, columns, gemm.lanes):
            b.store(self.lines, position, here.evaluate([gemm.right])[0], gemm.lanes)
        with b.loop("panel", 0, ceil_div(columns.size, width)) as panel:
            # Stale bytes past the last line could be subnormal, and so slow to multiply.
            is_set = first_lanes(width, minimum(columns.size - panel * width, width))
            value = b.load(self.lines, panel * width, width, is_set)
            b.store(self.panels, panel * self.panel_size + at, value, width)

    def _pack_transposed(self, point: Point, block: Block, first_step: Index) -> None:
        """Packs one tap by squares. A square that passes the last step spills into the next tap."""
        b, gemm, lanes, width = self.b, self.gemm, self.gemm.lanes, self.width
        columns, steps, factor = block.columns, block.steps, gemm.right
        apart = gemm.column_stride
        with b.loop("first", 0, round_up(columns.size, width), lanes) as first:
            start = first // width * self.panel_size + first % width + first_step * width
            has_all_lines = (
                TRUE if is_multiple(gemm.width, width) else first + lanes <= columns.size
            )
            for here in point.along(gemm.depth[-1], steps.start, steps.stop, lanes, "step"):
                target = b.offset(self.panels, start + (here.first - steps.start) * width)
                # A whole square of a plain matrix is transposed from where it lies.
                is_whole = has_all_lines if apart and here.mask is TRUE else FALSE
                if apart and is_whole is not FALSE:
                    assert isinstance(factor, Element)
                    at = point.at(
                        [*gemm.columns, gemm.depth[-1]], [columns.start + first, here.first]
                    )
                    with b.when(is_whole):
                        source = b.offset(factor.pointer, at.evaluate([factor.address])[0])
                        transpose_square(b, lanes, source, target, width, constant(apart))
                if is_whole is not TRUE:
                    with b.when(~is_whole):
                        self._stage_square(here, columns, first)
                        transpose_square(b, lanes, self.square, target, width)

    def _stage_square(self, here: Point, columns: Span, first: Index) -> None:
        """Evaluates a vector of steps for each of the columns from `first` on."""
        b, gemm = self.b, self.gemm
        with b.loop("line", 0, gemm.lanes) as line:
            column = columns.start + minimum(first + line, columns.size - 1)
            source = here.at(gemm.columns, [b.named(column, "column")])
            b.store(self.square, line * gemm.lanes, source.evaluate([gemm.right])[0], gemm.lanes)
