"""This script prints `dialects/scalar/formulas/coefficients.toml`. It needs only mpmath.

    python scripts/fit_polynomials.py > dialects/scalar/formulas/coefficients.toml

Each polynomial interpolates its function at Chebyshev nodes, which comes close to the minimax
polynomial. To add one, write the function here and add a line to `FITS`.
"""

import struct
import textwrap
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import mpmath
from mpmath import erf, erfc, exp, log, mpf, sqrt

DIGITS = 60
PI_DIGITS = 400  # Reducing the largest f64 modulo pi / 2 takes 360.
SAMPLES_PER_COEFFICIENT = 6  # The error is measured at this many points for each.


def scaled_erfc(x: mpf) -> mpf:
    return exp(x * x) * erfc(x)


def erfc_rest(t: mpf) -> mpf:
    """(1 + 2x) exp(x^2) erfc(x) - 1, where t = (x - 2) / (x + 2)"""
    x = 2 * (1 + t) / (1 - t)
    return (1 + 2 * x) * scaled_erfc(x) - 1


def atan_rest(t: mpf) -> mpf:
    """(atan(x) - x) / x^3, where t = x^2"""
    x = sqrt(t)
    return (mpmath.atan(x) - x) / x**3


def erf_inv_central(t: mpf) -> mpf:
    """erf_inv(x) / x, where t = -log(1 - x^2)"""
    x = sqrt(1 - exp(-t))
    return mpmath.erfinv(x) / x


def erf_inv_tail(t: mpf) -> mpf:
    """erf_inv(x) / x, where t = sqrt(-log(1 - x^2))"""
    return erf_inv_central(t * t)


def i1e(t: mpf) -> mpf:
    """exp(-t) I1(t)"""
    return exp(-t) * mpmath.besseli(1, t)


def i1e_near(t: mpf) -> mpf:
    """exp(-t) I1(t) (1 + t) / t"""
    return i1e(t) * (1 + t) / t


def i1e_far(t: mpf) -> mpf:
    """exp(-x) I1(x) sqrt(x), where t = 1 / x"""
    return i1e(1 / t) / sqrt(t)


def lgamma_without_zeros(t: mpf) -> mpf:
    """lgamma(x) / ((x - 1) (x - 2)), where t = (x - 3) / (x + 3)"""
    x = 3 * (1 + t) / (1 - t)
    return mpmath.loggamma(x) / ((x - 1) * (x - 2))


@cache
def digamma_root() -> mpf:
    return mpmath.findroot(mpmath.digamma, 1.46)


def digamma_without_zero(t: mpf) -> mpf:
    """x digamma(x) / (x - digamma_root), where t = (x - 3) / (x + 3)"""
    x = 3 * (1 + t) / (1 - t)
    return x * mpmath.digamma(x) / (x - digamma_root())


def exp_rest(t: mpf) -> mpf:
    """(exp(t) - 1 - t) / t^2"""
    return (exp(t) - 1 - t) / t**2 if t else mpf(0.5)


def exp2_rest(t: mpf) -> mpf:
    """(2^t - 1) / t"""
    return (2**t - 1) / t if t else log(2)


def tanh_rest(t: mpf) -> mpf:
    """(tanh(x) - x) / x^3, where t = x^2"""
    x = sqrt(t)
    return (mpmath.tanh(x) - x) / x**3


def erf_rest(t: mpf) -> mpf:
    """erf(x) / x - 1, where t = x^2"""
    return erf(sqrt(t)) / sqrt(t) - 1


def log2_erfc_from_1(t: mpf) -> mpf:
    """(log2(erfc(1 + t)) - log2_erfc_1) / t"""
    return log(erfc(1 + t) / erfc(1), 2) / t


def log2_erfc_from_0(t: mpf) -> mpf:
    """log2(erfc(t)) / t"""
    return log(erfc(t), 2) / t


def log2_erfc_rest(t: mpf) -> mpf:
    """log2(exp(x^2) erfc(x) / t) / 2, where t = 1 / (1 + x / 2)"""
    return log(scaled_erfc(2 / t - 2) / t, 2) / 2


class Fit(NamedTuple):
    """A polynomial in `t - centre`. Its name ends with the type that it is evaluated in."""

    name: str
    function: Callable[[mpf], mpf]
    low: float
    high: float
    degree: int
    centre: float = 0  # It has few bits, so that subtracting it is mostly exact.


