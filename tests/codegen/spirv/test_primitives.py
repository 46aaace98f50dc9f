"""Each primitive gives the bits that its meaning gives, at its corners and at random."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

from refc.dialects.core.types import ELEMENTS
from refc.dialects.scalar.expression import apply, constant, select
from refc.dialects.scalar.primitives import PRIMITIVES, compute, result_of
from refc.runtime.gpu.exact.legalize import fit
from refc.spirv.module import F32, F64, Module
from refc.spirv.primitives import FOR_VULKAN
from tests.codegen.spirv.kernels import TARGETS, assert_valid, mapped, opened

INTEGERS = [f"{sign}i{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
FLOATS = ["f32", "f64"]
TYPES = ["i1", *INTEGERS, *FLOATS]


def corners(type):
    if type.kind == "b":
        return np.array([False, True])
    if type.is_integer:
        near = [0, 2, 7, type.bits, 2**24 + 2, 2**32, 2**53 + 2, *type.limits]
        # Rounding these to f64 first would give a tie in f32.
        near += [2**60 + 2**36, 2**63 + 2**39]
        numbers = {sign * n + step for n in near for step in (-1, 0, 1) for sign in (1, -1)}
        return np.array([n % 2**64 for n in sorted(numbers)], np.uint64).astype(type.dtype)
    info = np.finfo(type.dtype)
    tiny, least = info.smallest_subnormal, info.smallest_normal
    sizes = [0, tiny, 3 * tiny, least - tiny, least, 1.5 * least, np.sqrt(least), 0.3, 0.5, 1]
    sizes += [1 + info.eps, 1.5, 2.5, 2.0**info.nmant - 0.5, info.max / 3, info.max, np.inf, np.nan]
    return np.array([sign * size for size in sizes for sign in (1, -1)], type.dtype)


def at_random(type, random, count):
    """Any bits, and floats of few digits near 1 and near 0, whose results tie and cancel."""
    if type.kind == "b":
        return random.integers(0, 2, 3 * count).astype(bool)
    anything = random.integers(0, 256, 3 * count * type.bytes, np.uint8).view(type.dtype)
    if type.is_float:
        info = np.finfo(type.dtype)
        digits = random.integers(1, info.nmant + 2, 2 * count)
        fractions = random.integers(-(2**digits), 2**digits) / 2.0**digits
        powers = random.integers(-info.nmant, info.nmant, 2 * count)
        anything[count:] = np.ldexp(fractions, powers + random.choice([0, info.minexp], 2 * count))
    return anything


def operands(type, count=20_000):
    random, few = np.random.default_rng(0), corners(type)
    every = np.array(list(itertools.product(range(len(few)), repeat=2 + type.is_float))).T
    x, y, z = (
        np.concatenate([few[at], at_random(type, random, count)]) for at in every[[0, 1, -1]]
    )
    if type.is_float:
        with np.errstate(all="ignore"):
            z[-count::2] = -(x * y)[-count::2]  # the fma gives what the product lost
    return x, y, z


def hard_quotients(type):
    """Dividends and divisors whose quotients are as near to a tie as any can be."""
    random, digits, pairs = np.random.default_rng(0), np.finfo(type.dtype).nmant + 1, []
    for y in map(int, random.integers(2 ** (digits - 2), 2 ** (digits - 1), 5000) * 2 + 1):
        for off in (1, -1):  # the product of y and an odd number of one more digit ends in this
            tie = off * pow(y, -1, 2 ** (digits + 1)) % 2 ** (digits + 1)
            pairs.append(((tie * y - off) >> (digits + 1), y))
    return np.array(pairs, type.dtype).T


def assert_same(result, expected, what, arguments, is_excused=False):
    bits = f"u{result.itemsize}"
    is_right = (result.view(bits) == expected.view(bits)) | is_excused
    if result.dtype.kind == "f":
        is_right |= np.isnan(result) & np.isnan(expected)
    at = np.flatnonzero(~is_right)[:4]
    assert not at.size, f"{what}{[x[at] for x in arguments]} is {result[at]}, not {expected[at]}"


def excused_fma(result, expected, x, y, z):
    """Fractions decide where the f64 meaning is inexact. One kind of result may round twice."""
    info = np.finfo(x.dtype)
    is_excused = np.zeros(len(x), bool)
    for at in np.flatnonzero((result != expected) & np.isfinite(result) & np.isfinite(expected)):
        a, b, c = (Fraction(float(operand[at])) for operand in (x, y, z))
        wanted = float(a * b + c) if info.bits == 64 else expected[at]
        rounds_twice = abs(wanted) <= info.smallest_normal <= abs(z[at])
        is_excused[at] = abs(result[at] - wanted) <= info.smallest_subnormal * rounds_twice
    return is_excused


def assert_primitives_are_exact(target, type):
    xs = operands(type)
    names = [name for name in FOR_VULKAN if type.kind in PRIMITIVES[name].ops and name != "select"]
    formulas = [
        (lambda *xs, name=name: apply(name, *xs[: PRIMITIVES[name].arity]), result_of(name, type))
        for name in names
    ]
    results = mapped(target, formulas, *xs)
    for name, (_, gives), result in zip(names, formulas, results, strict=True):
        arguments, is_excused = xs[: PRIMITIVES[name].arity], False
        expected = compute(name, arguments, gives)
        if name == "fma":
            is_excused = excused_fma(result, expected, *xs)
        assert_same(result, expected, name, arguments, is_excused)


def assert_choices_keep_subnormals(target, type):
    """These are the forms of which a driver makes a `min` or a `max`."""
    x, y, _ = operands(type, 100)
    formulas = [
        lambda x, y, where=select: where(x < 1, x, 1),
        lambda x, y, where=select: where(x < -1, -1, x),
        lambda x, y, where=select: where(x > y, x, y),
        lambda x, y, where=select: where(x > 0, x, 0),
    ]
    results = mapped(target, [(formula, type) for formula in formulas], x, y)
    for number, (formula, result) in enumerate(zip(formulas, results, strict=True)):
        assert_same(result, formula(x, y, np.where), f"case {number}", [x, y])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", FLOATS)
def test_choices_keep_subnormals(name, target):
    assert_choices_keep_subnormals(target, ELEMENTS[name])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", TYPES)
def test_arithmetic(name, target):
    assert_primitives_are_exact(target, ELEMENTS[name])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", TYPES)
def test_conversions(name, target):
    type, others = ELEMENTS[name], [ELEMENTS[other] for other in TYPES if other != name]
    x = np.concatenate([corners(type), at_random(type, np.random.default_rng(0), 2000)])
    if type.is_float:
        limits = np.array([n for other in INTEGERS for n in ELEMENTS[other].limits], type.dtype)
        small = np.arange(1, 40, dtype=type.dtype) / 4 * np.finfo(np.float32).smallest_subnormal
        x = np.concatenate([x, small, *(np.nextafter(limits, to) for to in (limits, 0, np.inf))])
    results = mapped(target, [(lambda x, to=to: x.to(to), to) for to in others], x)
    for to, result in zip(others, results, strict=True):
        assert_same(result, compute("convert", [x], to), f"{to}", [x])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", FLOATS)
def test_the_driver_folds_no_constant_unsafely(name, target):
    type = ELEMENTS[name]
    x, y, _ = operands(type, 100)
    cases = [("add", 0.0), ("sub", 0.0), ("mul", 0.0), ("mul", 1.0), ("div", 3.0), ("max", 0.0)]
    cases += [("min", np.inf), ("lt", 0.0), ("ge", 1.0), ("ne", np.nan)]
    formulas = [(lambda x, y, p=p, k=k: apply(p, x, k), result_of(p, type)) for p, k in cases]
    formulas += [
        (lambda x, y: apply("fma", x, 0.0, y), type),
        (lambda x, y: apply("fma", x, y, 0.0), type),
        (lambda x, y: (x + y) - y, type),
        (lambda x, y: x * y + x, type),
        (lambda x, y: x - x, type),
    ]
    zero = np.zeros_like(x)
    expected = [compute(p, [x, constant(k, type).value], result_of(p, type)) for p, k in cases]
    with np.errstate(all="ignore"):
        expected += [x * zero + y, np.where((x == 0) | (y == 0), x * y + zero, x * y)]
        expected += [(x + y) - y, x * y + x, x - x]
    for number, pair in enumerate(zip(mapped(target, formulas, x, y), expected, strict=True)):
        assert_same(*pair, f"case {number}", [x, y])


@pytest.mark.parametrize("name", FLOATS)
def test_vulkan_rounds_the_quotients_and_roots_that_are_nearest_to_a_tie(name):
    type = ELEMENTS[name]
    x, y = hard_quotients(type)
    steps = np.arange(len(x)) - len(x) // 2  # the roots of these lie just below a tie
    square = (1 + steps * np.finfo(type.dtype).eps).astype(type.dtype)
    formulas = [(lambda x, y, z: x / y, type), (lambda x, y, z: apply("sqrt", z), type)]
    quotient, root = mapped("vulkan", formulas, x, y, square)
    assert_same(quotient, x / y, "div", [x, y])
    assert_same(root, np.sqrt(square), "sqrt", [square])


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("flushed", [(), (F32, F64)], ids=["as it is", "flushing"])
def test_a_vulkan_device_whose_fma_is_not_fused(name, flushed, monkeypatch):
    device = opened("vulkan")
    floats = device.floats._replace(unfused=(F32, F64), flushed=(*device.floats.flushed, *flushed))
    monkeypatch.setattr(device, "floats", floats)
    assert_primitives_are_exact("vulkan", ELEMENTS[name])


@pytest.fixture(autouse=True)
def validate_what_is_fitted(monkeypatch, request):
    def fit_and_validate(module: Module, floats):
        fit(module, floats)
        assert_valid("vulkan", module.encode())

    if "vulkan" in request.node.name:
        opened("vulkan")
        monkeypatch.setattr("refc.runtime.gpu.vulkan.device.fit", fit_and_validate)
