"""This module gives the identity elements from which each part of a split reduction starts."""

import math

from refc.dialects.core.types import ElementType
from refc.dialects.scalar.expression import Scalar, constant


def identity(primitive: str, type: ElementType) -> Scalar:
    least, greatest = (-math.inf, math.inf) if type.is_float else type.limits
    neutral = {"add": -0.0, "mul": 1, "max": least, "min": greatest, "and": -1, "or": 0, "xor": 0}
    return constant(neutral[primitive], type)
