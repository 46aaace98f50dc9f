import jax
import numpy as np
import pytest

import refc
from tests.support import (
    assert_close,
    assert_gives,
    assert_passes_keep_meaning,
    compiled,
    exported,
    lowered,
    on_xla,
    random_array,
    run,
)

RANDOM = np.random.default_rng(0)


def assert_right(text, arguments, expected, tolerance=1e-5):
    assert_gives(text, arguments, expected, tolerance)
    assert_passes_keep_meaning(text, *arguments, tolerance=tolerance)


BROADCASTS = """
!m = tensor<?x?xf32>
!v = tensor<?xf32>
!b = tensor<?x?xi1>
func.func @main(%m: !m, %v: !v) -> tensor<?x?xcomplex<f32>> {
  %half = chlo.constant dense<0.5> : tensor<f32>
  %twos = "chlo.constant_like"(%v) {value = 2.0 : f32} : (!v) -> !v
  %rows = chlo.broadcast_subtract %m, %v {broadcast_dimensions = array<i64: 0>} : (!m, !v) -> !m
  %above = chlo.broadcast_compare %half, %rows
    {comparison_direction = #chlo<comparison_direction LT>} : (tensor<f32>, !m) -> !b
  %chosen = chlo.broadcast_select %above, %rows, %twos : (!b, !m, !v) -> !m
  %z = chlo.broadcast_complex %v, %chosen : (!v, !m) -> tensor<?x?xcomplex<f32>>
  return %z : tensor<?x?xcomplex<f32>>
}"""


@pytest.mark.parametrize(("rows", "columns", "size"), [(3, 3, 3), (1, 1, 4), (2, 5, 1), (1, 0, 1)])
def test_sizes_of_one_stretch_when_the_program_runs(rows, columns, size):
    m, v = random_array(RANDOM, (rows, columns)), random_array(RANDOM, (size,))
    difference = m - v[:, None]
    expected = v + 1j * np.where(difference > 0.5, difference, np.full_like(v, 2))
    assert_right(BROADCASTS, [m, v], [expected])


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_sizes_that_cannot_stretch_are_refused(target):
    with pytest.raises(refc.Error, match=r"chlo\.broadcast_subtract"):
        run(BROADCASTS, np.ones((2, 3), np.float32), np.ones(3, np.float32), target=target)


def test_broadcast_dimensions_may_transpose():
    text = """
    func.func @main(%a: tensor<3x2xi32>, %b: tensor<2x4x1xi32>) -> tensor<2x4x3xi32> {
      %c = chlo.broadcast_multiply %a, %b {broadcast_dimensions = array<i64: 2, 0>}
        : (tensor<3x2xi32>, tensor<2x4x1xi32>) -> tensor<2x4x3xi32>
      return %c : tensor<2x4x3xi32>
    }"""
    a, b = random_array(RANDOM, (3, 2), np.int32), random_array(RANDOM, (2, 4, 1), np.int32)
    assert_right(text, [a, b], [a.T[:, None] * b])


def test_top_k_is_stable_and_in_total_order():
    def top_k(x):
        return jax.lax.top_k(x, 6)

    x = np.array([[1, np.nan, -0.0, 1, -np.inf, 0, 7], [3] * 7], np.float32)
    assert_right(lowered(top_k, x), [x], on_xla(top_k, x), tolerance=0)


TOP_K = """
func.func @main(%x: tensor<?x?xui8>) -> (tensor<?x2xui8>, tensor<?x2xi32>) {
  %v, %i = chlo.top_k(%x, k = 2, largest = false)
    : tensor<?x?xui8> -> (tensor<?x2xui8>, tensor<?x2xi32>)
  return %v, %i : tensor<?x2xui8>, tensor<?x2xi32>
}"""


def test_the_least_k_of_dynamic_rows():
    x = random_array(RANDOM, (3, 20), np.uint8)
    assert_right(TOP_K, [x], [np.sort(x)[:, :2], x.argsort(kind="stable")[:, :2].astype(np.int32)])
    for target in ("reference", "cpu"):
        with pytest.raises(refc.Error, match=r"chlo\.top_k"):
            compiled(TOP_K, target)(x[:, :1])


