"""Ops that compute each element from the elements at the same index.

Each states its meaning once, as a `formula` over scalar primitives. The interpreter evaluates
that formula on NumPy arrays, and the lowering puts it in a loop body.
"""

from typing import Any, ClassVar, Self

import numpy as np
from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import DENSE
from refc.dialects.core.op import Op, Operand, Property
from refc.dialects.core.types import BOOL, F32, element_of, integer_type
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import Scalar, apply, captured, clamp, select
from refc.dialects.stablehlo.attributes import DIRECTION, ORDERING
from refc.dialects.stablehlo.common import rank_of, same_element, same_shape, same_type

__all__ = ["Constant", "Elementwise"]

_KINDS = {"b": "booleans", "i": "signed integers", "u": "unsigned integers", "f": "floats"}


class Constant(Op):
    name = "stablehlo.constant"
    is_elementwise = True
    value = Property(DENSE)

    def check(self) -> None:
        self.require(self.value.type == self.type, "(C1) the value has the result's type")

    def evaluate(self, env: Interpreter) -> Any:
        return self.value.array

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        position, value = parser.pos, DENSE.decode(parser.parse_attribute())
        if value is None:
            parser.raise_error("expected dense<...>", position)
        return syntax.assemble(cls, [], [value.type], attributes | {"value": value})

    def print(self, printer: Printer) -> None:
        syntax.print_attributes(self, printer, ["value"])
        printer.print_string(f" {self.value}")


class Elementwise(Op):
    is_elementwise = True
    kinds: ClassVar[str] = "biuf"  # of its last operand

    def formula(self, *xs: Scalar) -> Scalar:
        raise NotImplementedError

    def check(self) -> None:
        allowed = ", ".join(_KINDS[kind] for kind in self.kinds)
        self.require(element_of(self.operands[-1]).kind in self.kinds, f"it takes {allowed}")
        self.check_types()

    def check_types(self) -> None:
        self.require(same_type(*self.operands, self.result), "(C1) all its types are the same")

    def evaluate(self, env: Interpreter) -> Any:
        env.require_equal(self, *(env[x].shape for x in self.operands if rank_of(x)))
        inputs = {captured(operand): env[operand] for operand in self.operands}
        [result] = evaluate([self.formula(*map(captured, self.operands))], inputs)
        return np.broadcast_to(result, np.broadcast_shapes(*(x.shape for x in inputs.values())))


class Unary(Elementwise):
    operand = Operand()


class Binary(Elementwise):
    lhs = Operand()
    rhs = Operand()


def _define(base: type[Elementwise], name: str, kinds: str, formula: Any) -> None:
    """`formula` is a function of the operands' elements, or the name of a primitive."""

    def method(self: Op, *xs: Scalar) -> Scalar:
        return apply(formula, *xs) if isinstance(formula, str) else formula(*xs)

    full_name = name if "." in name else f"stablehlo.{name}"
    _DEFINED.append(type(name, (base,), {"name": full_name, "kinds": kinds, "formula": method}))


def _sign(x: Scalar) -> Scalar:
    return select(x > 0, 1, select(x < 0, -1, x))  # NaN and both zeros stay as they are


def _logistic(x: Scalar) -> Scalar:
    wide = x.to(F32) if x.type.bits < 32 else x
    decay = apply("exp", -abs(wide))  # cannot overflow
    return (select(wide < 0, decay, 1) / (1 + decay)).to(x.type)


def _power(x: Scalar, y: Scalar) -> Scalar:
    return apply("pow" if x.type.is_float else "integer_power", x, y)


_DEFINED: list[type] = []  # keeps the classes alive for the registry to find
_define(Binary, "add", "biuf", "add")
_define(Binary, "subtract", "iuf", "sub")
_define(Binary, "multiply", "biuf", "mul")
_define(Binary, "divide", "iuf", "div")
_define(Binary, "remainder", "iuf", "rem")
_define(Binary, "maximum", "biuf", "max")
_define(Binary, "minimum", "biuf", "min")
_define(Binary, "power", "iuf", _power)
_define(Binary, "atan2", "f", "atan2")
_define(Binary, "and", "biu", "and")
_define(Binary, "or", "biu", "or")
_define(Binary, "xor", "biu", "xor")
_define(Binary, "shift_left", "iu", "shift_left")
_define(Binary, "shift_right_logical", "iu", "shift_right_logical")
_define(Binary, "shift_right_arithmetic", "iu", "shift_right_arithmetic")
_define(Unary, "abs", "if", abs)
_define(Unary, "negate", "iuf", lambda x: -x)
_define(Unary, "sign", "if", _sign)
_define(Unary, "not", "biu", lambda x: ~x)
_define(Unary, "popcnt", "iu", "popcount")
_define(Unary, "count_leading_zeros", "iu", "leading_zeros")
_define(Unary, "floor", "f", "floor")
_define(Unary, "ceil", "f", "ceil")
_define(Unary, "round_nearest_even", "f", "round_even")
_define(Unary, "round_nearest_afz", "f", "round_away")
_define(Unary, "sqrt", "f", "sqrt")
_define(Unary, "rsqrt", "f", "rsqrt")
_define(Unary, "cbrt", "f", "cbrt")
_define(Unary, "exponential", "f", "exp")
_define(Unary, "exponential_minus_one", "f", "expm1")
_define(Unary, "log", "f", "log")
_define(Unary, "log_plus_one", "f", "log1p")
_define(Unary, "logistic", "f", _logistic)
_define(Unary, "sine", "f", "sin")
_define(Unary, "cosine", "f", "cos")
_define(Unary, "tan", "f", "tan")
_define(Unary, "tanh", "f", "tanh")
_define(Unary, "chlo.erf", "f", "erf")
_define(Unary, "chlo.erfc", "f", "erfc")
_define(Unary, "chlo.square", "iuf", lambda x: x * x)


