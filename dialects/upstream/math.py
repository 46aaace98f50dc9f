"""This module defines the `math` ops that are more than one primitive. `arith.py` has the rest."""

from functools import partial, reduce
from math import log

from refc.dialects.core.types import F32, F64
from refc.dialects.scalar.expression import Scalar, apply, select
from refc.dialects.scalar.formulas import elementary
from refc.dialects.scalar.formulas.floats import at_least, is_infinite, is_nan
from refc.dialects.upstream.elementwise import define
from refc.elements import info_of

_LARGEST_MULTIPLIED_POWER = 4  # Up to this exponent, a power is a few multiplications.


def _power(x: Scalar, n: Scalar) -> Scalar:
    if n.known is not None and 0 < n.known <= _LARGEST_MULTIPLIED_POWER:
        return reduce(partial(apply, "mul"), [x] * n.known)
    # A float may not hold the exponent's last bit, which decides the sign.
    wide = x.to(F64 if x.type is F64 else F32)
    size = apply("pow", abs(wide), n.to(wide.type))
    return select((n & 1).eq(1), apply("copysign", size, wide), size).to(x.type)


def _is_normal(x: Scalar) -> Scalar:
    return (abs(x) >= float(info_of(x.type.dtype).smallest_normal)) & ~is_infinite(x)


define("math.fpowi", "f iu f", _power)
define("math.isnan", "f b", is_nan)
define("math.isinf", "f b", is_infinite)
define("math.isfinite", "f b", lambda x: ~(is_nan(x) | is_infinite(x)))
define("math.isnormal", "f b", _is_normal)
define("math.cttz", "iu iu", lambda x: apply("popcount", ~x & (x - 1)))
define("math.trunc", "f f", lambda x: select(x < 0, apply("ceil", x), apply("floor", x)))
define("math.exp2", "f f", lambda x: apply("pow", 2, x))
define("math.log2", "f f", at_least(F32)(lambda x: apply("log", x) / log(2)))
define("math.log10", "f f", at_least(F32)(lambda x: apply("log", x) / log(10)))
for _name in ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh"):
    define(f"math.{_name}", "f f", getattr(elementary, _name))
