"""The element type in which an op of many steps computes."""

from refc.dialects.core.types import F32, ElementType, integer_type


def working_type(element: ElementType) -> ElementType:
    """Widens narrow floats to f32, so that they are rounded once, and sub-byte integers to i8."""
    if element.is_integer and element.bits < 8:
        return integer_type(8)
    return sum_type(element)


def sum_type(element: ElementType) -> ElementType:
    """Returns the type that holds a running total of such elements."""
    return F32 if element.is_float and element.bits < 32 else element
