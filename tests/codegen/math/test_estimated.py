"""The formulas on estimates keep their bounds, however the estimates err within theirs."""

import itertools

import numpy as np
import pytest
import scipy.special

from refc.codegen.math.estimated import FORMULAS, recognised
from refc.dialects.core.types import ELEMENTS, F32
from refc.dialects.kernel.workgroup import ESTIMATES
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import Accumulator
from refc.dialects.scalar.formulas.elementary import logistic
from refc.elements import info_of, rounded
from tests.codegen.math.test_narrow import assert_same_floats, every_value
from tests.dialects.scalar.formulas.test_accuracy import bounds_under

HALVES = ["f16", "bf16"]
TRUE = {
    "exp": np.exp,
    "tanh": np.tanh,
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "logistic": scipy.special.expit,
}
OPS = {
    "exp": "exponential",
    "tanh": "tanh",
    "erf": "chlo.erf",
    "erfc": "chlo.erfc",
    "logistic": "logistic",
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def flushed(x):
    return np.where(abs(x) < np.finfo(np.float32).tiny, np.copysign(0, x), x)


def farthest_estimate(function, x, side):
    """The f32 that lies farthest to one side of the true value, within the bound."""
    x = flushed(x).astype(np.float64)
    true = np.exp2(x) if function == "exp2" else 1 / x
    step = np.ldexp(1.0, np.frexp(true)[1] - 24)
    off = side * np.floor(side * true / step + ESTIMATES[function]) * step
    is_exact = (abs(true) < 1e-50) | ~np.isfinite(true) | (abs(np.frexp(true)[0]) == 0.5)
    return flushed(np.where(is_exact, true, off).astype(np.float32))


def worst_cases(type, name, *arrays):
    """The formula's results, with each kind of estimate as far off as it may be, to each side."""
    known = {Accumulator(type, (), n): array for n, array in enumerate(arrays)}
    if name == "logistic":
        formula = recognised(logistic(*known))
    else:
        formula = FORMULAS[type][name](*(x.to(F32) for x in known)).to(type)
    for sides in itertools.product((-1, 1), repeat=len(ESTIMATES)):
        side = dict(zip(ESTIMATES, sides, strict=True))

        def estimate(node, arguments, side=side):
            return farthest_estimate(node.function, *arguments, side[node.function])

        yield evaluate([formula], known, estimate)[0]


def assert_within(bound, name, x, result):
    info, true = info_of(x.dtype), TRUE[name](x.astype(np.float64))
    nearest, found = rounded(true, x.dtype), result.astype(np.float64)
    is_special = ~np.isfinite(x) | (x == 0) | ~np.isfinite(nearest)
    assert_same_floats(result[is_special], nearest[is_special])
    exponent = np.maximum(np.frexp(abs(true) + 1e-300)[1] - 1, info.minexp)
    errors = np.where(is_special, 0, abs(found - true) / np.ldexp(1.0, exponent - info.nmant))
    assert errors.max() <= bound, (name, errors.max(), x[errors.argmax()])


def f32_arguments(count):
    random = np.random.default_rng(0)
    anything = random.integers(0, 2**32, count, np.uint32).view(np.float32)
    spread = [random.uniform(-size, size, count) for size in (1.25, 4, 11, 106)]
    return np.concatenate([anything, *spread, [0, -0.0, np.inf, -np.inf]], dtype=np.float32)


def f32_bound(name):
    return bounds_under("Accuracy of real functions")[OPS[name]][0][4]


def pairs_of(dtype, count):
    """Operands of every kind, and those whose quotient is nearest to a tie, subnormal or not."""
    random, values, info = np.random.default_rng(0), every_value(dtype), info_of(dtype)
    x, y = random.choice(values, (2, count))
    tie = (2 * random.integers(0, 2 ** random.integers(0, info.nmant + 2, count)) + 1) / 2
    tie *= np.ldexp(1.0, random.choice([0, info.minexp], count) - info.nmant)
    short = (y.view(np.uint16) & 0xFFFF << random.integers(0, info.nmant, count)).astype(np.uint16)
    short = short.view(dtype)
    corners = np.array(
        [0, info.smallest_subnormal, info.tiny, 1, 3, info.max, np.inf, np.nan], dtype
    )
    first, second = (grid.ravel() for grid in np.meshgrid(*[[*corners, *-corners]] * 2))
    dividends = [x, rounded(tie * short.astype(np.float64), dtype), first]
    return np.concatenate(dividends), np.concatenate([y, short, second])


@pytest.mark.parametrize("name", TRUE)
@pytest.mark.parametrize("half", HALVES)
def test_every_argument_of_16_bits(half, name):
    x = every_value(ELEMENTS[half].dtype)
    for result in worst_cases(ELEMENTS[half], name, x):
        assert_within(0.51, name, x, result)


@pytest.mark.parametrize("name", TRUE)
def test_f32(name):
    x = f32_arguments(20_000)
    for result in worst_cases(F32, name, x):
        assert_within(f32_bound(name), name, x, result)


@pytest.mark.parametrize("half", HALVES)
def test_division_of_16_bits_is_correctly_rounded(half):
    type = ELEMENTS[half]
    x, y = pairs_of(type.dtype, 200_000)
    expected = rounded(x.astype(np.float64) / y.astype(np.float64), type.dtype)
    for result in worst_cases(type, "div", x, y):
        assert_same_floats(result, expected)
