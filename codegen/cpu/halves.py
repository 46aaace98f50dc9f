"""This module leaves conversions between f16 and f32 to the processor's own instructions."""

from collections.abc import Sequence

from refc.codegen import math as library
from refc.codegen.builder import KernelBuilder
from refc.codegen.math.narrow import to_odd_f32
from refc.dialects.core.op import Value
from refc.dialects.core.types import ELEMENTS, F32, ElementType, element_of
from refc.dialects.scalar.expression import Scalar, captured


def expand(
    b: KernelBuilder, primitive: str, args: Sequence[Value], type: ElementType
) -> Scalar | None:
    """Converts f16 by way of f32, and leaves the rest to the math library's `expand`."""
    types = element_of(args[0]), type
    if primitive != "convert" or ELEMENTS["f16"] not in types:
        return library.expand(b, primitive, args, type)
    return None if F32 in types else to_odd_f32(captured(args[0])).to(type)
