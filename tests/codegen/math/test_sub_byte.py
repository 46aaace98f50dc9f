"""Every op on every pair of 2- and 4-bit integers, against Python's integers."""

import math

import numpy as np
import pytest

from refc.dialects.core.types import ELEMENTS
from tests.support import assert_gives


def meanings(bits):
    def unsigned(x):
        return x % 2**bits

    def signed(x):
        return unsigned(x + 2 ** (bits - 1)) - 2 ** (bits - 1)

    return {
        "add %x, %y": lambda x, y: x + y,
        "multiply %x, %y": lambda x, y: x * y,
        "divide %x, %y": lambda x, y: math.trunc(x / y) if y else -1,
        "remainder %x, %y": lambda x, y: int(math.fmod(x, y)) if y else x,
        "maximum %x, %y": max,
        "power %x, %y": lambda x, y: x ** abs(y) if y >= 0 or abs(x) == 1 else 0,
        "shift_left %x, %y": lambda x, y: x << unsigned(y),
        "shift_right_logical %x, %y": lambda x, y: unsigned(x) >> unsigned(y),
        "shift_right_arithmetic %x, %y": lambda x, y: signed(x) >> unsigned(y),
        "popcnt %x": lambda x, y: unsigned(x).bit_count(),
        "count_leading_zeros %x": lambda x, y: bits - unsigned(x).bit_length(),
        "negate %x": lambda x, y: -x,
        "not %x": lambda x, y: ~x,
    }


def wrapped(values, element):
    return np.array([x % 2**element.bits for x in values], np.uint8).view(element.dtype)


@pytest.mark.parametrize("name", ["i2", "ui4", "i4"])
def test_arithmetic_wraps_at_the_types_own_width(name):
    element = ELEMENTS[name]
    values, ops = range(element.limits[0], element.limits[1] + 1), meanings(element.bits)
    pairs = [(x, y) for x in values for y in values]
    type, result = (f"tensor<{n * len(pairs)}x{name}>" for n in (1, len(ops)))
    lines = "\n".join(f"%{n} = stablehlo.{op} : {type}" for n, op in enumerate(ops))
    text = f"""func.func @main(%x: {type}, %y: {type}) -> {result} {{
      {lines}
      %all = stablehlo.concatenate {", ".join(f"%{n}" for n in range(len(ops)))}, dim = 0
        : ({", ".join([type] * len(ops))}) -> {result}
      return %all : {result}
    }}"""
    expected = wrapped([meaning(*pair) for meaning in ops.values() for pair in pairs], element)
    assert_gives(text, [wrapped(side, element) for side in zip(*pairs, strict=True)], [expected], 0)


def test_floats_saturate_and_integers_wrap():
    text = """func.func @main(%x: tensor<6xf16>) -> (tensor<6xi4>, tensor<6xui2>, tensor<6xf32>) {
      %0 = stablehlo.convert %x : (tensor<6xf16>) -> tensor<6xi4>
      %1 = stablehlo.convert %0 : (tensor<6xi4>) -> tensor<6xui2>
      %2 = stablehlo.convert %0 : (tensor<6xi4>) -> tensor<6xf32>
      return %0, %1, %2 : tensor<6xi4>, tensor<6xui2>, tensor<6xf32>
    }"""
    x, whole = np.array([-300, -2.9, np.nan, 5.5, 8, np.inf], np.float16), [-8, -2, 0, 5, 7, 7]
    expected = [wrapped(whole, ELEMENTS[name]) for name in ("i4", "ui2")]
    assert_gives(text, [x], [*expected, np.array(whole, np.float32)], 0)
