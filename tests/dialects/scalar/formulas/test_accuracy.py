"""Holds both targets to the bounds in spec/numerics.md."""

import re
from pathlib import Path

import mpmath
import numpy as np
import pytest

from tests.elementwise import (
    arity,
    assert_same,
    complex_array,
    corner_operands,
    run_each,
)

PAGE = (Path(__file__).parents[4] / "spec/numerics.md").read_text(encoding="utf-8")
COUNT = 25  # of each kind of argument
# These are slow to compile, and on `cpu` they run nothing that the others leave out.
REFERENCE_ONLY = {
    "float32": ["chlo.zeta", "chlo.polygamma", "chlo.lgamma", "chlo.digamma", "chlo.bessel_i1e"],
    "float64": ["chlo.polygamma"],
    "complex128": [
        *("sine", "cosine", "tan", "rsqrt", "exponential_minus_one", "log", "chlo.cosh"),
        *("chlo.acos", "chlo.asinh", "chlo.acosh", "chlo.atan"),
    ],
}


def bounds_under(heading):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `([\w.]+)` \| ([\d.]+) \| ([\d.]+) \|(.*)\|$", section, re.MULTILINE)
    assert len(rows) > 20
    return {name: ({4: float(f32), 8: float(f64)}, note) for name, f32, f64, note in rows}


def zeta(x, q):
    """mpmath's is good only beside 1, so it needs as many more bits as the result is small."""
    with mpmath.extraprec(int(x * max(mpmath.mag(q), 0))):
        return mpmath.zeta(x, q)


ORACLES = {
    "exponential": mpmath.exp,
    "exponential_minus_one": mpmath.expm1,
    "log_plus_one": lambda x: mpmath.log(mpmath.fadd(1, x, exact=True)),
    "logistic": mpmath.sigmoid,
    "divide": mpmath.fdiv,
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "cbrt": lambda x: -mpmath.cbrt(-x) if not x.imag and x.real < 0 else mpmath.cbrt(x),
    "sine": mpmath.sin,
    "cosine": mpmath.cos,
    "chlo.erfc": lambda x: mpmath.erfc(max(min(x, 40), -40)),
    "chlo.erf_inv": mpmath.erfinv,
    "chlo.bessel_i1e": lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)),
    "chlo.lgamma": mpmath.loggamma,
    "chlo.zeta": zeta,
    "chlo.polygamma": lambda n, x: mpmath.polygamma(int(n), x),
}


def true_values(name, operands):
    oracle = ORACLES.get(name) or getattr(mpmath, name.removeprefix("chlo."))
    return [oracle(*(mpmath.mpmathify(x.item()) for x in xs)) for xs in zip(*operands, strict=True)]


def error_in_ulp(result, true, scale):
    info = np.finfo(result.dtype)
    if np.isinf(result) and abs(true) > float(info.max) and (result > 0) == (true > 0):
        return 0
    exponent = max(mpmath.frexp(scale)[1] - 1 if scale else info.minexp, info.minexp)
    error = abs(result.item() - true) / mpmath.ldexp(1, exponent - info.nmant)
    return np.inf if np.isnan(result) else float(error)


def reals(random, dtype, widest):
    """Of sizes up to 2^widest and down to its reciprocal, ordinary, near 1 and near k pi/2."""
    info = np.finfo(dtype)

    def signed_powers(low, high):
        return random.choice([-1, 1], COUNT) * 2 ** random.uniform(low, high, COUNT)

    sizes = [
        signed_powers(-widest - info.nmant, widest),
        signed_powers(-8, np.log2(info.maxexp)),
        random.uniform(0, 1, COUNT),
        random.uniform(0, 12, COUNT),
        1 + signed_powers(-info.nmant, 0),
        np.round(signed_powers(0, 40)) * np.pi / 2,
    ]
    x = (np.concatenate(sizes) * random.choice([-1, 1], len(sizes) * COUNT)).astype(dtype)
    return np.where(x == 0, info.smallest_subnormal, x)


