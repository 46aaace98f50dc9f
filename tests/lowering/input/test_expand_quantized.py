"""Quantized programs against the spec's formulas, written out in NumPy."""

import numpy as np
import pytest
from jax import lax

import refc
from refc.lowering.read.parser.literals import read_element
from refc.lowering.text import to_text
from tests.support import after, assert_gives, assert_passes_keep_meaning, on_xla, run

# The scales are short binary fractions, so that no order of summation rounds differently.
A = "!quant.uniform<i8:f32, 0.375:-7>"
B = "!quant.uniform<i8:f32, 0.5:100>"
WIDE = "!quant.uniform<i32:f32, 0.125:3>"
COARSE = "!quant.uniform<i8:f32, 96.0:5>"
BY_COLUMN = "!quant.uniform<i8:f32:1, {0.25, 0.5, 1.5}>"


def parameters(type, rank):
    q = read_element(type)[0].quantization
    shape = [-1 if d == q.dimension else 1 for d in range(rank)]
    return q, np.array(q.scales, np.float32).reshape(shape), np.reshape(q.zero_points, shape)


def dequantize(x, type):
    _, scale, zero_point = parameters(type, x.ndim)
    return (x.astype(np.int64) - zero_point).astype(np.float32) * scale


def quantize(x, type):
    q, scale, zero_point = parameters(type, np.ndim(x))
    inside = np.clip(x / scale + zero_point.astype(np.float32), q.least, q.greatest)
    return np.asarray(np.rint(inside)).astype(np.int32).astype(q.storage.dtype)


def integers(*shape):
    return np.random.default_rng(shape).integers(-128, 128, shape, np.int8)


def assert_computes(op, arguments, result, expected):
    """`op` names its operands %0, %1 and so on. `arguments` are pairs of an array and a type."""
    types = [f"tensor<{type}>" for _, type in arguments]
    text = f"""func.func @main({", ".join(f"%{n}: {type}" for n, type in enumerate(types))})
        -> tensor<{result}> {{
      %result = {op} : ({", ".join(types)}) -> tensor<{result}>
      return %result : tensor<{result}>
    }}"""
    arrays = [array for array, _ in arguments]
    assert_gives(text, arrays, [expected], 0)
    assert_passes_keep_meaning(to_text(after(text, "expand-quantized")), *arrays, tolerance=0)


@pytest.mark.parametrize(
    "type",
    [
        "!quant.uniform<i4<-7:6>:f32, 0.3:-2>",
        "!quant.uniform<u8:f32:1, {0.1:200, 0.5, 0.02:9}>",
    ],
)
def test_quantizing_and_back(type):
    x = np.arange(-30, 30, dtype=np.float32).reshape(-1, 3) / 4
    stored = quantize(x, type)
    assert_computes("stablehlo.uniform_quantize %0", [(x, "?x3xf32")], f"?x3x{type}", stored)
    back = dequantize(stored, type)
    assert_computes("stablehlo.uniform_dequantize %0", [(stored, f"?x3x{type}")], "?x3xf32", back)


def test_elementwise_ops_see_the_floats():
    x, y = integers(50), integers(51)[1:]
    arguments, floats = [(x, f"50x{A}"), (y, f"50x{B}")], (dequantize(x, A), dequantize(y, B))
    assert_computes("stablehlo.add %0, %1", arguments, f"50x{B}", quantize(np.add(*floats), B))
    assert_computes("stablehlo.compare LT, %0, %1", arguments, "50xi1", np.less(*floats))


def test_movement_keeps_the_integers():
    x, result = integers(2, 3), "3x2x!quant.uniform<i8:f32:0, {0.25, 0.5, 1.5}>"
    assert_computes("stablehlo.transpose %0, dims = [1, 0]", [(x, f"2x3x{BY_COLUMN}")], result, x.T)


def test_iota_counts_in_floats():
    expected = quantize(np.arange(5, dtype=np.float32), A)
    assert_computes('"stablehlo.iota"() {iota_dimension = 0}', [], f"5x{A}", expected)


