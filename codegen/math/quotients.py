"""f32 division by what divides many numbers, as a softmax's sum does, for a GPU.

A plain division takes about fifteen instructions, most of which depend on the divisor alone. This
one gives the same results.
"""

import math

from refc.codegen.builder import KernelBuilder
from refc.dialects.core.op import Value
from refc.dialects.scalar.expression import Constant, Scalar, fma, maximum, select
from refc.dialects.upstream import arith
from refc.dialects.upstream.expressions import expression_of


def is_shared(divisor: Value) -> bool:
    """Whether it has divided before, or is a constant. A power of two is cheap as it is."""
    if isinstance(known := expression_of(divisor), Constant):
        return abs(math.frexp(known.value)[0]) != 0.5
    users = (use.operation for use in divisor.uses if use.index == 1)
    return any(isinstance(op, arith.Arithmetic) and op.primitive == "div" for op in users)


def inverse_of(y: Scalar) -> tuple[Scalar, Scalar]:
    """1 / y, and the size of quotient above which no step of `by_inverse` underflows."""
    inverse = 1 / y
    least = maximum(abs(inverse), 1) * 2.0**-100
    return inverse, select(abs(inverse) > 2.0**-126, least, math.inf)


def by_inverse(b: KernelBuilder, x: Scalar, y: Scalar, inverse: Scalar, least: Scalar) -> Scalar:
    """By Markstein's method: x times the rounded 1 / y, corrected once, is the rounded x / y."""
    first = b.named(x * inverse, "first")
    quotient = b.variable(fma(fma(-y, first, x), inverse, first), "quotient")
    with b.when(~(abs(quotient.get()) > least)):  # After an overflow, it is NaN.
        quotient.set(first)
        with b.when(x.ne(0) | first.ne(0)):
            quotient.set(x / y)
    return quotient.get()
