"""This module defines `#stablehlo.dot_algorithm`, the types in which a product is computed."""

from dataclasses import dataclass

from xdsl.parser import AttrParser

from refc.dialects.core.kinds import STRING, Kind
from refc.dialects.core.op import Op
from refc.dialects.core.types import ELEMENTS, F32, I32, ElementType
from refc.dialects.scalar.expression import Scalar, select
from refc.dialects.stablehlo.attributes import record

# This gives, for operands of each type, the types of sums and the numbers of products allowed.
_KNOWN = {
    "f16": [("f16", 1), ("f32", 1)],
    "bf16": [("bf16", 1), ("f32", 1), ("f32", 3), ("f32", 6), ("f32", 9)],
    "tf32": [("f32", 1), ("f32", 3)],
    "f32": [("f32", 1)],
    "f64": [("f64", 1)],
}
_TF32_DROPPED_BITS = 13


@dataclass(frozen=True)
class DotAlgorithm:
    lhs_precision_type: str
    rhs_precision_type: str
    accumulation_type: str
    lhs_component_count: int
    rhs_component_count: int
    num_primitive_operations: int
    allow_imprecise_accumulation: bool

    def check(self, op: Op) -> None:
        op.require(self.lhs_component_count > 0, "(C22) lhs_component_count is positive")
        op.require(self.rhs_component_count > 0, "(C23) rhs_component_count is positive")
        op.require(self.num_primitive_operations > 0, "(C24) num_primitive_operations is positive")
        op.require(self._is_known(), "the algorithm is one that some hardware has")

    def _is_known(self) -> bool:
        lhs, rhs = self.lhs_precision_type, self.rhs_precision_type
        summed = self.accumulation_type, self.num_primitive_operations
        if (self.lhs_component_count, self.rhs_component_count) != (1, 1):
            return False
        if all(name.startswith("f8") and name != "f8E8M0FNU" for name in (lhs, rhs)):
            return summed == ("f32", 1)
        is_listed = lhs == rhs and summed in _KNOWN.get(lhs, ())
        return is_listed and not self.allow_imprecise_accumulation

    @property
    def sum_type(self) -> ElementType:
        return ELEMENTS[self.accumulation_type]

    def rounded(self, x: Scalar, side: int) -> Scalar:
        """Rounds an element of lhs (0) or rhs (1).

        Several products together stand for one in f32.
        """
        name = (self.lhs_precision_type, self.rhs_precision_type)[side]
        if self.num_primitive_operations > 1:
            return x.to(F32)
        return to_tf32(x.to(F32)) if name == "tf32" else x.to(ELEMENTS[name])


def to_tf32(x: Scalar) -> Scalar:
    """Rounds to nearest, ties to even."""
    bits, unit = x.bitcast(I32), 1 << _TF32_DROPPED_BITS
    nearest = (bits + (unit // 2 - 1) + ((bits >> _TF32_DROPPED_BITS) & 1)) & -unit
    return select(x.eq(x), nearest.bitcast(F32), x)


def _read_float_type(parser: AttrParser) -> str:
    floats = [name for name, element in ELEMENTS.items() if element.is_float]
    return parser.parse_keyword_in([*floats, "tf32"])


_FLOAT_TYPE = Kind[str]("a float type", STRING.decode, STRING.encode, _read_float_type, str)
ALGORITHM: Kind[DotAlgorithm] = record(
    "dot_algorithm",
    DotAlgorithm,
    lhs_precision_type=_FLOAT_TYPE,
    rhs_precision_type=_FLOAT_TYPE,
    accumulation_type=_FLOAT_TYPE,
)