def real_operands(name, random, dtype):
    info = np.finfo(dtype)
    x, y = (random.permutation(reals(random, dtype, info.maxexp - 0.01)) for _ in range(2))
    edge = np.log(info.max) + np.array([-0.1, 0.1, 0.6, 0.8], dtype)
    match name.removeprefix("chlo."):
        case "exponential" | "exponential_minus_one" | "sinh" | "cosh":
            return [np.concatenate([x, edge, -edge])]
        case "log" | "rsqrt" | "lgamma" | "digamma":
            return [abs(x)]
        case "log_plus_one":
            return [x[x > -1]]
        case "asin" | "acos" | "atanh" | "erf_inv":
            return [x[abs(x) < 1]]
        case "acosh":
            return [x[x >= 1]]
        case "power":  # with results all over the range
            x = abs(x[abs(x) != 1])
            return [x, (random.uniform(-1, 1, len(x)) * edge[1] / np.log(x)).astype(dtype)]
        case "zeta" | "polygamma":
            orders = (
                random.uniform(1, 30, COUNT) if "zeta" in name else random.integers(0, 13, COUNT)
            )
            return [orders.astype(dtype), (2 ** random.uniform(-8, 8, COUNT)).astype(dtype)]
    return [x, y][: arity(name)]


def results_of(cases, dtype):
    """For each op, what the reference and its formula give, and `cpu` too if it runs the op."""
    skipped = REFERENCE_ONLY.get(np.dtype(dtype).name, cases)
    compiled = {name: operands for name, operands in cases.items() if name not in skipped}
    results = [run_each(cases, "reference"), run_each(cases, "formulas")]
    results.append(run_each(compiled, "cpu") if compiled else {})
    return {name: [found[name] for found in results if name in found] for name in cases}


def assert_within(bound, errors, operands, name):
    worst = np.argmax(errors)
    assert errors[worst] <= bound, (name, errors[worst], [x[worst] for x in operands])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@mpmath.workprec(100)
def test_real_functions(dtype):
    random, bounds = np.random.default_rng(0), bounds_under("Accuracy of real functions")
    cases = {name: real_operands(name, random, dtype) for name in bounds}
    results = results_of(cases, dtype)
    for name, operands in cases.items():
        true = true_values(name, operands)
        for found in results[name]:
            errors = list(map(error_in_ulp, found, true, true))
            assert_within(bounds[name][0][np.dtype(dtype).itemsize], errors, operands, name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_targets_agree_on_corners(dtype):
    info, names = np.finfo(dtype), bounds_under("Accuracy of real functions")
    cases = {name: corner_operands(name, dtype) for name in names}
    for name, (expected, *results) in results_of(cases, dtype).items():
        for result in results:
            tolerances = 16 * info.eps, 4 * info.smallest_subnormal
            np.testing.assert_allclose(result, expected, *tolerances, err_msg=name)
            zeros = (result == 0) & (expected == 0)
            assert_same(result[zeros], expected[zeros], name)


def complex_numbers(random, dtype):
    """With parts of unlike sizes, and near the unit circle."""
    parts = [random.permutation(reals(random, dtype, 70))[: 2 * COUNT] for _ in range(2)]
    z = complex_array(*parts)
    return np.concatenate([z, np.exp(1j * random.uniform(-4, 4, COUNT)).astype(z.dtype)])


@pytest.mark.parametrize("part", [np.float32, np.float64])
@mpmath.workprec(600)
def test_complex_functions(part):
    random, bounds = np.random.default_rng(0), bounds_under("Complex numbers")
    cases = {name: [complex_numbers(random, part) for _ in range(arity(name))] for name in bounds}
    results = results_of(cases, np.result_type(part, np.complex64))
    for name, operands in cases.items():
        true, (bound, of) = true_values(name, operands), bounds[name]
        for found in results[name]:
            errors = []
            for z, w in zip(found, true, strict=True):
                larger = max(abs(w.real), abs(w.imag)) if "larger" in of else None
                parts = (z.real, w.real), (z.imag, w.imag)
                errors.append(max(error_in_ulp(x, y, larger or y) for x, y in parts))
            assert_within(bound[np.dtype(part).itemsize], errors, operands, name)
