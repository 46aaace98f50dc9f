"""This module shortens IEEE's minimum and maximum, for processors that lack them.

The instructions of x86-64 ignore a NaN in one operand, and the sign of zero. LLVM mends that with a
chain of tests and blends, which sets the pace of a recurrence such as dynamic programming. But the
instruction can run in both orders at once, and the `or` of its two results is IEEE's minimum.
A ReLU needs only one comparison, since a NaN fails it and both zeros pass.
"""

from collections.abc import Sequence

from refc.codegen.builder import Expansion, KernelBuilder
from refc.dialects import kernel
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32, F64, I32, I64, ElementType, element_of, lanes_of
from refc.dialects.scalar.expression import Constant, Scalar, constant, select
from refc.dialects.upstream.arith import expression_of


def with_short_extrema(expand: Expansion) -> Expansion:
    """Returns an expansion that leaves all other primitives to `expand`."""

    def expand_extrema(
        b: KernelBuilder, primitive: str, args: Sequence[Value], type: ElementType
    ) -> Scalar | None:
        if primitive == "max" and type in (F32, F64) and any(map(_is_zero, args)):
            x = expression_of(args[0] if _is_zero(args[1]) else args[1])
            return select(x <= 0, 0, x)
        if primitive in ("min", "max") and type in (F32, F64) and lanes_of(args[0]) == 1:
            x, y = map(expression_of, args)
            # Beside a constant, LLVM needs no tests.
            if not (isinstance(x, Constant) or isinstance(y, Constant)):
                return _minimum(x, y) if primitive == "min" else -_minimum(-x, -y)
        return expand(b, primitive, args, type)

    return expand_extrema


def _is_zero(value: Value) -> bool:
    scalar = op.value if isinstance(op := value.owner, kernel.Splat) else value
    return expression_of(scalar) is constant(0, element_of(scalar))


def _minimum(x: Scalar, y: Scalar) -> Scalar:
    """The two orders differ only for a NaN, whose bits survive, and for zeros, where -0 wins."""
    bits = I32 if x.type is F32 else I64
    return (select(x < y, x, y).bitcast(bits) | select(y < x, y, x).bitcast(bits)).bitcast(x.type)
