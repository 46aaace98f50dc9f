"""This module defines the ops that move each element to or from an index that a body computes."""

from typing import Self

from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.constraints import rank_of
from refc.dialects.core.op import Body
from refc.dialects.core.types import BOOL, INDEX, TensorType, element_of
from refc.dialects.iree.assembly import write
from refc.dialects.linalg.ext import ExtYield
from refc.dialects.linalg.nest import Nest
from refc.dialects.linalg_ext import OneNest
from refc.dialects.linalg_ext.scatter import masked_scatter
from refc.dialects.scalar.expression import all_of, read, select
from refc.dialects.scalar.ranges import within
from refc.dialects.upstream.mixed_lists import parse_type_of
from refc.dialects.upstream.tensor.bodies import Iteration, Scope, check_body


class _Relayout(OneNest):
    terminator = ExtYield
    body = Body()

    def check(self) -> None:
        super().check()
        fits = len(self.ins) == len(self.outs) == 1 and isinstance(self.ins[0].type, TensorType)
        self.require(fits, "it moves one tensor into another")
        self.require(element_of(self.ins[0]) is self.element_type, "the element type is kept")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes, first = parser.parse_optional_attr_dict(), parser.parse_unresolved_operand()
        parser.parse_keyword("into")
        second, body = parser.parse_unresolved_operand(), parser.parse_region()
        parser.parse_punctuation(":")
        source = parse_type_of(parser, first)
        parser.parse_keyword("into")
        out = parse_type_of(parser, second)
        op = syntax.assemble(cls, [source, out], [out.type], attributes, [body])
        op.parse_results(parser)
        return op

    def print(self, printer: Printer) -> None:
        syntax.print_attributes(self, printer)
        write(printer, " ", self.ins, " into ", self.outs, " ")
        printer.print_region(self.regions[0])
        write(printer, " : ", self.ins[0].type, " into ", self.type, " -> ", self.type)


class MapLoad(_Relayout):
    """The body takes an index of the result. It yields one of the source, and the padding."""

    name = "iree_linalg_ext.map_load"

    def check(self) -> None:
        super().check()
        gives = [*[INDEX] * rank_of(self.ins[0]), self.element_type]
        check_body(self, self.body, [INDEX] * self.type.rank, gives)
        self.check_nest()

    def nest(self, scope: Scope) -> tuple[Iteration, Nest]:
        source, out = self.operands
        iteration = Iteration(self, scope, scope.shape(out))
        *index, padding = iteration.run(self.body, iteration.loops)
        is_inside = all_of(map(within, index, scope.shape(source)))
        value = select(is_inside, read(source, index), padding)
        return iteration, Nest(tuple(iteration.sizes), self.type.rank, (value,))


class MapStore(_Relayout):
    """The body takes an index of the source. It yields one of the result, and whether to write."""

    name = "iree_linalg_ext.map_store"

    def check(self) -> None:
        super().check()
        gives = [*[INDEX] * self.type.rank, BOOL]
        check_body(self, self.body, [INDEX] * rank_of(self.ins[0]), gives)
        self.check_nest()

    def nest(self, scope: Scope) -> tuple[Iteration, Nest]:
        source, out = self.operands
        iteration = Iteration(self, scope, scope.shape(source))
        *index, mask = iteration.run(self.body, iteration.loops)
        for i, size in zip(index, scope.shape(out), strict=True):
            iteration.keep_within(i, size, mask)
        value = read(source, iteration.loops)
        return iteration, masked_scatter(iteration, rank_of(source), value, index, mask, out)
