"""This module defines scatter and sort, which `linalg.generic` cannot express."""

from collections.abc import Sequence
from typing import Any

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT
from refc.dialects.core.op import Body, Operands, Property, Value, last_op
from refc.dialects.core.types import BOOL, INDEX, ElementType, element_of, type_of
from refc.dialects.linalg.evaluation import run_sort
from refc.dialects.linalg.generic import Structured, Yield
from refc.dialects.linalg.nest import Nest, accumulators, loops_over
from refc.dialects.scalar.expression import Scalar
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.expressions import lift
from refc.dialects.upstream.tensor import Sized, dynamic_sizes


class Scatter(Structured):
    """Updates `outs` at computed indices, once for each point of loops of the given `sizes`.

    The body takes the loop counters and the elements that are there now. It yields the index,
    which must not depend on those elements, and the new elements.
    """

    name = "linalg_ext.scatter"
    sizes = Operands(ElementType)
    outs = Operands()
    parallel = Property(INT, "parallel")
    body = Body()

    def check(self) -> None:
        self.check_outs()
        counters, elements = (INDEX,) * len(self.sizes), tuple(map(element_of, self.outs))
        self.require(tuple(size.type for size in self.sizes) == counters, "the sizes are indices")
        self.require(0 <= self.parallel <= len(counters), "the parallel loops are among its loops")
        self.require(
            self.body.arg_types == counters + elements, "the body takes counters and elements"
        )
        yields = last_op(self.body).operand_types == (INDEX,) * self.type.rank + elements
        self.require(yields, "the body yields an index and elements")

    @property
    def nest(self) -> Nest:
        sizes, rank = tuple(map(expression_of, self.sizes)), self.type.rank
        held = accumulators(list(map(element_of, self.outs)))
        roots = tuple(lift(self.body, [*loops_over(sizes), *held]))
        return Nest(sizes, self.parallel, roots[rank:], (), roots[:rank], self.outs)


class Sort(Sized):
    """Sorts stably.

    The comparator takes two elements of each input, and says if the first go first.
    """

    name = "linalg_ext.sort"
    result_count = None
    terminator = Yield
    ins = Operands()
    dimension = Property(INT, "dimension")
    needed = Property(
        INT, default=0
    )  # If this is positive, later results of a row may be anything.
    comparator = Body()

    def dynamic_sizes(self, position: int) -> Sequence[Value]:
        return dynamic_sizes(self.ins[position])

    def check(self) -> None:
        self.require(self.ins and self.operand_types == self.result_types, "the types are kept")
        self.require(len({type_of(x).shape for x in self.ins}) == 1, "the inputs have one shape")
        self.require(0 <= self.dimension < self.type.rank, "the dimension is in range")
        takes = tuple(element_of(value) for value in self.ins for _ in range(2))
        gives = last_op(self.comparator).operand_types
        fits = self.comparator.arg_types == takes and gives == (BOOL,)
        self.require(fits, "the comparator takes two elements of each input and yields an i1")

    def precedes(self, left: Sequence[Scalar], right: Sequence[Scalar]) -> Scalar:
        return lift(self.comparator, [x for pair in zip(left, right, strict=True) for x in pair])[0]

    def evaluate(self, env: Interpreter) -> Any:
        def precedes(pairs: list[Scalar]) -> Scalar:
            return lift(self.comparator, pairs)[0]

        types = list(map(element_of, self.ins))
        return run_sort(env, env.all(self.ins), types, self.dimension, precedes)
