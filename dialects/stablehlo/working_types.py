"""Element types, for ops that are algorithms on floats."""

from refc.dialects.core.op import Value
from refc.dialects.core.quantized import baseline
from refc.dialects.core.types import F32, ElementType, element_of
from refc.dialects.stablehlo.quantized_rules import axis_of


def working_type(element: ElementType) -> ElementType:
    """Floats narrower than f32 are computed in f32, and rounded once."""
    return F32 if element.is_float and element.bits < 32 else element


def is_per_tensor(*values: Value) -> bool:
    """Whether none is quantized per axis."""
    return all(axis_of(value) is None for value in values)


def same_baseline(*values: Value) -> bool:
    """Whether the element types are equal but for a scale and a zero point."""
    return is_per_tensor(*values) and len({baseline(element_of(value)) for value in values}) == 1
