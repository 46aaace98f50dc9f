"""This module lists the ways to see a contraction as a batched GEMM, and to read its factors.

Each factor is a formula, which may pad, transpose or convert as it reads. A convolution is so an
implicit GEMM: its window's loops are just more loops of the depth.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from refc.abi.dots import DotInstruction
from refc.codegen.machine import Cpu
from refc.codegen.schedules.body import Body, Element, coalesced, elements_in, joint_stride, stride
from refc.codegen.schedules.cpu.gemm.microkernel import Tile
from refc.codegen.schedules.dispatch import CACHE_LINE
from refc.codegen.schedules.sizes import (
    estimated_size,
    is_multiple,
    points_in,
    size_of,
)
from refc.dialects.core.op import Value
from refc.dialects.linalg.nest import contraction_factors
from refc.dialects.scalar.expression import (
    TRUE,
    Apply,
    Constant,
    Index,
    Scalar,
    constant,
    loops_in,
    nodes,
    terms_of,
)
from refc.lowering.analysis.estimates import estimate

_LONG_LINE = 128  # A loop of this many columns fills panels well enough alone.
_MAX_PADDING_SPAN = 1 << 21  # A run of padding spans at most so many elements of scratch memory.
_MAX_UNPACKED_ROWS = 256  # Up to so many rows multiply a row-major matrix where it lies.
_MAX_INNER_TAPS = 128  # A block can hold all of so many taps.


class Runs(NamedTuple):
    """A factor whose steps are, for each row and tap, all in a buffer or all in its padding."""

    element: Element
    stride: int  # The steps lie so far apart.
    is_inside: Scalar
    fill: Scalar


@dataclass(frozen=True)
class Gemm:
    """A body seen as the sum of `left[rows, depth] * right[depth, columns]` over the depth.

    The rows (M), the columns (N) and the depth (K) each stand for any number of loops. The
    innermost loop of the depth counts steps, and the others count taps, as of a filter. The
    innermost loop of the columns runs in vectors along a line, as of an image, and the others
    count lines.
    """

    body: Body
    left: Scalar
    right: Scalar
    rows: tuple[Index, ...]
    columns: tuple[Index, ...]
    lanes: int
    constants: Collection[Value] = ()  # The compiler may prepack the buffers at these pointers.
    by_dots: bool = False  # If so, both factors are read along the depth, as `dots.py` describes.
    by_table: bool = False  # If so, `left` may be read by a table, as `strips.py` describes.
    skips_packing: bool = False  # If so, too few rows use `right` to repay a copy of it.
    turns_results: bool = False  # If so, results are transposed, as `epilogues.py` describes.
    dot: DotInstruction | None = None  # It takes the factors, if `words.py` has made them words.

    @property
    def batch(self) -> tuple[Index, ...]:
        return tuple(loop for loop in self.body.parallel if loop not in self.rows + self.columns)

    @property
    def depth(self) -> tuple[Index, ...]:
        return self.body.ordered

    @cached_property
    def height(self) -> Index:
        return points_in(self.rows)

    @cached_property
    def width(self) -> Index:
        return points_in(self.columns)

    @property
    def taps(self) -> Index:
        return points_in(self.depth[:-1])

    @property
    def steps(self) -> Index:
        return size_of(self.depth[-1])

    @property
    def has_lines(self) -> bool:
        return len(self.columns) > 1

    @cached_property
    def left_strides(self) -> tuple[int, int] | None:
        """The strides from row to row and from step to step, if `left` can be read in place."""
        if not isinstance(self.left, Element) or self.left.guard is not TRUE:
            return None
        across, along = (joint_stride(self.left.address, x) for x in (self.rows, self.depth))
        return None if across is None or along is None else (across, along)

    @cached_property
    def left_runs(self) -> Runs | None:
        """The runs of `left`, if it has no constant strides but can be read in place by a table."""
        factor, is_inside, fills = self.left, TRUE, set[Scalar]()
        while isinstance(factor, Apply) and factor.primitive == "select":
            condition, factor, fill = factor.args
            is_inside, fills = is_inside & condition, fills | {fill}
        [fill, *others] = fills or [constant(0, factor.type)]
        is_padded = isinstance(fill, Constant) and not others
        if not (self.by_table and is_padded and isinstance(factor, Element)) or self.left_strides:
            return None
        is_inside, step = is_inside & factor.guard, self.depth[-1]
        apart = stride(factor.address, step) or 0
        if apart <= 0 or step in nodes([is_inside]):
            return None
        fits = apart == 1 or is_inside is TRUE or apart * estimated_size(step) <= _MAX_PADDING_SPAN
        return Runs(factor, apart, is_inside, fill) if fits else None

    @cached_property
    def flat_right(self) -> "Gemm | None":
        """A view of `right` with one loop for the depth, if its taps lie within each step.

        That is how an OIHW filter is stored. It is packed in that order, in which it is quick to
        read, and the microkernel then strides through the panels tap by tap.
        """
        *taps, step = self.depth
        is_small = 1 < (self.taps.known or 0) <= _MAX_INNER_TAPS
        if not is_small or not self.left_runs or self.weights is not None:
            return None
        body = coalesced(Body((), (step, *taps), (self.right,), (self.right,), ()))
        return replace(self, body=body, right=body.steps[0]) if len(body.ordered) == 1 else None

    @cached_property
    def weights(self) -> Element | None:
        """The right factor, if it can be prepacked: it is a plain and sole read of a constant."""
        factor, loops = self.right, self.depth + self.columns
        if not isinstance(factor, Element) or factor.pointer not in self.constants:
            return None
        terms = terms_of(factor.address)[0]
        is_plain = factor.guard is TRUE and set(terms) == set(loops) and min(terms.values()) > 0
        is_static = not self.has_lines and all(size_of(loop).known for loop in loops)
        reads = [x for x in elements_in(*self.body.roots) if x.pointer is factor.pointer]
        is_alone = reads == [factor] and factor not in nodes([self.left, *self.body.stored])
        return factor if is_plain and is_static and is_alone else None

    @cached_property
    def column_stride(self) -> int | None:
        """The stride from column to column, if `right` is a matrix that lies along the steps."""
        factor = self.right
        if not isinstance(factor, Element) or factor.guard is not TRUE or self.has_lines:
            return None
        is_dense = stride(factor.address, self.depth[-1]) == 1
        return stride(factor.address, self.columns[0]) if is_dense else None

    @property
    def allows_dots(self) -> bool:
        is_plain = self.weights is None and bool(self.column_stride) and len(self.depth) == 1
        left_is_dense = self.left_strides[1] == 1 if self.left_strides else not self.left_runs
        has_whole_vectors = is_multiple(self.steps, self.lanes) and self.left.type.bits == 32
        return is_plain and left_is_dense and has_whole_vectors

    @property
    def allows_turning(self) -> bool:
        """Returns whether there is one result, which lies along the rows and not the columns."""
        if len(self.body.stores) != 1 or not self.rows or self.has_lines:
            return False
        [(place, _)] = self.body.stores
        by_row, by_column = (stride(place.address, x[-1]) for x in (self.rows, self.columns))
        is_plain = place.guard is TRUE and place.type is self.left.type
        return (
            is_plain
            and by_row == 1
            and by_column != 1
            and 2 * estimated_size(self.rows[-1]) >= self.lanes
        )

    @cached_property
    def epilogue(self) -> list[Scalar]:
        """The expressions that are evaluated along the columns, once a sum is finished."""
        return [*self.body.initial, *self.body.stored[self.turns_results :]]

    @property
    def has_dense_epilogue(self) -> bool:
        return all(
            stride(x.address, self.columns[-1]) in (0, 1) for x in elements_in(*self.epilogue)
        )

    @cached_property
    def step_stride(self) -> int | None:
        """The stride from step to step, if `right` is a row-major matrix that is not prepacked."""
        factor = self.right
        if not isinstance(factor, Element) or factor.guard is not TRUE or self.weights is not None:
            return None
        if self.flat_right or self.has_lines or stride(factor.address, self.columns[0]) != 1:
            return None
        return joint_stride(factor.address, self.depth)

    def right_stride(self, tile: Tile) -> int | None:
        """Returns the stride from step to step, if `right` is best read in place.

        Packing never pays for one strip. With a few more, a panel must be whole cache lines wide.
        """
        is_one_strip = (self.height <= tile.rows) is TRUE
        is_suited = self.skips_packing and tile.columns * tile.element.bytes % CACHE_LINE == 0
        is_whole = is_multiple(self.width, tile.columns)
        return self.step_stride if is_whole and (is_one_strip or is_suited) else None


def gemm_views(
    body: Body, machine: Cpu, constants: Collection[Value], uses: Callable[[str], bool]
) -> Iterator[Gemm]:
    """Yields the views with the depth in the body's order, and then their variants.

    `uses` says whether an optimisation is switched on, and is asked only if it would apply.
    """

    def improved(view: Gemm) -> Gemm:
        if (by_table := replace(view, by_table=True)).left_runs and uses("indirection"):
            view = by_table
        if view.step_stride and estimate(view.height) <= _MAX_UNPACKED_ROWS:
            view = replace(view, skips_packing=uses("unpacked-panels"))
        return replace(view, turns_results=view.allows_turning and uses("turned-squares"))

    views = list(map(improved, _views_in_order(body, machine, constants)))
    yield from views
    # If an image is padded along its innermost dimension, another loop may do for the steps.
    for view in views:
        if not (view.left_strides or view.left_runs):
            orders = ((*(x for x in view.depth if x is not step), step) for step in view.depth)
            others = (improved(replace(view, body=replace(body, ordered=x))) for x in orders)
            yield from (other for other in others if other.left_runs)
    yield from (replace(x, by_dots=True) for x in views if x.allows_dots and uses("dot-products"))


def _views_in_order(body: Body, machine: Cpu, constants: Collection[Value]) -> Iterator[Gemm]:
    """Yields a view for each loop that only one factor depends on, with that as the columns."""
    factors = contraction_factors(body.steps, body.ordered)
    sizes = [size_of(loop).known for loop in (*body.parallel, *body.ordered)]
    if not factors or not body.ordered or 0 in sizes or factors[0].type.bits < 32:
        return
    lanes = machine.lanes(factors[0].type)
    for left, right in (factors, factors[::-1]):
        rows, own = _own_loops(body, left, right), _own_loops(body, right, left)
        for column in own:
            yield Gemm(body, left, right, rows, (column,), lanes, constants)
            lines = tuple(loop for loop in own if loop is not column)
            is_short = (size_of(column).known or _LONG_LINE) < _LONG_LINE
            is_dense = any(stride(x.address, column) in (1, 2) for x in elements_in(right))
            if lines and is_short and is_dense:
                yield Gemm(body, left, right, rows, (*lines, column), lanes)


def _own_loops(body: Body, factor: Scalar, other: Scalar) -> tuple[Index, ...]:
    """Returns the parallel loops that `factor` depends on and `other` does not."""
    own = loops_in(factor) - loops_in(other)
    return tuple(loop for loop in body.parallel if loops_in(loop) <= own)
