"""torch-mlir's ops that sort."""

from collections.abc import Sequence
from itertools import chain

from refc.dialects.core.kinds import INT
from refc.dialects.core.op import Property, Value
from refc.dialects.core.types import BOOL, element_of
from refc.dialects.linalg.bodies import check_body
from refc.dialects.linalg.loops import rank_of
from refc.dialects.linalg.machine import Machine
from refc.dialects.scalar.expression import Index, Scalar, read, select
from refc.dialects.scalar.formulas.floats import is_nan
from refc.dialects.tm_tensor.ops import WithSettings


def _comparable(x: Scalar, y: Scalar) -> list[Scalar]:
    """If either is a NaN, each NaN becomes 1 and a number 0."""
    if not x.type.is_float:
        return [x, y]
    return [select(is_nan(x) | is_nan(y), is_nan(z).to(z.type), z) for z in (x, y)]


class _Ordering(WithSettings):
    settings = ("dimension",)
    dimension = Property(INT)

    def check_form(self) -> None:
        self.require({*map(rank_of, self.operands)} == {self.type.rank}, "all have one rank")
        self.require(0 <= self.dimension < self.type.rank, "the dimension is in range")

    def precedes(self, m: Machine, left: Sequence[Scalar], right: Sequence[Scalar]) -> Scalar:
        """The body may also hold for equal elements, which must keep their order.

        A NaN is greater than any number, as in PyTorch.
        """

        def holds(first: Sequence[Scalar], second: Sequence[Scalar]) -> Scalar:
            return self.apply_body(m, *chain(*map(_comparable, first, second)))

        return holds(left, right) & ~holds(right, left)


class Sort(_Ordering):
    """Sorts its outs together. The body takes two elements of each."""

    name = "tm_tensor.sort"

    def check_form(self) -> None:
        super().check_form()
        self.require(not self.ins, "it has only outs")
        check_body(self, self.body, [element_of(x) for x in self.outs for _ in range(2)], [BOOL])

    def formula(self, m: Machine) -> Sequence[Value]:
        sizes = list(map(m.equal, *map(m.shape, self.outs)))
        values = [m.reshape(out, sizes) for out in self.outs]
        return m.sort(values, self.dimension, lambda *sides: self.precedes(m, *sides))


class TopK(_Ordering):
    """The best of what the outs hold and of the ins: values, and their indices."""

    name = "tm_tensor.topk"

    def check_form(self) -> None:
        super().check_form()
        ins, outs = list(map(element_of, self.ins)), list(map(element_of, self.outs))
        fits = len(outs) == 2 and outs[1].is_integer and ins in (outs[:1], outs)
        self.require(fits, "it takes values and perhaps their indices, and gives both")
        check_body(self, self.body, [self.element_type] * 2, [BOOL])

    def formula(self, m: Machine) -> Sequence[Value]:
        axis = self.dimension
        given, kept = (list(map(m.equal, *map(m.shape, side))) for side in (self.ins, self.outs))
        pairs = enumerate(zip(kept, given, strict=True))
        sizes = [m.size(k + n) if d == axis else m.equal(k, n) for d, (k, n) in pairs]

        def joined(n: int) -> Value:
            def element(*index: Index) -> Scalar:
                old = read(self.outs[n], index)
                at = [*index[:axis], index[axis] - kept[axis], *index[axis + 1 :]]
                new = read(self.ins[n], at) if n < len(self.ins) else at[axis].to(old.type)
                return select(index[axis] < kept[axis], old, new)

            return m.tabulate(sizes, element)

        ordered = m.sort([joined(0), joined(1)], axis, lambda x, y: self.precedes(m, x[:1], y[:1]))
        return [m.tabulate(kept, lambda *index, x=x: read(x, index)) for x in ordered]
