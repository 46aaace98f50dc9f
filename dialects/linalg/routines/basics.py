"""This module holds the arithmetic and the moves that several routines share."""

import math
from collections.abc import Callable

from refc.dialects.core.types import I32, ElementType
from refc.dialects.linalg.routines.tracer import Position, Tracer, View
from refc.dialects.scalar.expression import (
    Index,
    Scalar,
    apply,
    as_scalar,
    clamp,
    complex_of,
    constant,
    fma,
    select,
)
from refc.dialects.scalar.formulas.complex_arithmetic import conj, norm, times
from refc.dialects.scalar.formulas.floats import Format, power_of_two
from refc.elements import info_of


def unit_roundoff(type: ElementType) -> float:
    return float(info_of(type.part.dtype).eps) / 2


def smallest_normal(type: ElementType) -> float:
    return float(info_of(type.part.dtype).tiny)


def sqrt(x: Scalar) -> Scalar:
    return apply("sqrt", x)


def larger(x: Scalar, y: Scalar) -> Scalar:
    """Returns the larger number in one instruction, which unlike `maximum` may drop a NaN."""
    return select(x > y, x, y)


def magnitude(x: Scalar) -> Scalar:
    """Returns the absolute value, or that of the larger part of a complex number."""
    return larger(abs(x.real), abs(x.imag)) if x.type.is_complex else abs(x)


def squared(x: Scalar) -> Scalar:
    """Returns the square of the modulus."""
    return norm(x) if x.type.is_complex else x * x


def scaled(x: Scalar, factor: Scalar) -> Scalar:
    return times(x, factor) if x.type.is_complex else x * factor


def multiply_add(x: Scalar, y: Scalar, z: Scalar) -> Scalar:
    if not x.type.is_complex:
        return fma(x, y, z)
    real = fma(x.real, y.real, fma(-x.imag, y.imag, z.real))
    return complex_of(real, fma(x.real, y.imag, fma(x.imag, y.real, z.imag)))


def normalizer(size: Scalar) -> tuple[Scalar, Scalar]:
    """Returns a power of two that brings `size` near 1, and its reciprocal. Both are normal."""
    format = Format.of(size)
    exponent = (size.bitcast(format.integer) >> format.mantissa) - format.bias
    exponent = clamp(exponent, 1 - format.bias, format.bias - 1)
    return power_of_two(-exponent, size), power_of_two(exponent, size)


def hypot(x: Scalar, y: Scalar) -> Scalar:
    scale, unscale = normalizer(larger(abs(x), abs(y)))
    return sqrt(norm(complex_of(x * scale, y * scale))) * unscale


def quotient(x: Scalar, y: Scalar) -> Scalar:
    """Divides, with no overflow or underflow that the result does not have."""
    if not y.type.is_complex:
        return complex_of(x.real / y, x.imag / y) if x.type.is_complex else x / y
    scale, _ = normalizer(magnitude(y))
    y = times(y, scale)
    return quotient(times(x, scale) * conj(y), norm(y))


def normalize(t: Tracer, a: View) -> Scalar:
    """Scales a matrix so that its largest element is near 1, and returns the factor to undo that.

    If an element is not finite, the factor and all elements become NaN.
    """
    largest = t.variable("largest", constant(0, a.type.part))
    for index in t.indices(a):
        x = a[index]
        is_finite = (abs(x.real) < math.inf) & (abs(x.imag) < math.inf)
        largest.set(larger(select(is_finite, magnitude(x), math.inf), largest.value))
    size = largest.value
    scale, unscale = (select(size < math.inf, x, math.nan) for x in normalizer(size))
    for index in t.indices(a):
        a[index] = scaled(a[index], scale)
    return unscale


def identity(t: Tracer, name: str, type: ElementType, rows: int, columns: int) -> View:
    x = t.array(name, type, rows, columns)
    for i, j in t.indices(x):
        x[i, j] = i.eq(j).to(type.part)
    return x


def swap_rows(t: Tracer, x: View, i: Position, k: Position) -> None:
    """Swaps two rows of a matrix, or two elements of a vector."""
    if len(x.shape) == 1:
        x[i], x[k] = x[k], x[i]
        return
    for j in t.range(0, x.shape[1]):
        x[i, j], x[k, j] = x[k, j], x[i, j]


def bring_largest_to(t: Tracer, k: Index, key: Callable[[Index], Scalar], *arrays: View) -> Scalar:
    """Swaps row k of each array with the first row from k on whose key is largest.

    It returns the number of that row.
    """
    rows = len(arrays[0])
    largest, found = t.variable("largest", key(k)), t.variable("found", as_scalar(k).to(I32))
    for i in t.range(k + 1, rows):
        size = key(i)
        found.set(select(size > largest.value, i.to(I32), found.value))
        largest.set(larger(size, largest.value))
    row = found.value
    for i in t.range(k + 1, rows):
        with t.when(row.eq(i.to(I32))):
            for x in arrays:
                swap_rows(t, x, i, k)
    return row
