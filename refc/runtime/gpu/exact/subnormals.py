"""This module keeps subnormals in float arithmetic, on a device that flushes them to zero.

It computes on numbers scaled up until none is subnormal. If that overflows, the numbers are so
large that the plain instruction is right.
"""

from collections.abc import Callable

from refc.runtime.gpu.exact.soft_float import is_finite, lifted
from refc.spirv.function import Value, extended, fma, select
from refc.spirv.module import F32, F64, U32, Type


def _scale(type: Type) -> float:
    """Returns the scale. What is flushed even at this scale would round to zero."""
    return 2.0 ** (type.mantissa + 2)


def _least_normal(x: Value) -> Value:
    """Returns the least normal number, scaled. Floats near it are one scaled subnormal apart."""
    return x.like(2.0 ** (1 - x.type.bias) * _scale(x.type))


def _has_no_exponent(x: Value) -> Value:
    return x.magnitude < 1 << x.type.mantissa


def _scaled(x: Value) -> Value:
    least = _least_normal(x)
    subnormal = (x.magnitude | least.bits).bitcast(x.type) - least
    signed = (subnormal.bits | x.sign).bitcast(x.type)
    return select(_has_no_exponent(x), signed, x * _scale(x.type))


def _unscaled(scaled: Value, beyond_least: Value, plain: Value) -> Value:
    """Scales back. `beyond_least` is the magnitude plus the least normal number, rounded."""
    least, type = _least_normal(scaled), scaled.type
    subnormal = ((beyond_least.magnitude - least.bits) | scaled.sign).bitcast(type)
    normal = select(is_finite(scaled), scaled * (1 / _scale(type)), plain)
    return select(scaled.magnitude < least.bits, subnormal, normal)


def add(x: Value, y: Value) -> Value:
    total = _scaled(x) + _scaled(y)
    return _unscaled(total, abs(total) + _least_normal(x), x + y)


def _factors(x: Value, y: Value) -> tuple[Value, Value]:
    """Returns the smaller factor scaled up, and the larger, lifted if it is subnormal."""
    is_ordered = x.magnitude < y.magnitude
    return _scaled(select(is_ordered, x, y)), lifted(select(is_ordered, y, x))


def multiply(x: Value, y: Value) -> Value:
    """Multiplies. Like the next function, it needs an fma that is fused."""
    a, b = _factors(x, y)
    product = a * b
    beyond_least = fma(abs(a), abs(b), _least_normal(x))
    return _unscaled(product, beyond_least, select(is_finite(b), x * y, product))


def fused_multiply_add(x: Value, y: Value, z: Value) -> Value:
    """Computes an fma. Only a subnormal result of a normal `z` may be rounded twice."""
    (a, b), c = _factors(x, y), _scaled(z)
    total = fma(a, b, c)
    least = _least_normal(x).with_sign_of(total)
    beyond_least = select(_has_no_exponent(z), fma(a, b, c + least), total + least)
    return _unscaled(total, beyond_least, fma(lifted(x), lifted(y), lifted(z)))


def comparison(compare: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Makes a comparison for a tiny operand. LLVM would turn a test of bits into `compare`."""
    return lambda x, y: compare(_scaled(x), _scaled(y))


def widen(x: Value) -> Value:
    return select(_has_no_exponent(x), _scaled(x).to(F64) * (1 / _scale(F32)), x.to(F64))


def narrow(x: Value) -> Value:
    plain, is_subnormal = x.to(F32), x.magnitude < x.like(2.0 ** (1 - F32.bias)).bits
    steps = select(is_subnormal, abs(x), 0) * 2.0 ** (F32.bias + F32.mantissa - 1)
    subnormal = extended("rint", steps).to(U32) | plain.sign
    return select(is_subnormal, subnormal.bitcast(F32), plain)