class IsFinite(Unary):
    name = "stablehlo.is_finite"
    kinds = "f"

    def check_types(self) -> None:
        self.require(same_shape(self.operand, self.result), "(C1) the shape stays the same")
        self.require(self.element_type is BOOL, "it gives booleans")

    def formula(self, *xs: Scalar) -> Scalar:
        return abs(xs[0]) < np.inf


class Compare(Binary):
    name = "stablehlo.compare"
    comparison_direction = Property(DIRECTION)
    compare_type = Property(ORDERING, default="NOTYPE")

    def check_types(self) -> None:
        self.require(same_element(self.lhs, self.rhs), "(C1) the element types are the same")
        self.require(same_shape(self.lhs, self.rhs, self.result), "(C2) the shapes are the same")
        suitable = {"i": ["SIGNED"], "f": ["FLOAT", "TOTALORDER"]}
        orderings = ["NOTYPE", *suitable.get(element_of(self.lhs).kind, ["UNSIGNED"])]
        self.require(self.compare_type in orderings, "(C3) compare_type suits the operands")
        self.require(self.element_type is BOOL, "it gives booleans")

    def formula(self, *xs: Scalar) -> Scalar:
        if self.compare_type == "TOTALORDER":
            xs = tuple(map(_total_order_key, xs))
        return apply(self.comparison_direction.lower(), *xs)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        assert DIRECTION.read and ORDERING.read
        attributes: dict[str, Attribute] = {}
        attributes["comparison_direction"] = DIRECTION.encode(DIRECTION.read(parser))
        parser.parse_punctuation(",")
        operands = [parser.parse_unresolved_operand()]
        parser.parse_punctuation(",")
        operands.append(parser.parse_unresolved_operand())
        if parser.parse_optional_punctuation(","):
            attributes["compare_type"] = ORDERING.encode(ORDERING.read(parser))
        return syntax.parse_rest(cls, parser, operands, attributes)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.comparison_direction},")
        syntax.print_operands(printer, self.operands)
        if "compare_type" in self.properties:
            printer.print_string(f", {self.compare_type}")
        syntax.print_rest(self, printer, ["comparison_direction", "compare_type"], short=False)


def _total_order_key(x: Scalar) -> Scalar:
    """An integer that sorts as IEEE's totalOrder does: negative floats count downwards."""
    bits = x.bitcast(integer_type(x.type.bits))
    return bits ^ ((bits >> (x.type.bits - 1)) & bits.type.limits[1])


class Select(Elementwise):
    name = "stablehlo.select"
    pred = Operand()
    on_true = Operand()
    on_false = Operand()

    def check_types(self) -> None:
        self.require(element_of(self.pred) is BOOL, "pred holds booleans")
        fits = rank_of(self.pred) == 0 or same_shape(self.pred, self.on_true)
        self.require(fits, "(C1) pred is a scalar or has the shape of on_true")
        same = same_type(self.on_true, self.on_false, self.result)
        self.require(same, "(C2) on_true, on_false and the result have the same type")

    def formula(self, *xs: Scalar) -> Scalar:
        return select(*xs)


class Clamp(Elementwise):
    name = "stablehlo.clamp"
    min = Operand()
    operand = Operand()
    max = Operand()

    def check_types(self) -> None:
        for number, bound in (("C1", self.min), ("C2", self.max)):
            fits = rank_of(bound) == 0 or same_shape(bound, self.operand)
            self.require(fits, f"({number}) a bound is a scalar or has the operand's shape")
        self.require(same_element(*self.operands), "(C3) the element types are the same")
        self.require(same_type(self.operand, self.result), "(C4) it gives the operand's type")

    def formula(self, *xs: Scalar) -> Scalar:
        least, x, greatest = xs
        return clamp(x, least, greatest)
