"""Functions at zeros, infinities, poles and the ends of the range, against NumPy and SciPy."""

import ml_dtypes
import mpmath
import numpy as np
import pytest
from scipy import special

from refc.dialects.core.types import ELEMENTS
from refc.dialects.stablehlo.functions import meaning_of
from refc.elements import DTYPES, NAMES, bits_of, kind_of
from tests.elementwise import (
    assert_same,
    complex_array,
    corner_operands,
    corners,
    full_name,
    pairs,
    run_each,
)

INF, NAN = np.inf, np.nan
BOTH = {
    "exponential": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "sine": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    **{f"chlo.{name}": getattr(np, name) for name in ("sinh", "cosh")},
    **{f"chlo.a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    **{f"chlo.a{name}h": getattr(np, f"arc{name}h") for name in ("sin", "cos", "tan")},
}
REAL = BOTH | {
    "exponential_minus_one": np.expm1,
    "log_plus_one": np.log1p,
    "cbrt": np.cbrt,
    "power": np.power,
    "atan2": np.arctan2,
    "logistic": special.expit,
    "chlo.erf": special.erf,
    "chlo.erfc": special.erfc,
    "chlo.erf_inv": lambda x: np.copysign(special.erfinv(x), x),  # SciPy loses the sign of -0
    "chlo.bessel_i1e": lambda x: np.copysign(special.i1e(x), x),
}


def on_reference(name, *operands):
    """What the formula gives, if the reference agrees. test_accuracy.py shows that `cpu` does."""
    cases = {name: list(map(np.asarray, operands))}
    result, own = (run_each(cases, target)[name] for target in ("formulas", "reference"))
    if result.dtype.kind == "c" and name == "power":  # Its bound is on the larger part.
        np.testing.assert_allclose(own, result, rtol=64 * np.finfo(result.dtype).eps)
    elif result.dtype.kind in "fc" and has_own_meaning(name, result.dtype):
        assert_near(own, result, ulps=64)
    else:
        assert_same(own, result)
    return result


def has_own_meaning(name, dtype):
    return bool(meaning_of(full_name(name), ELEMENTS[NAMES[dtype]]))


def assert_near(result, expected, ulps=8):
    info = np.finfo(result.dtype)
    for part in (np.real, np.imag):
        tolerances = {"rtol": ulps * info.eps, "atol": ulps * info.smallest_subnormal}
        np.testing.assert_allclose(part(result), part(expected), **tolerances)


@pytest.mark.parametrize("name", REAL)
@np.errstate(all="ignore")
def test_real_corners(name):
    for dtype in (np.float32, np.float64):
        operands = corner_operands(name, dtype)
        expected = REAL[name](*(x.astype(np.float64) for x in operands)).astype(dtype)
        result = on_reference(name, *operands)
        assert_near(result, expected)
        zeros = (expected == 0) & (operands[0] == 0)
        assert_same(result[zeros], expected[zeros])


@pytest.mark.parametrize("name", BOTH)
@np.errstate(all="ignore")
def test_complex_corners_and_branch_cuts(name):
    values = corners(np.float64)
    has_limits = name.startswith(("chlo.a", "log", "sqrt"))
    z = complex_array(*pairs(values[~np.isnan(values) if has_limits else np.isfinite(values)]))
    assert_near(on_reference(name, z), BOTH[name](z))


def test_complex_arithmetic_overflows_only_if_its_result_does():
    big, least = 2.0**1023, 2.0**-1074
    cases = [
        (complex(big, big), complex(big, -big), 1j),
        (complex(3 * least, least), complex(least, least), 2 - 1j),
        (complex(big, big), 1 + 1j, big),
        (1, complex(big, big), complex(0.5 / big, -0.5 / big)),
        (1 - 2j, 0, complex(INF, -INF)),
        (1 + 1j, complex(INF, 1), 0),
        (complex(INF, 1), 1 + 1j, complex(INF, -INF)),
        (0, 0, complex(NAN, NAN)),
    ]
    top, bottom, quotient = np.array(cases).T
    assert_near(on_reference("divide", top, bottom), quotient, ulps=0)
    assert_near(on_reference("chlo.square", [complex(big, big)]), [complex(0, INF)])
    assert_near(on_reference("sign", [complex(big, big), 0]), [(1 + 1j) / 2**0.5, 0])
    height = float(mpmath.exp(1440) * least)
    assert_near(on_reference("exponential", [1440 + least * 1j]), [complex(INF, height)])


def test_complex_power_atan2_and_logistic():
    z, w = np.random.default_rng(0).standard_normal((2, 50, 2)).view(complex)[..., 0]
    angles = -1j * np.log((w + 1j * z) / np.sqrt(z * z + w * w))
    np.testing.assert_allclose(on_reference("atan2", z * 1e300, w * 1e300), angles, rtol=1e-13)
    np.testing.assert_allclose(on_reference("power", z, w), z**w, rtol=1e-14)
    np.testing.assert_allclose(on_reference("logistic", z), 1 / (1 + np.exp(-z)), rtol=1e-14)
    assert on_reference("power", [0j, 0j, 1], [0, 2 + 1j, INF]).tolist() == [1, 0, 1]
    assert on_reference("logistic", [-900 + 1j, 900 + 1j]).tolist() == [0, 1]


def test_gamma_functions_at_poles():
    x = [0.0, -0.0, -3, INF, -INF, NAN, 1, 2]
    assert_same(on_reference("chlo.lgamma", x), np.array([INF] * 5 + [NAN, 0, 0]))
    assert_same(on_reference("chlo.digamma", x[:6]), np.array([NAN] * 3 + [INF, NAN, NAN]))
    cases = [
        *[(1, 2, INF), (0.5, 2, NAN), (2.5, -0.5, NAN), (2, -3, INF), (3, -3, NAN), (2, INF, 0)],
        *[(INF, 2, 0), (INF, 1, 1), (INF, 0.5, INF), (NAN, 1, NAN), (2, NAN, NAN), (1e30, 1, 1)],
    ]
    x, q, expected = np.array(cases).T
    assert_same(on_reference("chlo.zeta", x, q), expected)
    assert np.isnan(on_reference("chlo.polygamma", [-1, 0.5, NAN], [1.0, 1, 1])).all()


def zeta_below_zero(x, q):
    q = mpmath.mpf(q)
    return sum((q + k) ** -int(x) for k in range(130)) + mpmath.zeta(x, q + 130)


@mpmath.workprec(100)
def test_gamma_functions_below_zero_and_of_high_order():
    x = -(2 ** np.random.default_rng(0).uniform(-20, 7, 30))
    expected = {
        "chlo.lgamma": ([x], lambda x: mpmath.loggamma(x).real),
        "chlo.digamma": ([x], mpmath.digamma),
        "chlo.zeta": ([np.arange(30.0) % 5 + 2, x], zeta_below_zero),
        "chlo.polygamma": ([[13.0, 40, 200], [2.5, 900, 70]], mpmath.polygamma),
    }
    for name, (operands, oracle) in expected.items():
        true = [float(oracle(*xs)) for xs in zip(*operands, strict=True)]
        slack = 0 if name == "chlo.polygamma" else 1e-14
        np.testing.assert_allclose(on_reference(name, *operands), true, rtol=1e-12, atol=slack)


@pytest.mark.parametrize("name", [name for name, t in DTYPES.items() if kind_of(t) == "f"])
@np.errstate(all="ignore")
def test_next_after(name):
    dtype = DTYPES[name]
    if bits_of(dtype) >= 16:
        x, y = pairs(corners(dtype))
        assert_same(on_reference("chlo.next_after", x, y), np.where(x == y, y, np.nextafter(x, y)))
        return
    every = np.arange(2 ** bits_of(dtype), dtype=np.uint8).view(dtype).astype(np.float32)
    ladder = np.unique(every[np.isfinite(every)]).astype(dtype)
    for x, towards, expected in ((ladder[:-1], -1, ladder[1:]), (ladder[1:], 0, ladder[:-1])):
        result = on_reference("chlo.next_after", x, np.full_like(x, ladder[towards]))
        assert result.tolist() == expected.tolist()


@pytest.mark.parametrize("name", [name for name, t in DTYPES.items() if kind_of(t) in "iu"])
def test_high_product(name):
    info = ml_dtypes.iinfo(DTYPES[name])
    spread = [info.min + (info.max - info.min) * n // 7 for n in range(1, 7)]
    x, y = pairs(np.concatenate([corners(DTYPES[name]), np.array(spread, DTYPES[name])]))
    expected = [(int(a) * int(b)) >> info.bits for a, b in zip(x, y, strict=True)]
    assert on_reference("chlo.mulhi", x, y).tolist() == expected
