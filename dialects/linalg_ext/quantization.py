"""This module defines IREE's conversions between floats and affinely quantized integers."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.ir.affine import AffineMap

from refc.dialects.core.kinds import FLAG, INT
from refc.dialects.core.op import Property
from refc.dialects.core.types import I32, I64, element_of, integer_type
from refc.dialects.linalg.loops import MAPS, Looping
from refc.dialects.scalar.expression import Scalar, apply, clamp, select
from refc.dialects.scalar.formulas.floats import is_nan
from refc.dialects.upstream.elementwise import unsigned
from refc.dialects.upstream.tensor.bodies import Iteration


class AffineQuantization(Looping):
    """Takes a tensor, a scale and perhaps a zero point, which its maps may broadcast."""

    kinds: ClassVar[tuple[str, str]]  # These are the kinds of the tensor and of the result.
    indexing_maps = Property(MAPS)
    zp_unsigned = Property(FLAG, default=False)

    @property
    def maps(self) -> Sequence[AffineMap]:
        return self.indexing_maps

    def check(self) -> None:
        kinds = "".join(element_of(x).kind for x in self.operands).replace("u", "i")
        takes, gives = self.kinds
        fits = len(self.outs) == 1 and kinds in (f"{takes}f{gives}", f"{takes}fi{gives}")
        self.require(fits, "it has a float scale, and perhaps an integer zero point")
        super().check()

    def zero_points(self, xs: Sequence[Scalar]) -> list[Scalar]:
        return [unsigned(x) if self.zp_unsigned else x for x in xs[2:-1]]


class Quantize(AffineQuantization):
    """Computes clamp(round(x / scale) + zero point) in the scale's type. NaN gives the least."""

    name = "iree_linalg_ext.quantize_affine"
    kinds = "f", "i"
    quant_min = Property(INT)
    quant_max = Property(INT)
    storage_unsigned = Property(FLAG, default=False)

    def step(self, iteration: Iteration, xs: Sequence[Scalar]) -> Sequence[Scalar]:
        x, scale, type = xs[0], xs[1], self.element_type
        level = apply("round_even", x.to(scale.type) / scale)
        for zero in self.zero_points(xs):
            level += zero.to(scale.type)
        least, greatest = float(self.quant_min), float(self.quant_max)
        level = select(is_nan(level), least, clamp(level, least, greatest))
        return [level.to(integer_type(type.bits, signed=not self.storage_unsigned)).to(type)]


class Dequantize(AffineQuantization):
    """Computes (x - zero point) * scale. The difference is exact."""

    name = "iree_linalg_ext.dequantize_affine"
    kinds = "i", "f"
    input_unsigned = Property(FLAG, default=False)

    def step(self, iteration: Iteration, xs: Sequence[Scalar]) -> Sequence[Scalar]:
        x, scale = unsigned(xs[0]) if self.input_unsigned else xs[0], xs[1]
        wide = I32 if x.type.bits < 32 else I64
        for zero in self.zero_points(xs):
            x = x.to(wide) - zero.to(wide)
        return [(x.to(scale.type) * scale).to(self.element_type)]
