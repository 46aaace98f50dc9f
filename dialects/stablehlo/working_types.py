"""Element types, for ops that are algorithms."""

from refc.dialects.core.op import Value
from refc.dialects.core.quantized import baseline
from refc.dialects.core.types import F32, ElementType, element_of, integer_type


def working_type(element: ElementType) -> ElementType:
    """Floats narrower than f32 are computed in f32, and rounded once. Small integers widen too."""
    if element.is_integer and element.bits < 8:
        return integer_type(8)
    return F32 if element.is_float and element.bits < 32 else element


def same_baseline(*values: Value) -> bool:
    """Whether the element types are equal but for a scale and a zero point."""
    return len({baseline(element_of(value)) for value in values}) == 1
