"""This module defines the conversions that are more than one primitive."""

from typing import ClassVar

from refc.dialects.core.op import define_op
from refc.dialects.core.types import F32, F64
from refc.dialects.scalar.expression import Scalar, apply
from refc.dialects.upstream.elementwise import SimpleOp, unsigned


class IndexCastUnsigned(SimpleOp):
    name = "arith.index_castui"
    kinds = ("biu", "iu")

    def formula(self, *xs: Scalar) -> Scalar:
        return unsigned(xs[0]).to(self.element_type)


class Bitcast(SimpleOp):
    name = "tensor.bitcast"
    kinds = ("iuf", "iuf")

    def formula(self, *xs: Scalar) -> Scalar:
        self.require(xs[0].type.bits == self.element_type.bits, "it keeps the number of bits")
        return xs[0].bitcast(self.element_type)


class _Scaling(SimpleOp):
    """Converts a float, and multiplies or divides it by a power of two."""

    kinds = "fff"
    primitive: ClassVar[str]

    def formula(self, *xs: Scalar) -> Scalar:
        x, scale = xs
        self.require(str(scale.type) == "f8E8M0FNU", "its scale is f8E8M0FNU")
        wide = F64 if F64 in (self.element_type, x.type) else F32
        return apply(self.primitive, x.to(wide), scale.to(wide)).to(self.element_type)


define_op("arith.scaling_extf", _Scaling, primitive="mul")
define_op("arith.scaling_truncf", _Scaling, primitive="div")
