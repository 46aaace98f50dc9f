"""Lowerings of linalg as an input: each op's own formula, written as nests."""

from collections.abc import Sequence

from refc.dialects import flow, linalg
from refc.dialects.core.op import Value
from refc.dialects.core.types import TensorType
from refc.dialects.linalg import Nest
from refc.dialects.linalg.forms import CheckedExtract
from refc.dialects.linalg.machine import Formulated, Machine, Order, Step
from refc.dialects.scalar.expression import (
    Constant,
    Index,
    Read,
    Scalar,
    product,
    read,
)
from refc.dialects.scalar.ranges import within
from refc.dialects.upstream import cf, tensor
from refc.dialects.upstream.mixed_lists import declared
from refc.dialects.upstream.scalars import ScalarFormula
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.host import traced
from refc.lowering.linalg.builder.inlining import through_reshapes
from refc.lowering.linalg.builder.loops import repeat
from refc.lowering.linalg.builder.nests import emit_empty, emit_nest, emit_sort


class _Writing(Machine):
    def __init__(self, b: Builder) -> None:
        super().__init__(b.anchor_op)
        self.b = b

    def shape(self, value: Value) -> tuple[Index, ...]:
        return self.b.shape(value)

    def scalar(self, value: Value) -> Scalar:
        return traced(value)

    def leaf(self, x: Scalar) -> Scalar:
        return self.b.leaf(self.b.for_host(x))

    def check(self, condition: Scalar, message: str, values: Sequence[Scalar] = ()) -> None:
        self.b.check(self.b.for_host(condition), message, values)

    def run(self, nest: Nest) -> Sequence[Value]:
        return emit_nest(self.b, nest)

    def reshape(self, value: Value, sizes: Sequence[Index]) -> Value:
        return self.b.reshape(value, sizes)

    def sort(self, values: Sequence[Value], axis: int, precedes: Order) -> Sequence[Value]:
        return emit_sort(self.b, values, axis, lambda pairs: precedes(pairs[::2], pairs[1::2]))

    def repeat(self, count: Index, values: Sequence[Value], step: Step) -> Sequence[Value]:
        if count.known is None:
            return repeat(self.b, count, values, step)
        return super().repeat(count, values, step)

    def start(self, out: Value, index: Sequence[Index]) -> Scalar:
        """A fill is seen through, so that a reduction starts from a constant."""
        source = through_reshapes(element := read(out, index))
        op = source.tensor.owner if isinstance(source, Read) else None
        if isinstance(op, linalg.Generic) and not op.ins and len(op.outs) == 1:
            nest = op.nest
            if nest.is_map and isinstance(nest.values[0], Constant):
                return nest.values[0]
        return element


@lowers(Formulated)
def formulated(op: Formulated, b: Builder) -> Sequence[Value]:
    """The nests that the op's `formula` gives, with their checks."""
    return op.formula(_Writing(b))


@lowers(ScalarFormula)
def scalar_formula(op: ScalarFormula, b: Builder) -> Value:
    """The op's `formula`: of scalars, or for tensors of the elements at each index."""
    if not isinstance(op.result.type, TensorType):
        return b.emit(op.formula(*map(traced, op.operands)))
    sizes = b.common_shape(*op.operands)
    return b.tabulate(sizes, lambda *i: op.formula(*(read(x, i) for x in op.operands)))


@lowers(tensor.Empty)
def empty(op: tensor.Empty, b: Builder) -> Value:
    """The same op, with sizes that are checked, and static where they are constants."""
    return emit_empty(b, declared(_Writing(b), op.sizes), op.element_type)


@lowers(flow.Reshape)
def reshape(op: flow.Reshape, b: Builder) -> Value:
    """The same op, once its sizes are known to cover the source exactly."""
    sizes = declared(_Writing(b), op.sizes)
    b.equal(product(b.shape(op.source)), product(sizes))
    return b.reshape(op.source, sizes)


@lowers(linalg.Fill)
def fill(op: linalg.Fill, b: Builder) -> Value:
    """A loop nest, so that it fuses."""
    return b.tabulate(b.shape(op.outs), lambda *_: traced(op.ins))


@lowers(CheckedExtract)
def checked_extract(op: CheckedExtract, b: Builder) -> Value:
    """The element, once its index is known to be in range."""
    m = _Writing(b)
    index = list(map(m.index, op.indices))
    for i, size in zip(index, b.shape(op.tensor), strict=True):
        m.require(within(i, size), "has the index {0}, out of range in a size of {1}", i, size)
    return b.emit(read(op.tensor, index))


@lowers(cf.Assert)
def assert_(op: cf.Assert, b: Builder) -> Sequence[Value]:
    """The host's own check."""
    _Writing(b).check(traced(op.condition), op.msg)
    return []
