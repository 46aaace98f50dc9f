"""This module defines the `complex` ops that are more than a primitive. `arith.py` has the rest."""

from typing import Self

from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.kinds import attribute_kind, list_kind
from refc.dialects.core.op import Property
from refc.dialects.scalar.expression import Constant, Scalar, apply, complex_of
from refc.dialects.scalar.formulas import complex_arithmetic, complex_functions
from refc.dialects.upstream.elementwise import ScalarOp, SimpleOp, define


class ComplexConstant(ScalarOp):
    name = "complex.constant"
    value = Property(list_kind(attribute_kind(NumberAttr)))

    def check(self) -> None:
        fits = self.element_type.is_complex and self.result.type is self.element_type
        parts = [part.element for part in self.value]
        self.require(
            fits and not self.operands and parts == [self.element_type.part] * 2,
            "it has the two parts",
        )

    def formula(self, *xs: Scalar) -> Scalar:
        return complex_of(*(Constant(part.element, (), part.data[0]) for part in self.value))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return syntax.parse_rest(cls, parser, [], {"value": parser.parse_attribute()})


class _Function(SimpleOp):
    """Converts its operands to the complex type of its result first."""

    def formula(self, *xs: Scalar) -> Scalar:
        return super().formula(*(x.to(self.element_type) for x in xs))


define("complex.add", "c c c", Scalar.__add__, _Function)
define("complex.sub", "c c c", Scalar.__sub__, _Function)
define("complex.mul", "c c c", Scalar.__mul__, _Function)
define("complex.div", "c c c", complex_arithmetic.divide, _Function)
define("complex.neg", "c c", Scalar.__neg__, _Function)
define("complex.pow", "c c c", complex_functions.power, _Function)
define("complex.powi", "c i c", complex_functions.power, _Function)
define("complex.atan2", "c c c", complex_functions.atan2, _Function)
for _name in ("conj", "sign", "sqrt", "rsqrt"):
    define(f"complex.{_name}", "c c", getattr(complex_arithmetic, _name), _Function)
for _name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "tanh"):
    define(f"complex.{_name}", "c c", getattr(complex_functions, _name), _Function)

define("complex.abs", "c f", complex_arithmetic.modulus)
define("complex.angle", "c f", lambda z: apply("atan2", z.imag, z.real))
define("complex.eq", "c c b", Scalar.eq)
define("complex.neq", "c c b", lambda z, w: ~z.eq(w))
