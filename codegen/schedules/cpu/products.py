"""The ways to see a contraction as a batch of matrix products, and what each costs to read."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from refc.codegen.machine import Cpu
from refc.codegen.schedules.body import Body, Element, elements_in, joint_stride, stride
from refc.codegen.schedules.cpu.costs import cycles_of
from refc.codegen.schedules.cpu.microkernel import Tile
from refc.codegen.schedules.sizes import estimate, size_of
from refc.dialects.core.op import Value
from refc.dialects.linalg.nest import contraction_factors
from refc.dialects.scalar.expression import TRUE, Index, Scalar, loops_in, nodes, product, terms_of

_LONGEST_LINE = 128  # a longer loop fills panels well enough alone


@dataclass(frozen=True)
class Product:
    """left[row, depth] * right[depth, column]. Each of the three stands for any number of loops.

    The last loop of `depth` is the steps, and the others are the taps. The last of `columns` runs
    in vectors, along a line, and the others count the lines.
    """

    body: Body
    left: Scalar
    right: Scalar
    rows: tuple[Index, ...]
    columns: tuple[Index, ...]
    lanes: int
    constants: Collection[Value] = ()

    @property
    def batch(self) -> tuple[Index, ...]:
        return tuple(loop for loop in self.body.parallel if loop not in self.rows + self.columns)

    @property
    def depth(self) -> tuple[Index, ...]:
        return self.body.ordered

    @property
    def height(self) -> Index:
        return product(map(size_of, self.rows))

    @property
    def width(self) -> Index:
        return product(map(size_of, self.columns))

    @property
    def taps(self) -> Index:
        return product(map(size_of, self.depth[:-1]))

    @property
    def steps(self) -> Index:
        return size_of(self.depth[-1])

    @cached_property
    def left_strides(self) -> tuple[int, int] | None:
        """From row to row and from step to step, if the left factor can be read in place."""
        if not isinstance(self.left, Element) or self.left.guard is not TRUE:
            return None
        across, along = (joint_stride(self.left.address, x) for x in (self.rows, self.depth))
        return None if across is None or along is None else (across, along)

    @cached_property
    def weights(self) -> Element | None:
        """The right factor, if it is a plain read of a constant that nothing else here reads."""
        factor, loops = self.right, self.depth + self.columns
        if not isinstance(factor, Element) or factor.pointer not in self.constants:
            return None
        terms = terms_of(factor.address)[0]
        is_plain = factor.guard is TRUE and set(terms) == set(loops) and min(terms.values()) > 0
        is_static = len(self.columns) == 1 and all(size_of(loop).known for loop in loops)
        reads = [x for x in elements_in(*self.body.roots) if x.pointer is factor.pointer]
        is_alone = reads == [factor] and factor not in nodes([self.left, *self.body.stored])
        return factor if is_plain and is_static and is_alone else None

    def right_stride(self, tile: Tile) -> int | None:
        """From step to step, if the right factor is a matrix that is not worth packing."""
        factor, height = self.right, self.height.known
        is_plain = isinstance(factor, Element) and factor.guard is TRUE and self.weights is None
        is_used_once = height is not None and height <= tile.rows
        if not (is_plain and is_used_once and (self.width % tile.columns).known == 0):
            return None
        lies_in_rows = len(self.columns) == 1 and stride(factor.args[0], self.columns[0]) == 1
        return joint_stride(factor.args[0], self.depth) if lies_in_rows else None

    def _cycles(self, roots: Sequence[Scalar], loop: Index, more: float = 0) -> float:
        """For one element, when `loop` runs in vectors."""
        size = estimate(size_of(loop))
        return (cycles_of(roots, loop, self.lanes) + more) * -(-size // self.lanes) / size

    @cached_property
    def is_turned(self) -> bool:
        """Whether the right factor lies along the depth in memory, so is read so and turned."""
        turned = self._cycles([self.right], self.depth[-1], 5)
        return len(self.columns) == 1 and turned < self._cycles([self.right], self.columns[-1])

    @cached_property
    def cycles(self) -> tuple[float, float, float]:
        """For one element of the left factor, of the right one, and of the result."""
        left = 0 if self.left_strides else self._cycles([self.left], self.depth[-1], 1)
        left += 0 if self.left_strides or self.taps.known == 1 else 4 / estimate(self.steps)
        if self.weights is not None:
            right = 0.0
        elif self.is_turned:
            right = self._cycles([self.right], self.depth[-1], 5)
        else:
            right = self._cycles([self.right], self.columns[-1], 2 * len(self.columns))
        return left, right + 0.2, self._cycles(self.body.stored, self.columns[-1])


def products_of(body: Body, machine: Cpu, constants: Collection[Value] = ()) -> Iterator[Product]:
    """Any loop that only one factor depends on can supply the columns."""
    factors = contraction_factors(body.steps, body.ordered)
    sizes = [size_of(loop).known for loop in (*body.parallel, *body.ordered)]
    if not factors or not body.ordered or 0 in sizes or factors[0].type.bits < 32:
        return
    lanes = machine.lanes(factors[0].type)
    for left, right in (factors, factors[::-1]):
        rows, own = _own_loops(body, left, right), _own_loops(body, right, left)
        for column in own:
            yield Product(body, left, right, rows, (column,), lanes, constants)
            lines = tuple(loop for loop in own if loop is not column)
            is_short = (size_of(column).known or _LONGEST_LINE) < _LONGEST_LINE
            is_read_well = any(stride(x.address, column) in (1, 2) for x in elements_in(right))
            if lines and is_short and is_read_well:
                yield Product(body, left, right, rows, (*lines, column), lanes)


def _own_loops(body: Body, factor: Scalar, other: Scalar) -> tuple[Index, ...]:
    own = loops_in(factor) - loops_in(other)
    return tuple(loop for loop in body.parallel if loops_in(loop) <= own)
