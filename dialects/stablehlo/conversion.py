"""This module defines ops that change the type or the precision of each element."""

import re
from typing import Any, Self

import numpy as np
from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.constraints import shape_of, spelled
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT
from refc.dialects.core.op import Property
from refc.dialects.core.quantized import expressed
from refc.dialects.core.types import (
    BOOL,
    F32,
    I32,
    ElementType,
    compatible,
    element_of,
    storage_type,
)
from refc.dialects.linalg.forms import reinterpreted
from refc.dialects.scalar.expression import Scalar, constant, select
from refc.dialects.stablehlo.common import same_baseline_type, same_shape
from refc.dialects.stablehlo.elementwise import Unary
from refc.elements import info_of

_FORMAT = re.compile(r"e([0-9]{1,9})m([0-9]{1,9})")


class Convert(Unary):
    name = "stablehlo.convert"

    def check(self) -> None:
        self.require(same_shape(self.operand, self.result), "(C1) the shape stays the same")

    def formula(self, *xs: Scalar) -> Scalar:
        return xs[0].to(self.element_type)


def to_bits(x: Scalar) -> Scalar:
    """Returns a real number's bits, as an unsigned integer of whole bytes."""
    storage = storage_type(x.type)
    return x.to(storage) if x.type is BOOL else x.bitcast(storage)


def from_bits(bits: Scalar, type: ElementType) -> Scalar:
    """Returns the number that the lowest of these bits spell."""
    kept = bits.to(storage_type(type))
    if type.bits < 8:
        kept &= 2**type.bits - 1
    return kept.to(BOOL) if type is BOOL else kept.bitcast(type)


class BitcastConvert(Unary):
    name = "stablehlo.bitcast_convert"
    has_short_form = False
    takes_per_axis = True

    @property
    def is_elementwise(self) -> bool:  # type: ignore[override]
        return element_of(self.operand).bits == self.element_type.bits

    def check(self) -> None:
        wide, narrow = sorted((self.operand, self.result), key=lambda x: -element_of(x).bits)
        count, rest = divmod(element_of(wide).bits, element_of(narrow).bits)
        self.require(not rest, "(C1) one element's width is a multiple of the other's")
        shape = shape_of(wide) + (count,) * (count > 1)
        fits = compatible(shape, shape_of(narrow))
        self.require(
            fits, f"(C1) the tensor of {element_of(narrow)} has the shape {spelled(shape)}"
        )
        both = element_of(wide).is_complex == element_of(narrow).is_complex
        self.require(both, "(C2) both types are complex or neither is")

    def formula(self, *xs: Scalar) -> Scalar:
        return xs[0].bitcast(self.element_type)

    def evaluate(self, env: Interpreter) -> Any:
        x, source, type = env[self.operand], element_of(self.operand), self.element_type
        if source.bits < type.bits:
            env.require_equal(self, x.shape[-1], type.bits // source.bits)
            shape = x.shape[:-1]
        else:
            shape = x.shape + (source.bits // type.bits,) * (source.bits > type.bits)
        return reinterpreted(x, source, type).reshape(shape)


class ReducePrecision(Unary):
    """Rounds as a format with fewer bits would, except that its subnormal numbers become 0."""

    name = "stablehlo.reduce_precision"
    exponent_bits = Property(INT)
    mantissa_bits = Property(INT)

    def check(self) -> None:
        self.require(expressed(self.element_type).is_float, "it takes floats")
        self.require(same_baseline_type(self.operand, self.result), "(C1) the type stays the same")
        self.require(self.exponent_bits >= 1, "(C2) exponent_bits is at least 1")
        self.require(self.mantissa_bits >= 0, "(C3) mantissa_bits is not negative")

    def formula(self, *xs: Scalar) -> Scalar:
        [x] = xs
        own = info_of(x.type.dtype)
        wide = x.to(F32) if x.type.bits < 16 else x  # The small floats are not all IEEE's.
        info, bits = info_of(wide.type.dtype), to_bits(wide)
        if self.mantissa_bits < own.nmant:
            dropped = info.nmant - self.mantissa_bits
            bits += 2 ** (dropped - 1) - 1 + ((bits >> dropped) & 1)
            bits &= -(2**dropped)
        if self.exponent_bits < own.nexp:
            bias, reach = 2 ** (info.nexp - 1) - 1, 2 ** (self.exponent_bits - 1) - 1
            exponent, sign = (bits >> info.nmant) & (2 * bias + 1), bits & 2 ** (info.bits - 1)
            bits = select(
                exponent > bias + reach, sign | to_bits(constant(np.inf, wide.type)), bits
            )
            bits = select(exponent <= bias - reach, sign, bits)
        # NaN differs from infinity only in its mantissa.
        nan = x if self.mantissa_bits else constant(np.inf, x.type)
        return select(x.ne(x), nan, bits.bitcast(wide.type).to(x.type))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = syntax.parse_operands(parser)
        parser.parse_keyword("format")
        parser.parse_punctuation("=")
        position = parser.pos
        if not (match := _FORMAT.fullmatch(parser.parse_identifier())):
            parser.raise_error("expected a format such as e5m10", position)
        attributes: dict[str, Attribute] = {
            "exponent_bits": NumberAttr.of(int(match[1]), I32),
            "mantissa_bits": NumberAttr.of(int(match[2]), I32),
        }
        return syntax.parse_rest(cls, parser, operands, attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands)
        printer.print_string(f", format = e{self.exponent_bits}m{self.mantissa_bits}")
        syntax.print_rest(self, printer, ["exponent_bits", "mantissa_bits"])
