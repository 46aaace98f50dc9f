"""This module defines CHLO's constants and functions, with the formulas of each."""

import math

from xdsl.printer import Printer

from refc.dialects import stablehlo
from refc.dialects.core import syntax
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.kinds import attribute_kind
from refc.dialects.core.op import Property
from refc.dialects.core.types import F32
from refc.dialects.scalar.expression import Scalar, constant
from refc.dialects.scalar.formulas import (
    bits,
    complex_arithmetic,
    complex_functions,
    elementary,
    gamma,
    special,
)
from refc.dialects.scalar.formulas.floats import at_least, is_infinite
from refc.dialects.stablehlo.common import same_shape
from refc.dialects.stablehlo.elementwise import Binary, Elementwise, Predicate, Unary, define


class Constant(stablehlo.Constant):
    name = "chlo.constant"


class ConstantLike(Unary):
    name = "chlo.constant_like"
    value = Property(attribute_kind(NumberAttr))

    def check_types(self) -> None:
        self.require(same_shape(self.operand, self.result), "the shape stays the same")
        self.require(self.value.element is self.element_type, "it gives the value's type")

    def formula(self, *xs: Scalar) -> Scalar:
        return constant(self.value.value, self.element_type)


class _Function(Elementwise):
    """Prints its types as CHLO does, which is `A, B -> C`."""

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands)
        syntax.print_attributes(self, printer)
        printer.print_string(f" : {syntax.spell_types(self.operand_types)} -> {self.result.type}")


class _Unary(_Function, Unary): ...


class _Binary(_Function, Binary): ...


class _Predicate(_Function, Predicate): ...


define(_Unary, "chlo.acos", "fc", elementary.acos, complex_functions.acos)
define(_Unary, "chlo.acosh", "fc", elementary.acosh, complex_functions.acosh)
define(_Unary, "chlo.asin", "fc", elementary.asin, complex_functions.asin)
define(_Unary, "chlo.asinh", "fc", elementary.asinh, complex_functions.asinh)
define(_Unary, "chlo.atan", "fc", elementary.atan, complex_functions.atan)
define(_Unary, "chlo.atanh", "fc", elementary.atanh, complex_functions.atanh)
define(_Unary, "chlo.cosh", "fc", elementary.cosh, complex_functions.cosh)
define(_Unary, "chlo.sinh", "fc", elementary.sinh, complex_functions.sinh)
define(_Unary, "chlo.tan", "fc", "tan", complex_functions.tan)
define(_Unary, "chlo.conj", "fc", lambda x: x, complex_arithmetic.conj)
define(_Unary, "chlo.square", "iufc", lambda x: x * x, complex_arithmetic.square)
define(_Unary, "chlo._asin_acos_kernel", "c", *[complex_functions.asin_acos_kernel] * 2)

define(_Unary, "chlo.erf", "f", "erf")
define(_Unary, "chlo.erfc", "f", "erfc")
define(_Unary, "chlo.erf_inv", "f", special.erf_inv)
define(_Unary, "chlo.bessel_i1e", "fc", special.bessel_i1e)  # CHLO gives it no complex meaning.
define(_Unary, "chlo.lgamma", "f", gamma.lgamma)
define(_Unary, "chlo.digamma", "f", gamma.digamma)
define(_Binary, "chlo.polygamma", "f", gamma.polygamma)
define(_Binary, "chlo.zeta", "f", gamma.zeta)

define(_Binary, "chlo.next_after", "f", bits.next_after)
define(_Binary, "chlo.mulhi", "iu", bits.high_product)
define(_Predicate, "chlo.is_inf", "f", at_least(F32)(is_infinite))
define(_Predicate, "chlo.is_pos_inf", "f", at_least(F32)(lambda x: x.eq(math.inf)))
define(_Predicate, "chlo.is_neg_inf", "f", at_least(F32)(lambda x: x.eq(-math.inf)))
