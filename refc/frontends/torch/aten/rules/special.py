"""Lowers the functions of `torch.special` that PyTorch does not decompose."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from refc.dialects.core.types import integer_type
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.torch.aten.registry import Call, pointwise, rule


def _is_pole(x: Array) -> Array:
    return (x <= 0) & x.eq(xp.floor(x))


@pointwise("digamma", "prims.digamma")
def digamma(x: Array) -> Array:
    return xp.where(x.eq(0), -1 / x, xp.elementwise("chlo.digamma", x))


@pointwise("special_zeta", "prims.zeta")
def zeta(x: Array, q: Array) -> Array:
    return xp.where((x >= 1) & _is_pole(q), math.inf, xp.elementwise("chlo.zeta", x, q))


@rule("polygamma")
def polygamma(call: Call, n: int, x: Array) -> Array:
    x = x.to(call.working)
    if n == 0:
        return digamma(x)
    return zeta(xp.asarray(n + 1, x.dtype), x) * (math.gamma(n + 1) * (1 if n % 2 else -1))


def _series(x: Array, ratios: Sequence[float]) -> Array:
    """Sums 1 + r[0] x + r[0] r[1] x^2 + ..., a form in which no coefficient can overflow."""
    total = xp.full(x.shape, 1, x.dtype)
    for ratio in reversed(ratios):
        total = 1 + total * x * ratio
    return total


def _hankel_ratios(order: int, count: int) -> list[float]:
    """Returns the ratios of Hankel's series in 1 / x, which Bessel functions follow far from 0."""
    return [(4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, count)]


def _scaled_bessel_i(order: int, x: Array) -> Array:
    """Computes I(x) / exp(|x|), by its power series near zero and by Hankel's beyond."""
    edge, terms = (20, 38) if x.dtype.bits == 64 else (9, 18)
    near = _series(x * x / 4, [1 / (k * (k + order)) for k in range(1, terms)]) * xp.exp(-abs(x))
    hankel = _series(-1 / abs(x), _hankel_ratios(order, terms))
    far = hankel * xp.rsqrt(abs(x)) / math.sqrt(math.tau)
    if order == 1:
        near, far = near * x / 2, xp.copysign(far, x)
    return xp.where(abs(x) < edge, near, far)


def _bessel_i(order: int, x: Array) -> Array:
    return _scaled_bessel_i(order, x) * xp.exp(abs(x))


pointwise("special_i0e", "prims.bessel_i0e")(partial(_scaled_bessel_i, 0))
pointwise("special_i1e", "prims.bessel_i1e")(partial(_scaled_bessel_i, 1))
pointwise("i0", "special_modified_bessel_i0", "prims.bessel_i0")(partial(_bessel_i, 0))
pointwise("special_i1", "special_modified_bessel_i1", "prims.bessel_i1")(partial(_bessel_i, 1))


@pointwise("special_spherical_bessel_j0", "prims.spherical_bessel_j0")
def spherical_bessel_j0(x: Array) -> Array:
    return xp.where(x.eq(0), 1, xp.where(xp.isinf(x), 0, xp.sin(x) / x))


@pointwise("special_erfcx", "prims.erfcx")
def erfcx(x: Array) -> Array:
    """Computes exp(x^2) erfc(x), by its asymptotic series where that formula would overflow."""
    edge, terms = (7, 24) if x.dtype.bits == 64 else (4, 12)
    far = _series(1 / (x * x), [0.5 - k for k in range(1, terms)]) / (x * math.sqrt(math.pi))
    return xp.where(x < edge, xp.exp(x * x) * xp.erfc(x), far)


