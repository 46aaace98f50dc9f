"""One artifact for all sizes: the dynamic ops, against NumPy and XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import refc
from tests.support import (
    assert_close,
    assert_passes_keep_meaning,
    compiled,
    exported,
    random_array,
)

TARGETS = ["reference", "cpu"]


def ints(*values):
    return np.array(values, np.int64)


def assert_serves(function, shapes, *sizes, dtype=np.float32):
    """One export of a JAX function gives what XLA gives at each of the sizes."""
    text, random = exported(function, *shapes, dtype=dtype), np.random.default_rng(0)
    mains = [compiled(text, target) for target in TARGETS]
    for concrete in sizes:
        arguments = [random_array(random, shape, dtype) for shape in concrete]
        expected = [np.asarray(x) for x in jax.tree.leaves(jax.jit(function)(*arguments))]
        for main in mains:
            assert_close(list(main.results(*arguments)), expected)
    return text, arguments


CUTTING = """
func.func @main(%x: tensor<?x?xi32>, %a: tensor<2xi64>, %b: tensor<2xi64>, %c: tensor<2xi64>)
    -> tensor<?x?xi32> {
  %fill = stablehlo.constant dense<-7> : tensor<i32>
  %0 = OP, %a, %b, %c
    : (tensor<?x?xi32>, FILL tensor<2xi64>, tensor<2xi64>, tensor<2xi64>) -> tensor<?x?xi32>
  return %0 : tensor<?x?xi32>
}"""
PAD = CUTTING.replace("OP", "stablehlo.dynamic_pad %x, %fill").replace("FILL", "tensor<i32>,")
SLICE = CUTTING.replace("OP", "stablehlo.real_dynamic_slice %x").replace("FILL", "")


@pytest.mark.parametrize("target", TARGETS)
def test_dynamic_pad_places_each_element(target):
    main, random = compiled(PAD, target), np.random.default_rng(1)
    for _ in range(200):
        x = random_array(random, random.integers(0, 5, 2), np.int32)
        low, high, gaps = *random.integers(-5, 5, (2, 2)), random.integers(0, 3, 2)
        shape = low + x.shape + np.maximum(ints(*x.shape) - 1, 0) * gaps + high
        if shape.min() < 0:
            with pytest.raises(refc.Error, match="negative size"):
                main(x, low, high, gaps)
            continue
        expected = np.full(shape, -7, np.int32)
        for index in np.ndindex(x.shape):
            if ((at := low + index * (gaps + 1)) >= 0).all() and (at < shape).all():
                expected[tuple(at)] = x[index]
        assert_close([main(x, low, high, gaps)], [expected])
    with pytest.raises(refc.Error, match=r":5:3: stablehlo.dynamic_pad .*interior padding"):
        main(x, ints(9, 9), ints(9, 9), ints(0, -1))


@pytest.mark.parametrize("target", TARGETS)
def test_real_dynamic_slice_moves_its_range_until_it_fits(target):
    main, x = compiled(SLICE, target), np.arange(35, dtype=np.int32).reshape(5, 7)
    assert_close([main(x, ints(1, 0), ints(5, 7), ints(1, 3))], [x[1:, ::3]])
    assert_close([main(x, ints(4, -2), ints(7, 0), ints(2, 1))], [x[2::2, :2]])
    assert_close([main(x, ints(2, 0), ints(2, 7), ints(1, 2**63 - 1))], [x[:0, :1]])
    bad = [(0, 6, 1), (3, 2, 1), (0, 2, 0), (-(2**63), 2**63 - 1, 1), (2**63 - 1, -(2**63), 1)]
    for start, limit, stride in bad:
        with pytest.raises(refc.Error, match=f"range {start}:{limit}:{stride} in a size of 5"):
            main(x, ints(start, 0), ints(limit, 1), ints(stride, 1))


def test_passes_keep_the_meaning_of_computed_ranges():
    x = np.arange(12, dtype=np.int32).reshape(3, 4)
    assert_passes_keep_meaning(PAD, x, ints(-1, 2), ints(3, -2), ints(1, 2))
    assert_passes_keep_meaning(SLICE, x, ints(1, 0), ints(3, 4), ints(1, 3))


def test_windows_follow_the_sizes():
    def windows(x, kernel):
        pooled = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 1), (1, 2, 1), "SAME")
        numbers = ("NWC", "WIO", "NWC")
        strided = lax.conv_general_dilated(x, kernel, (2,), "SAME", dimension_numbers=numbers)
        return pooled, strided, jnp.cumsum(x, 1)

    sizes = [[(2, n, 3), (4, 3, 2)] for n in (4, 5, 18)]
    text, arguments = assert_serves(windows, ["2, n + 3, 3", "4, 3, 2"], *sizes)
    assert "dynamic_conv" in text and "dynamic_reduce_window" in text
    assert_passes_keep_meaning(text, *arguments)


def test_top_k_and_random_bits_follow_the_sizes():
    def sample(x, y):
        key = jnp.array([1, 2, 3, 4], np.uint32)
        bits = lax.rng_bit_generator(key, x.shape, np.uint32)
        return lax.top_k(jnp.concatenate([x, y]), y.shape[0]), bits

    text, arguments = assert_serves(sample, ["n", "k"], [(1,), (1,)], [(9,), (4,)])
    assert "dynamic_top_k" in text and "dynamic_rng_bit_generator" in text
    assert_passes_keep_meaning(text, *arguments)


@pytest.mark.parametrize("target", TARGETS)
def test_a_shape_assertion_gives_its_message(target):
    main = compiled(exported(lambda x: x.reshape(-1, 2), "2 * n"), target)
    with pytest.raises(refc.Error, match="Division had remainder 1"):
        main(np.zeros(3, np.float32))


BROADCAST = """
func.func @main(%x: tensor<?x?xf32>, %shape: tensor<2xindex>) -> tensor<?x?xf32> {
  %0 = stablehlo.dynamic_broadcast_in_dim %x, %shape, dims = [1, 0]
    {known_nonexpanding_dimensions = array<i64: 1>}
    : (tensor<?x?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}"""


@pytest.mark.parametrize("target", TARGETS)
def test_a_size_of_one_stretches_unless_a_hint_denies_it(target):
    main, x = compiled(BROADCAST, target), np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_close([main(x, ints(3, 2))], [x.T])
    assert_close([main(x[:1], ints(3, 5))], [np.broadcast_to(x[:1].T, (3, 5))])
    for operand, shape in ((x, (3, 4)), (x[:, :1], (3, 2)), (x, (3, -1))):
        with pytest.raises(refc.Error, match="dynamic_broadcast_in_dim"):
            main(operand, ints(*shape))


BOUNDED = """
!rows = tensor<?x2xf32, #stablehlo.bounds<4, ?>>
!flat = tensor<?xf32, #stablehlo.bounds<8>>
!twice = tensor<2x?xf32, #stablehlo.bounds<?, 8>>
func.func @main(%x: !rows, %n: tensor<i32>) -> (!twice, tensor<f32>) {
  %cut = stablehlo.set_dimension_size %x, %n, dim = 0 : (!rows, tensor<i32>) -> !rows
  %flat = stablehlo.reshape %cut : (!rows) -> !flat
  %twice = stablehlo.broadcast_in_dim %flat, dims = [1] : (!flat) -> !twice
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %product = stablehlo.reduce(%flat init: %one) applies stablehlo.multiply across dimensions = [0]
    : (!flat, tensor<f32>) -> tensor<f32>
  return %twice, %product : !twice, tensor<f32>
}"""


@pytest.mark.parametrize("target", TARGETS)
def test_a_bounded_tensor_has_only_its_real_elements(target):
    main, x = compiled(BOUNDED, target), np.arange(1, 7, dtype=np.float32).reshape(3, 2)
    for n in range(5):
        flat = np.pad(x.reshape(-1), (0, 2))[: 2 * n]
        assert_close(list(main(x, np.int32(n))), [np.stack([flat, flat]), np.asarray(flat.prod())])
    for n, complaint in ((-1, "negative size -1"), (5, "size of 5, past its bound of 4")):
        with pytest.raises(refc.Error, match=complaint):
            main(x, np.int32(n))
    with pytest.raises(refc.Error, match="bound"):
        main(np.zeros((5, 2), np.float32), np.int32(1))


def test_passes_keep_the_meaning_of_bounds():
    assert_passes_keep_meaning(BOUNDED, np.ones((3, 2), np.float32), np.array(2, np.int32))


@pytest.mark.parametrize("target", TARGETS)
def test_a_constant_at_the_end_of_the_range_of_an_index_is_refused(target):
    least = f"%least = stablehlo.constant dense<{-(2**63)}> : tensor<2xi64>\n  %0 ="
    main = compiled(SLICE.replace("%0 =", least).replace(", %a, %b", ", %least, %b"), target)
    with pytest.raises(refc.Error, match=f"range {-(2**63)}:1:1 in a size of 2"):
        main(np.zeros((2, 2), np.int32), ints(0, 0), ints(1, 1), ints(1, 1))
