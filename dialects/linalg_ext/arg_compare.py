"""This module defines `iree_linalg_ext.arg_compare`, of which an argmax is one kind."""

from collections.abc import Sequence

from xdsl.ir import Operation
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.constraints import rank_of, with_dim, without
from refc.dialects.core.kinds import INT
from refc.dialects.core.op import Property, Value
from refc.dialects.core.types import BOOL, INDEX, TensorType, element_of
from refc.dialects.iree.assembly import with_groups
from refc.dialects.linalg.nest import Nest, accumulators
from refc.dialects.linalg_ext import OneNest, WithBody, paired_sizes
from refc.dialects.scalar.expression import Scalar, read, select
from refc.dialects.upstream.tensor.bodies import Iteration, Scope, check_body


class ArgCompare(WithBody, OneNest):
    """Starts from its outs, and takes each element, with its index, that the body prefers.

    A second tensor may give the indices, or else an index may be added to them.
    """

    name = "iree_linalg_ext.arg_compare"
    print = Operation.print
    settings = ("dimension",)
    dimension = Property(INT)

    @property
    def tensors(self) -> list[Value]:
        return [x for x in self.ins if isinstance(x.type, TensorType)]

    def check(self) -> None:
        super().check()
        ins, outs = self.tensors, list(map(element_of, self.outs))
        fits = len(outs) == 2 and outs[1].is_integer and 0 < len(ins) <= len(self.ins) <= 2
        fits = fits and ins[0] is self.ins[0] and list(map(element_of, ins)) == outs[: len(ins)]
        self.require(fits, "it takes values, and gives values and indices")
        self.require(all(x.type is INDEX for x in self.ins[len(ins) :]), "its base is an index")
        ranks = {*(rank_of(x) - 1 for x in ins), *map(rank_of, self.outs)}
        self.require(len(ranks) == 1, "its outs have one dimension less")
        self.require(0 <= self.dimension <= self.type.rank, "the dimension is in range")
        check_body(self, self.body, [self.element_type] * 2, [BOOL])
        self.check_nest()

    def equal_sizes(self, scope: Scope) -> Sequence[Sequence[Scalar]]:
        ins, outs = paired_sizes(scope, *self.tensors), paired_sizes(scope, *self.outs)
        rows = zip(without(ins, self.dimension), outs, strict=True)
        return [ins[self.dimension], *(x + y for x, y in rows)]

    def nest(self, scope: Scope) -> tuple[Iteration, Nest]:
        sizes, axis = scope.shape(self.ins[0]), self.dimension
        iteration = Iteration(self, scope, [*without(sizes, axis), sizes[axis]])
        *row, k = iteration.loops
        held, bases = accumulators(list(map(element_of, self.outs))), self.ins[len(self.tensors) :]
        found = [read(x, with_dim(row, axis, k)) for x in self.tensors]
        found.append(sum(map(scope.scalar, bases), k).to(held[1].type))
        [is_better] = iteration.run(self.body, [found[0], held[0]])
        values = tuple(select(is_better, new, old) for new, old in zip(found, held, strict=False))
        initial = tuple(read(out, row) for out in self.outs)
        return iteration, Nest(tuple(iteration.sizes), len(row), values, initial)

    def parse_more_operands(self, parser: Parser) -> None:
        if parser.parse_optional_keyword("index_base"):
            with parser.in_parens():
                ins = [*self.ins, *syntax.parse_typed_operands(parser)]
            self.operands = with_groups(type(self), [ins, self.outs], self.properties)
