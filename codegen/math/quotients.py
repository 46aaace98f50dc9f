"""This module divides many f32 by one divisor quickly on a GPU, as softmax does by its sum.

A plain division takes about fifteen instructions, most of which depend on the divisor alone. Here
they are hoisted, and the results are the same.
"""

import math

from refc.codegen.builder import KernelBuilder
from refc.dialects.core.op import Value
from refc.dialects.scalar.expression import Constant, Scalar, fma, maximum, select
from refc.dialects.upstream import arith
from refc.dialects.upstream.arith import expression_of


def is_shared(divisor: Value) -> bool:
    """Returns whether a divisor was used before, or is a constant other than a power of two."""
    if isinstance(known := expression_of(divisor), Constant):
        return abs(math.frexp(known.value)[0]) != 0.5
    users = (use.operation for use in divisor.uses if use.index == 1)
    return any(isinstance(op, arith.Arithmetic) and op.primitive == "div" for op in users)


def inverse_of(y: Scalar) -> tuple[Scalar, Scalar]:
    """Returns 1 / y, and the size of quotient above which no step of `by_inverse` underflows."""
    inverse = 1 / y
    least = maximum(abs(inverse), 1) * 2.0**-100
    return inverse, select(abs(inverse) > 2.0**-126, least, math.inf)


def by_inverse(b: KernelBuilder, x: Scalar, y: Scalar, inverse: Scalar, least: Scalar) -> Scalar:
    """Returns the rounded x / y by Markstein's method: x times the inverse, corrected once."""
    first = b.named(x * inverse, "first")
    quotient = b.variable(fma(fma(-y, first, x), inverse, first), "quotient")
    with b.when(~(abs(quotient.get()) > least)):  # After an overflow, it is NaN.
        quotient.set(first)
        with b.when(x.ne(0) | first.ne(0)):
            quotient.set(x / y)
    return quotient.get()
