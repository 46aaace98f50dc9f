"""This module defines StableHLO's arithmetic, by the kinds of element and formulas of each op."""

import math
from typing import Self

from xdsl.dialects.builtin import FunctionType
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.quantized import baseline, expressed, stored
from refc.dialects.core.types import F32, F64, TensorType, element_of, tensor_type
from refc.dialects.scalar.expression import Scalar, apply, complex_of, select
from refc.dialects.scalar.formulas import complex_arithmetic, complex_functions, elementary
from refc.dialects.scalar.formulas.floats import at_least
from refc.dialects.stablehlo.accuracy import Approximate
from refc.dialects.stablehlo.common import same_shape, same_type
from refc.dialects.stablehlo.elementwise import Binary, Predicate, Unary, define
from refc.dialects.stablehlo.quantized_rules import axis_of


class _Sum(Binary):
    takes_per_axis = True

    def check_types(self) -> None:
        values = self.lhs, self.rhs, self.result
        elements = list(map(element_of, values))
        if all(element.kind != "q" for element in elements):
            super().check_types()
            return
        self.require(same_shape(*values), "(C1) the shapes are the same")
        self.require(all(e.kind == "q" for e in elements), "(C2) all or none are quantized")
        self.require(len(set(map(stored, elements))) == 1, "(C3) the storage types are the same")
        same = len(set(map(expressed, elements))) == 1
        self.require(same, "(C4) the expressed types are the same")
        lhs, rhs, result = map(axis_of, values)
        follows = (lhs is None and rhs is None) == (result is None)
        self.require(follows, "(C5) the result is per-axis exactly if an operand is")
        for number, axis in (("C6", lhs), ("C7", rhs)):
            self.require(axis in (None, result), f"({number}) the quantization dimension is kept")


class _ToReal(Unary):
    def check_types(self) -> None:
        self.require(same_shape(self.operand, self.result), "(C1) the shape stays the same")
        part = element_of(self.operand).part
        self.require(baseline(self.element_type) == baseline(part), f"(C2) it gives {part}")


class Complex(Binary):
    name = "stablehlo.complex"
    kinds = "f"
    on_real = complex_of

    def check_types(self) -> None:
        self.require(same_type(self.lhs, self.rhs), "(C1) the operands have the same type")
        self.require(same_shape(self.lhs, self.rhs, self.result), "(C2) the shape stays the same")
        self.check_parts()

    def check_parts(self) -> None:
        part, result = element_of(self.lhs), self.element_type
        self.require(part in (F32, F64), "it takes f32 or f64")
        self.require(result.is_complex and result.part is part, f"(C3) it gives complex<{part}>")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """Parses the op. A single type is that of the result."""
        operands = syntax.parse_operands(parser)
        attributes = parser.parse_optional_attr_dict()
        position = parser.pos
        parser.parse_punctuation(":")
        type = parser.parse_type()
        if isinstance(type, FunctionType):
            inputs, outputs = list(type.inputs), list(type.outputs)
        elif isinstance(type, TensorType):
            inputs, outputs = [tensor_type(type.shape, type.element.part, type.bounds)] * 2, [type]
        else:
            parser.raise_error("expected a tensor type or a function type", position)
        values = parser.resolve_operands(operands, inputs, position)
        return syntax.assemble(cls, values, outputs, attributes)


def _sign(x: Scalar) -> Scalar:
    if x.type.is_float and x.type.bits < 16:  # Such a type may lack 0 and -1.
        return _sign(x.to(F32)).to(x.type)
    return select(x > 0, 1, select(x < 0, -1, x))  # NaN and both zeros stay as they are.


def _power(x: Scalar, y: Scalar) -> Scalar:
    return apply("pow" if x.type.is_float else "integer_power", x, y)


@at_least(F32)
def _is_finite(x: Scalar) -> Scalar:
    return abs(x) < math.inf


define(_Sum, "add", "biufcq", "add", "add")
define(Binary, "subtract", "iufcq", "sub", "sub")
define(Binary, "multiply", "biufcq", "mul", "mul")
define(Binary, "divide", "iufcq", "div", complex_arithmetic.divide)
define(Binary, "remainder", "iufcq", "rem")  # The spec leaves the complex remainder open.
define(Binary, "maximum", "biufcq", "max", complex_arithmetic.greater)
define(Binary, "minimum", "biufcq", "min", complex_arithmetic.lesser)
define(Binary, "power", "iufcq", _power, complex_functions.power)
define(Binary, "atan2", "fcq", "atan2", complex_functions.atan2)
define(Unary, "negate", "iufcq", lambda x: -x, "neg")
define(Unary, "sign", "ifcq", _sign, complex_arithmetic.sign)
define(_ToReal, "abs", "ifcq", abs, complex_arithmetic.modulus)
define(_ToReal, "real", "fc", lambda x: x, "real")
define(_ToReal, "imag", "fc", lambda x: x.imag, "imag")

define(Binary, "and", "biu", "and")
define(Binary, "or", "biu", "or")
define(Binary, "xor", "biu", "xor")
define(Binary, "shift_left", "iu", "shift_left")
define(Binary, "shift_right_logical", "iu", "shift_right_logical")
define(Binary, "shift_right_arithmetic", "iu", "shift_right_arithmetic")
define(Unary, "not", "biu", lambda x: ~x)
define(Unary, "popcnt", "iu", "popcount")
define(Unary, "count_leading_zeros", "iu", "leading_zeros")

define(Predicate, "is_finite", "fq", _is_finite)
define(Unary, "floor", "fq", "floor")
define(Unary, "ceil", "fq", "ceil")
define(Unary, "round_nearest_even", "fq", "round_even")
define(Unary, "round_nearest_afz", "fq", "round_away")

define(Approximate, "sqrt", "fcq", "sqrt", complex_arithmetic.sqrt)
define(Approximate, "rsqrt", "fcq", "rsqrt", complex_arithmetic.rsqrt)
define(Approximate, "cbrt", "fcq", "cbrt", complex_arithmetic.cbrt)
define(Approximate, "exponential", "fcq", "exp", complex_functions.exp)
define(Approximate, "exponential_minus_one", "fcq", "expm1", complex_functions.expm1)
define(Approximate, "log", "fcq", "log", complex_functions.log)
define(Approximate, "log_plus_one", "fcq", "log1p", complex_functions.log1p)
define(Approximate, "logistic", "fcq", elementary.logistic, complex_functions.logistic)
define(Approximate, "sine", "fcq", "sin", complex_functions.sin)
define(Approximate, "cosine", "fcq", "cos", complex_functions.cos)
define(Approximate, "tan", "fcq", "tan", complex_functions.tan)
define(Approximate, "tanh", "fcq", "tanh", complex_functions.tanh)