@pointwise("special_ndtri", "prims.ndtri")
def ndtri(p: Array) -> Array:
    """Solves the tails by Newton's method on logarithms, as 2p - 1 loses a small p's digits."""
    tail = xp.minimum(p, 1 - p)
    x = xp.sqrt(-xp.log(tail))  # The root of erfc(x) = 2 * tail is a little less than this.
    for _ in range(5):
        scaled = erfcx(x)
        x += (xp.log(scaled / 2) - x * x - xp.log(tail)) * scaled * (math.sqrt(math.pi) / 2)
    outer = xp.copysign(xp.where(tail.eq(0), math.inf, x), p - 0.5)
    return xp.where(tail > 0.1, xp.elementwise("chlo.erf_inv", 2 * p - 1), outer) * math.sqrt(2)


@rule("frexp.Tensor", "prims.frexp")
def frexp(x: Array) -> tuple[Array, Array]:
    """A subnormal number is scaled up first, so that its bits hold its exponent."""
    x, limits = x.widened(), np.finfo(xp.working_type(x.dtype).dtype)
    is_tiny, bias = abs(x) < float(limits.tiny), limits.maxexp - 2
    bits = xp.bitcast(xp.where(is_tiny, x * 2.0**64, x), integer_type(x.dtype.bits))
    field = (2**limits.nexp - 1) << limits.nmant
    exponent = (bits & field) / 2**limits.nmant - bias
    fraction = xp.bitcast(bits & ~field | bias << limits.nmant, x.dtype)
    has_both = x.ne(0) & (abs(x) < math.inf)
    exponent = xp.where(is_tiny, exponent - 64, exponent)
    return xp.where(has_both, fraction, x), xp.where(has_both, exponent, 0)


# Orthogonal polynomials

# A step takes x, n, and the polynomials of the degrees n and n - 1.
Step = Callable[[Array, Array, Array, Array], Array]


def _polynomial(first: Callable[[Array], Array], step: Step, x: Array, degree: Array) -> Array:
    """Runs the recurrence up from the degrees 0 and 1. A polynomial of negative degree is 0."""
    x, degree = xp.broadcast_all(x, xp.trunc(degree))

    def advance(round: Array, before: Array, last: Array) -> list[Array]:
        n = (round + 1).to(x.dtype)
        return [last, xp.where(n < degree, step(x, n, last, before), last)]

    rounds = xp.as_size(xp.amax(xp.where(abs(degree) < 2.0**31, degree, 0))) - 1
    last = xp.repeat(rounds, advance, [xp.full(x.shape, 1, x.dtype), first(x)])[1]
    return xp.where(degree > 0, last, degree.eq(0).to(x.dtype))


def _chebyshev(x: Array, _: Array, last: Array, before: Array) -> Array:
    return 2 * x * last - before


def _laguerre(x: Array, n: Array, last: Array, before: Array) -> Array:
    return ((2 * n + 1 - x) * last - n * before) / (n + 1)


def _legendre(x: Array, n: Array, last: Array, before: Array) -> Array:
    return ((2 * n + 1) * x * last - n * before) / (n + 1)


_POLYNOMIALS: dict[str, tuple[Callable[[Array], Array], Step]] = {
    "chebyshev_polynomial_t": (lambda x: x, _chebyshev),
    "chebyshev_polynomial_u": (lambda x: 2 * x, _chebyshev),
    "chebyshev_polynomial_v": (lambda x: 2 * x - 1, _chebyshev),
    "chebyshev_polynomial_w": (lambda x: 2 * x + 1, _chebyshev),
    "hermite_polynomial_h": (lambda x: 2 * x, lambda x, n, p, q: 2 * x * p - 2 * n * q),
    "hermite_polynomial_he": (lambda x: x, lambda x, n, p, q: x * p - n * q),
    "laguerre_polynomial_l": (lambda x: 1 - x, _laguerre),
    "legendre_polynomial_p": (lambda x: x, _legendre),
}
for _name, _recurrence in _POLYNOMIALS.items():
    _of = partial(_polynomial, *_recurrence)
    pointwise(f"special_{_name}")(_of)
    pointwise(f"special_shifted_{_name}")(lambda x, degree, of=_of: of(2 * x - 1, degree))