def test_integer_and_hybrid_matmuls():
    op, x, y = (
        "stablehlo.dot_general %0, %1, contracting_dims = [1] x [0]",
        integers(4, 9),
        integers(9, 3),
    )
    floats, weights = dequantize(x, A), (y, f"9x3x{BY_COLUMN}")
    product = floats @ dequantize(y, BY_COLUMN)
    assert_computes(op, [(x, f"4x9x{A}"), weights], f"4x3x{COARSE}", quantize(product, COARSE))
    assert_computes(op, [(floats, "4x9xf32"), weights], "4x3xf32", product)


def test_a_convolution_pads_with_zero_and_not_with_the_integer_0():
    op = """stablehlo.convolution(%0, %1) dim_numbers = [b, f, 0]x[i, o, 0]->[b, f, 0],
      window = {pad = [[1, 1]]} {batch_group_count = 1, feature_group_count = 1}"""
    x, y = integers(1, 2, 5), integers(2, 3, 3)
    floats = dequantize(x, B), dequantize(y, BY_COLUMN).swapaxes(0, 1)
    [sums] = on_xla(lambda x, y: lax.conv(x, y, (1,), "SAME"), *floats)
    arguments = [(x, f"1x2x5x{B}"), (y, f"2x3x3x{BY_COLUMN}")]
    assert_computes(op, arguments, f"1x3x5x{WIDE}", quantize(sums, WIDE))


def test_a_reduction_converts_to_the_type_of_its_body():
    op = f""""stablehlo.reduce"(%0, %1) ({{
      ^bb0(%a: tensor<{WIDE}>, %b: tensor<{WIDE}>):
        %sum = stablehlo.add %a, %b : tensor<{WIDE}>
        stablehlo.return %sum : tensor<{WIDE}>
      }}) {{dimensions = array<i64: 1>}}"""
    x, zero = integers(2, 20), np.array(-7, np.int8)
    expected = quantize(dequantize(x, A).sum(1), WIDE)
    assert_computes(op, [(x, f"2x20x{A}"), (zero, A)], f"2x{WIDE}", expected)


def test_calls_and_tuples_carry_the_integers():
    type = f"tensor<3x{A}>"
    text = f"""
    func.func private @negated(%pair: tuple<{type}>) -> {type} {{
      %x = stablehlo.get_tuple_element %pair[0] : (tuple<{type}>) -> {type}
      %y = stablehlo.negate %x : {type}
      return %y : {type}
    }}
    func.func @main() -> {type} {{
      %x = "stablehlo.constant"() {{value = dense<[1, -7, 127]> : tensor<3xi8>}} : () -> {type}
      %pair = stablehlo.tuple %x : tuple<{type}>
      %y = call @negated(%pair) : (tuple<{type}>) -> {type}
      return %y : {type}
    }}"""
    assert_gives(text, [], [np.array([-15, -7, -128], np.int8)])


@pytest.mark.parametrize(
    ("type", "constraint"),
    [
        ("3x!quant.uniform<i8:f32, 1.0:128>", "C7"),
        (f"3x{BY_COLUMN}", "C12"),
        (f"3x2x{BY_COLUMN}", "C13"),
    ],
)
def test_parameters_that_do_not_suit_the_tensor_are_refused(type, constraint):
    text = f"func.func @main(%x: tensor<{type}>) -> tensor<{type}> {{ return %x : tensor<{type}> }}"
    with pytest.raises(refc.Error, match=constraint):
        run(text, target="reference")


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_dynamic_dimension_must_match_the_scales(target):
    text = f"""func.func @main(%x: tensor<1x?x{BY_COLUMN}>) -> tensor<1x?xf32> {{
      %y = stablehlo.uniform_dequantize %x : (tensor<1x?x{BY_COLUMN}>) -> tensor<1x?xf32>
      return %y : tensor<1x?xf32>
    }}"""
    with pytest.raises(refc.Error, match="equal"):
        run(text, integers(1, 4), target=target)
