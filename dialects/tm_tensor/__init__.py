"""This package defines `tm_tensor`, the ops with which torch-mlir goes beyond linalg."""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.parser import Parser

from refc.dialects.core.op import Body, Terminator
from refc.dialects.linalg.loops import DestinationStyle
from refc.dialects.scalar.expression import Scalar
from refc.dialects.upstream.tensor.bodies import Iteration, Scope


class Yield(Terminator):
    name = "tm_tensor.yield"


class WithSettings(DestinationStyle):
    """This op is spelled `name setting(value) ins(...) outs(...) {body} -> types`."""

    terminator = Yield
    settings: ClassVar[Sequence[str]]
    body = Body()

    def apply_body(self, scope: Scope, *arguments: Scalar) -> Scalar:
        iteration = Iteration(self, scope, [])
        [value] = iteration.run(self.body, arguments)
        if iteration.checks:
            raise self.error("does not support checks or reads of tensors in its body")
        return value

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        while setting := parser.parse_optional_keyword_in(cls.settings):
            with parser.in_parens():
                attributes[setting] = parser.parse_attribute()
        op = cls.parse_operands(parser, attributes)
        op.add_region(parser.parse_region())
        op.parse_results(parser)
        return op