FITS = (
    Fit("atan.f32", atan_rest, 0, 0.25, 5),
    Fit("atan.f64", atan_rest, 0, 0.25, 12),
    Fit("erfc.f32", erfc_rest, -1, 9 / 13, 10),
    Fit("erfc.f64", erfc_rest, -1, 26 / 30, 25),
    Fit("erf_inv_central.f32", erf_inv_central, 0, 4, 9),
    Fit("erf_inv_central.f64", erf_inv_central, 0, 4, 20),
    Fit("erf_inv_tail.f32", erf_inv_tail, 2, 4, 11, centre=3),
    Fit("erf_inv_tail.f64", erf_inv_tail, 2, 4, 25, centre=3),
    Fit("erf_inv_far_tail.f64", erf_inv_tail, 4, 6.01, 18, centre=5),
    Fit("i1e_near.f64", i1e_near, 0, 3, 24, centre=1.5),
    Fit("i1e_middle.f64", i1e, 3, 10, 23, centre=6.5),
    Fit("i1e_far.f64", i1e_far, 0, 0.1, 21),
    Fit("lgamma.f64", lgamma_without_zeros, -0.5, 0.46, 26),
    Fit("digamma.f64", digamma_without_zero, -0.5, 0.46, 26),
    Fit("exp2.f32", exp2_rest, -0.5, 0.5, 5),
    Fit("exp.f32", exp_rest, -0.3466, 0.3466, 4),
    Fit("erf_near.f32", erf_rest, 0, 1, 6),
    Fit("erf_far.f32", log2_erfc_from_1, 0, 2.2, 6),
    Fit("erf_plus_one.f32", log2_erfc_from_0, 0, 2.2, 7),
    # The rest serve GPUs that estimate 2^x and 1/x. The last two give results of 16 bits.
    Fit("tanh.f32", tanh_rest, 0, 0.4, 4),
    Fit("short_erf.f32", log2_erfc_from_0, 0, 2.4, 5),
    Fit("short_erfc.f32", log2_erfc_rest, 0.17, 1, 7),
)


def chebyshev_nodes(fit: Fit, count: int) -> list[mpf]:
    shares = ((1 - mpmath.cospi((n + mpf(0.5)) / count)) / 2 for n in range(count))
    return [fit.low + share * (fit.high - fit.low) for share in shares]


def interpolate(fit: Fit) -> list[mpf]:
    """Returns the coefficients from the constant term up. The nodes are rounded to six decimals."""
    nodes = [mpf(f"{float(t):.6f}") for t in chebyshev_nodes(fit, fit.degree + 1)]
    powers = [[(t - fit.centre) ** n for n in range(fit.degree + 1)] for t in nodes]
    return list(mpmath.lu_solve(mpmath.matrix(powers), list(map(fit.function, nodes))))


def to_f32(value: float) -> float:
    return struct.unpack("f", struct.pack("f", value))[0]


def table(fit: Fit) -> str:
    """Returns a polynomial as TOML. Its error is that of the coefficients as they are printed."""
    values = list(map(float, interpolate(fit)))
    if fit.name.endswith("f32"):
        values = list(map(to_f32, values))
        texts = [f"{value:.9g}" for value in values]  # Nine digits identify an f32.
    else:
        texts = list(map(repr, values))
    samples = chebyshev_nodes(fit, SAMPLES_PER_COEFFICIENT * len(values))
    error = max(
        abs(mpmath.polyval(values[::-1], t - fit.centre) - fit.function(t)) for t in samples
    )
    numbers = textwrap.fill(", ".join(texts), 100, initial_indent="  ", subsequent_indent="  ")
    return f"""\
[{fit.name}]
function = "{fit.function.__doc__}"
interval = [{fit.low:.4g}, {fit.high:.4g}]
centre = {fit.centre}
degree = {fit.degree}
error = {float(error):.1e}
coefficients = [
{numbers}
]
"""


def sections() -> Iterator[str]:
    yield HEADER
    with mpmath.workdps(PI_DIGITS + 10):
        pi = "\\\n".join(textwrap.wrap(mpmath.nstr(mpmath.pi, PI_DIGITS), 90))
    yield (
        f'[constants]\npi = """\\\n{pi}"""\n'
        f'ln2 = "{mpmath.nstr(log(2), 50)}"\n'
        f'digamma_root = "{mpmath.nstr(digamma_root(), 50)}"\n'
        f'log2_erfc_1 = "{mpmath.nstr(log(erfc(1), 2), 50)}"\n'
    )
    numbers = (f'{n} = "{Fraction(*mpmath.bernfrac(n))}"\n' for n in range(2, 24, 2))
    yield f"# These are the Bernoulli numbers, by their order.\n[bernoulli]\n{''.join(numbers)}"
    yield from map(table, FITS)


HEADER = """\
# These are the numbers in refc's math functions. scripts/fit_polynomials.py writes this file.
#
# Each polynomial approximates its `function` of t on its `interval`. Its coefficients run from the
# constant term up, in powers of t - centre. Its `error` is the largest absolute one that was found,
# with these coefficients and exact arithmetic. Taylor series, whose coefficients are simple
# fractions, are written where they are used.
"""


def source() -> str:
    with mpmath.workdps(DIGITS):
        return "\n".join(sections())


if __name__ == "__main__":
    print(source(), end="")
