"""Ops that change the type of each element."""

from refc.dialects.core.types import element_of
from refc.dialects.scalar.expression import Scalar
from refc.dialects.stablehlo.common import same_shape
from refc.dialects.stablehlo.elementwise import Unary


class Convert(Unary):
    name = "stablehlo.convert"

    def check(self) -> None:
        self.require(same_shape(self.operand, self.result), "(C1) the shape stays the same")

    def formula(self, *xs: Scalar) -> Scalar:
        return xs[0].to(self.element_type)


class BitcastConvert(Unary):
    name = "stablehlo.bitcast_convert"

    def check_types(self) -> None:
        if element_of(self.operand).bits != self.element_type.bits:
            raise self.error("between types of different widths is not supported")
        self.require(same_shape(self.operand, self.result), "(C1) the shape stays the same")

    def formula(self, *xs: Scalar) -> Scalar:
        return xs[0].bitcast(self.element_type)
