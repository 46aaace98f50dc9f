"""This module has QR by Householder reflectors, which the spectral routines also build on.

Reflector k is H = I - tau v v^H, where v is 0 above row k and 1 in it. As in LAPACK, the rest of v
is kept in the part of column k that H turns to zeros.
"""

from refc.dialects.linalg.routines.basics import (
    identity,
    larger,
    magnitude,
    multiply_add,
    normalizer,
    quotient,
    scaled,
    sqrt,
    squared,
)
from refc.dialects.linalg.routines.tracer import Position, Tracer, View
from refc.dialects.scalar.expression import FALSE, Index, Scalar, constant, select
from refc.dialects.scalar.formulas.complex_arithmetic import conj
from refc.dialects.scalar.formulas.floats import with_sign_of


def geqrf(t: Tracer, a: View) -> list[View]:
    """Factors A = Q R, with R in the upper triangle and Q as a product of reflectors."""
    taus = t.array("taus", a.type, min(a.shape))
    for k in t.range(0, len(taus)):
        taus[k] = eliminate(t, a, k)
    return [a, taus]


def orgqr(t: Tracer, a: View, taus: View) -> list[View]:
    """Forms the leading columns of Q."""
    q = identity(t, "q", a.type, *a.shape)
    for k in t.backwards(0, len(taus)):
        reflect(t, a, k, taus[k], q, first_column=k)
    return [q]


def ormqr(t: Tracer, a: View, taus: View, c: View, *, left: bool, transpose: bool) -> list[View]:
    """Multiplies C by Q or Q^H. A product on the right is the adjoint of one on the left."""
    x = c if left else c.adjoint
    if bool(transpose) == bool(left):
        for k in t.range(0, len(taus)):
            reflect(t, a, k, conj(taus[k]), x)
    else:
        multiply_by_q(t, a, taus, x)
    return [c]


def multiply_by_q(t: Tracer, reflectors: View, taus: View, x: View) -> None:
    for k in t.backwards(0, len(taus)):
        reflect(t, reflectors, k, taus[k], x)


def eliminate(t: Tracer, a: View, k: Index) -> Scalar:
    """Multiplies `a` by the H^H that makes a[k, k] real and zeros what is under it. Returns tau."""
    head = a[k, k]
    largest = t.variable("largest", magnitude(head))
    has_work = t.variable("has_work", head.imag.ne(0) if a.type.is_complex else FALSE)
    for i in t.range(k + 1, len(a)):
        x = a[i, k]
        largest.set(larger(magnitude(x), largest.value))
        has_work.set(has_work.value | x.ne(0))
    scale, unscale = normalizer(largest.value)
    alpha = scaled(head, scale)
    total = t.variable("total", squared(alpha))
    for i in t.range(k + 1, len(a)):
        total.set(total.value + squared(scaled(a[i, k], scale)))
    # This sign avoids cancellation. Where there is nothing to zero, H is the identity.
    beta, works = -with_sign_of(sqrt(total.value), alpha.real), has_work.value
    gap = alpha - beta.to(a.type)
    tau = select(works, quotient(-gap, beta), 0)
    factor = select(works, quotient(constant(1, a.type), gap), 0)
    a[k, k] = select(works, (beta * unscale).to(a.type), head)
    for i in t.range(k + 1, len(a)):
        a[i, k] = scaled(a[i, k], scale) * factor
    reflect(t, a, k, conj(tau), a, first_column=k + 1)
    return tau


def reflect(
    t: Tracer, reflectors: View, k: Index, tau: Scalar, x: View, first_column: Position = 0
) -> None:
    """Multiplies the columns of `x` from `first_column` on by reflector k."""
    for j in t.range(first_column, x.shape[1]):
        dot = t.variable("dot", x[k, j])
        for i in t.range(k + 1, len(reflectors)):
            dot.set(multiply_add(conj(reflectors[i, k]), x[i, j], dot.value))
        weight = -tau * dot.value
        x[k, j] += weight
        for i in t.range(k + 1, len(reflectors)):
            x[i, j] = multiply_add(reflectors[i, k], weight, x[i, j])
