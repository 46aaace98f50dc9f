"""MHLO's ops that StableHLO lacks or has dropped."""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.op import Body, Operand, Operands, Value, last_op
from refc.dialects.stablehlo.common import Return
from refc.dialects.stablehlo.tuples import TokenType
from refc.lowering.read.names import Names
from refc.lowering.read.retired import Retired


class Identity(Retired):
    result_accepts = Attribute
    operand = Operand(Attribute)

    def check(self) -> None:
        self.require(self.operand.type == self.result.type, "it gives the type of its operand")

    def replacement(self, names: Names) -> Sequence[Value]:
        return [self.operand]


class Copy(Identity):
    name = "mhlo.copy"


class Domain(Identity):
    name = "mhlo.domain"


class AddDependency(Identity):
    name = "mhlo.add_dependency"
    token = Operand(TokenType)


class UnrealizedCast(Identity):
    """Joins VHLO's types to those of other dialects, which are the same to us."""

    name = "builtin.unrealized_conversion_cast"

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = syntax.parse_typed_operands(parser)
        parser.parse_keyword("to")
        types = syntax.parse_types(parser)
        return syntax.assemble(cls, operands, types, parser.parse_optional_attr_dict())


class Trace(Retired):
    """A tag for a debugger."""

    name = "mhlo.trace"
    result_count = 0
    operand = Operand()

    def replacement(self, names: Names) -> Sequence[Value]:
        return []

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = syntax.parse_operands(parser)
        return syntax.parse_rest(cls, parser, operands, {"tag": parser.parse_attribute()})


class Bitcast(Retired):
    name = "mhlo.bitcast"
    operand = Operand()

    def check(self) -> None:
        for key in ("source_layout", "result_layout", "xla_shape"):
            if key in self.attributes:
                raise self.error(f"with '{key}' is not supported")

    def replacement(self, names: Names) -> Sequence[Value]:
        return self.emit(names.get_op("stablehlo.reshape"), self.operands, self.result_types)


class Fusion(Retired):
    name = "mhlo.fusion"
    result_count = None
    result_accepts = Attribute
    terminator = Return
    inputs = Operands(Attribute)
    body = Body()

    def check(self) -> None:
        self.require(self.body.arg_types == self.operand_types, "the body takes the operands")
        gives = last_op(self.body).operand_types == self.result_types
        self.require(gives, "the body gives the results")

    def replacement(self, names: Names) -> Sequence[Value]:
        return self.splice(self.body)


class Sampling(Retired):
    distribution: ClassVar[str]
    a = Operand()
    b = Operand()
    shape = Operand()

    def replacement(self, names: Names) -> Sequence[Value]:
        rng, kind = names.get_op("stablehlo.rng"), StringAttr(self.distribution)
        return self.emit(rng, self.operands, self.result_types, rng_distribution=kind)


class RngUniform(Sampling):
    name = "mhlo.rng_uniform"
    distribution = "UNIFORM"


class RngNormal(Sampling):
    name = "mhlo.rng_normal"
    distribution = "NORMAL"
