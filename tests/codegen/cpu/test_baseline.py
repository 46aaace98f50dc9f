"""The formulas that stand in for FMA and rounding instructions give the same bits."""

import math
from fractions import Fraction

import numpy as np
import pytest

from refc.abi.processors import host_instruction_sets
from refc.elements import NAMES, raw
from tests.elementwise import corners
from tests.support import compiled

pytestmark = pytest.mark.skipif("sse2" not in host_instruction_sets(), reason="is for x86-64")

PROGRAM = """
func.func @main(%x: T, %y: T, %z: T) -> (T, T, T, T) {
  %fused = math.fma %x, %y, %z : T
  %floor = stablehlo.floor %x : T
  %ceil = stablehlo.ceil %x : T
  %even = stablehlo.round_nearest_even %x : T
  return %fused, %floor, %ceil, %even : T, T, T, T
}
"""


def hard_operands(dtype, count=3000):
    """Corners; then sums that cancel, tie, underflow and overflow, at every scale."""
    random, info = np.random.default_rng(0), np.finfo(dtype)

    def floats(powers):
        bits = random.integers(1, info.nmant + 1, count)  # short numbers make ties
        significands = 1 + random.integers(0, 2**bits) / 2.0**bits
        return np.ldexp(significands * random.choice([-1, 1], count), powers).astype(dtype)

    def near(powers, reach):
        return powers + random.integers(-reach, reach + 1, count)

    least, grid = info.minexp - info.nmant, np.meshgrid(*[corners(dtype)] * 3)
    cases = [[axis.ravel() for axis in grid]]
    for scale in (0, least + info.nmant // 2, least, info.maxexp):
        first = near(scale // 2, info.maxexp // 2)
        x, y = floats(first), floats(near(scale - first, info.nmant // 2))
        for z in (-x * y, *(floats(near(scale, reach * info.nmant)) for reach in (1, 6))):
            cases.append([x, y, z])
    return [np.concatenate(parts) for parts in zip(*cases, strict=True)]


def exactly_fused(x, y, z):
    if not (math.isfinite(x) and math.isfinite(y)) or x == 0 or y == 0:
        return x * y + z
    if not math.isfinite(z):
        return z
    total = Fraction(x) * Fraction(y) + Fraction(z)
    return float(total) if abs(total) < 2**1024 - 2**970 else (total > 0 or -1) * math.inf


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_every_bit(dtype):
    text = PROGRAM.replace("T", f"tensor<?x{NAMES[np.dtype(dtype)]}>")
    x, y, z = hard_operands(dtype)
    if dtype is np.float32:
        fused = compiled(text, "reference")(x, y, z)[0]
    else:
        fused = np.array(list(map(exactly_fused, x.tolist(), y.tolist(), z.tolist())))
    results = compiled(text, "cpu", "--target-cpu=sse2")(x, y, z)
    for result, wanted in zip(results, [fused, np.floor(x), np.ceil(x), np.rint(x)], strict=True):
        is_same = (raw(result) == raw(wanted)) | (np.isnan(result) & np.isnan(wanted))
        assert is_same.all(), (x[~is_same], y[~is_same], z[~is_same])
