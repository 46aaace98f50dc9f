"""Computes in f64 the real functions that NumPy lacks, independently of refc's own formulas."""

import math
from statistics import NormalDist

_TERMS = 400  # A series sums this many terms, and the Euler-Maclaurin formula gives the rest.


def round_away(x: float) -> float:
    fraction, whole = math.modf(x)
    return whole + math.copysign(abs(fraction) >= 0.5, x)


def erf_inv(x: float) -> float:
    if not abs(x) < 1:
        return math.copysign(math.inf, x) if abs(x) == 1 else math.nan
    if abs(x) < 1e-3:
        return math.sqrt(math.pi) / 2 * x * (1 + math.pi / 12 * x * x)
    return math.copysign(NormalDist().inv_cdf((1 - abs(x)) / 2) / math.sqrt(2), x)


def bessel_i1e(x: float) -> float:
    terms = ((x / 2) ** (2 * k + 1) / math.factorial(k) ** 2 / (k + 1) for k in range(60))
    return math.fsum(terms) * math.exp(-abs(x))


def digamma(x: float) -> float:
    far = x + _TERMS
    rest = math.log(far) - 1 / (2 * far) - 1 / (12 * far**2)
    return rest - math.fsum(1 / (x + k) for k in range(_TERMS))


def zeta(x: float, q: float) -> float:
    far = q + _TERMS
    rest = math.pow(far, -x) * (far / (x - 1) + 1 / 2 + x / (12 * far))
    return rest + math.fsum((q + k) ** -x for k in range(_TERMS))


def polygamma(n: float, x: float) -> float:
    return math.pow(-1, n + 1) * math.gamma(n + 1) * zeta(n + 1, x) if n else digamma(x)
