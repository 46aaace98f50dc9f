"""This module defines the MHLO ops that StableHLO lacks, which `legalize-ops` replaces.

Any other MHLO op is parsed as its twin in StableHLO or CHLO.
"""

from typing import Self

from xdsl.ir import Attribute
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.op import Body, Op, Operand, Operands, last_op
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.stablehlo.common import Return
from refc.dialects.stablehlo.custom_call import CustomCall
from refc.dialects.stablehlo.tuples import TokenType
from refc.dialects.upstream.builtin import Identity


class Copy(Identity):
    name = "mhlo.copy"


class Domain(Identity):
    name = "mhlo.domain"


class AddDependency(Identity):
    name = "mhlo.add_dependency"
    token = Operand(TokenType)


class Trace(Op):
    """Tags a value for a debugger."""

    name = "mhlo.trace"
    traits = UNKNOWN_EFFECTS
    result_count = 0
    operand = Operand()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = syntax.parse_operands(parser)
        return syntax.parse_rest(cls, parser, operands, {"tag": parser.parse_attribute()})


class Bitcast(Op):
    name = "mhlo.bitcast"
    operand = Operand()

    def check(self) -> None:
        for key in ("source_layout", "result_layout", "xla_shape"):
            if key in self.attributes:
                raise self.error(f"with '{key}' is not supported")


class Fusion(Op):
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


class Sampling(Op):
    traits = UNKNOWN_EFFECTS
    a = Operand()
    b = Operand()
    shape = Operand()


class RngUniform(Sampling):
    name = "mhlo.rng_uniform"


class RngNormal(Sampling):
    name = "mhlo.rng_normal"


class EncodedFunction(CustomCall):
    """This custom call stands for the CHLO function of its target's name."""

    targets = tuple(
        f"mhlo.{function}"
        for function in ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "sinh", "tan")
    )


class EncodedTopK(CustomCall):
    """This custom call stands for `chlo.top_k`. By default, k is the last size of its results."""

    targets = ("mhlo.topk", "TopK")