SCAN = """
!m = tensor<?x?xf32>
!v = tensor<?xf32>
func.func @main(%x: !m, %start: !v, %factor: !v) -> (!m, !v) {
  %all, %last = chlo.scan(%x) inits(%start) dimension=1 attributes {is_reverse = true} {
  ^bb0(%column: !v, %carry: !v):
    %scaled = stablehlo.multiply %carry, %factor : !v
    %next = stablehlo.add %scaled, %column : !v
    stablehlo.return %carry, %next : !v, !v
  } : (!m, !v) -> (!m, !v)
  return %all, %last : !m, !v
}"""


@pytest.mark.parametrize("length", [0, 1, 5])
def test_scan_runs_backwards_over_dynamic_sizes(length):
    x, (start, factor) = random_array(RANDOM, (3, length)), random_array(RANDOM, (2, 3))
    stacked, carry = np.empty_like(x), start
    for k in reversed(range(length)):
        stacked[:, k], carry = carry, carry * factor + x[:, k]
    text = SCAN.replace("?x?x", "3x?x") if length == 0 else SCAN
    assert_right(text, [x, start, factor], [stacked, carry])


def test_scan_needs_no_input():
    text = """
    func.func @main(%start: tensor<i32>) -> tensor<4xi32> {
      %all, %last = chlo.scan() inits(%start) dimension=0 attributes {scan_dim_size = 4} {
      ^bb0(%carry: tensor<i32>):
        %next = stablehlo.add %carry, %carry : tensor<i32>
        stablehlo.return %next, %next : tensor<i32>, tensor<i32>
      } : (tensor<i32>) -> (tensor<4xi32>, tensor<i32>)
      return %all : tensor<4xi32>
    }"""
    assert_right(text, [np.array(3, np.int32)], [np.array([6, 12, 24, 48], np.int32)])


def ragged_dot(lhs, rhs, sizes, result, numbers):
    def spelled(x):
        return f"tensor<{'x'.join(map(str, x.shape))}x{x.dtype.kind}32>"

    a, b, c, d = map(spelled, (lhs, rhs, sizes, result))
    return f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {d} {{
      %d = "chlo.ragged_dot"(%a, %b, %c) {{ragged_dot_dimension_numbers = #chlo.ragged_dot<
        lhs_batching_dimensions = [0], rhs_batching_dimensions = [0],
        lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1], {numbers}>}}
        : ({a}, {b}, {c}) -> {d}
      return %d : {d} }}"""


def test_ragged_dot_in_its_three_modes():
    lhs, rhs = random_array(RANDOM, (2, 5, 5)), random_array(RANDOM, (2, 5, 3, 4))
    sizes, first = np.array([[2, 0, 2], [1, 3, 1]], np.int32), rhs[:, :, 0]
    member = np.zeros((2, 5, 3), np.float32)  # whether an index is in a group
    for batch, row in enumerate(sizes):
        member[batch, np.arange(row.sum()), np.repeat(np.arange(3), row)] = 1
    cases = {
        "lhs_ragged_dimensions = [1], rhs_group_dimensions = [2]": (
            [lhs, rhs, sizes],
            np.einsum("bmk,bkgn,bmg->bmn", lhs, rhs, member),
        ),
        "lhs_ragged_dimensions = [2]": (
            [lhs, first, sizes],
            np.einsum("bmk,bkn,bkg->gbmn", lhs, first, member),
        ),
        "lhs_ragged_dimensions = [0]": ([lhs, first, np.ones(2, np.int32)], lhs @ first),
    }
    for numbers, (arguments, expected) in cases.items():
        assert_right(ragged_dot(*arguments, expected, numbers), arguments, [expected])


def test_a_function_of_a_dynamic_batch():
    def function(x):
        return jax.lax.lgamma(x) + jax.lax.erf_inv(jax.numpy.tanh(x)) * jax.numpy.arcsinh(x)

    x = random_array(RANDOM, (7, 3))
    assert_close(run(exported(function, "batch, 3"), x), on_xla(function, x))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (BROADCASTS.replace("i64: 0", "i64: 2"), "broadcast_dimensions places"),
        (BROADCASTS.replace("?x?", "2x2").replace("<?x", "<3x"), "equal or 1"),
        (BROADCASTS.replace("2.0 : f32", "2 : i32"), "the value's type"),
        (TOP_K.replace("?x?", "?x1"), "k is between"),
        (SCAN.replace("dimension=1", "dimension=2"), "in range"),
        (SCAN.replace("%carry, %next : !v, !v", "%next : !v"), "a value for each result"),
    ],
    ids=lambda value: value[:20].strip(),
)
def test_constraints(text, complaint):
    with pytest.raises(refc.Error, match=complaint):
        refc.compile_str(text, ["reference"])
