"""The forms of dot_general and convolution."""

import ml_dtypes
import numpy as np
from jax import lax

from tests.support import (
    assert_close,
    assert_gives,
    assert_matches_xla,
    assert_passes_keep_meaning,
    lowered,
    on_xla,
    random_array,
    run,
)


def outer_products(*algorithms):
    """Of two vectors, so that each result is one product and the order of a sum cannot matter."""
    types = ", ".join(["tensor<6x6xf32>"] * len(algorithms))
    dots = "".join(
        f"""%{n} = stablehlo.dot_general %x, %y, contracting_dims = [] x [], algorithm = <
          lhs_precision_type = {lhs}, rhs_precision_type = {rhs}, accumulation_type = f32,
          lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = {count},
          allow_imprecise_accumulation = false> : (tensor<6xf32>, tensor<6xf32>) -> tensor<6x6xf32>
        """
        for n, (lhs, rhs, count) in enumerate(algorithms)
    )
    return f"""func.func @main(%x: tensor<6xf32>, %y: tensor<6xf32>) -> ({types}) {{
      {dots} return {", ".join(f"%{n}" for n in range(len(algorithms)))} : {types}
    }}"""


def test_an_algorithm_rounds_the_operands():
    x = np.array([1 + 2**-11, 1 + 3 * 2**-11, -np.pi, 0.1, 7.7, np.nan], np.float32)
    y = np.linspace(0.3, 2, 6, dtype=np.float32)

    def through(lhs, rhs):
        return np.outer(x.astype(lhs).astype(np.float32), y.astype(rhs).astype(np.float32))

    text = outer_products(
        ("bf16", "bf16", 1), ("tf32", "tf32", 1), ("f8E5M2", "f8E4M3FN", 1), ("bf16", "bf16", 6)
    )
    expected = [
        through(ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        through(np.float16, np.float16),  # which has the 10 fraction bits of tf32
        through(ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn),
        np.outer(x, y),
    ]
    assert_gives(text, [x, y], expected, tolerance=0)
    assert_passes_keep_meaning(text, x, y)


def test_booleans_and_mixed_types():
    def products(p, q, small, x):
        numbers = (((1,), (0,)), ((), ()))
        wide = lax.dot_general(small, small, numbers, preferred_element_type=np.int32)
        return p @ q, wide, lax.dot_general(x.astype(ml_dtypes.bfloat16), x, numbers)

    random = np.random.default_rng(0)
    p, q = random.random((2, 4, 4)) < 0.4
    small = random.integers(-128, 128, (5, 5), np.int8)
    assert_matches_xla(products, p, q, small, random_array(random, (3, 3)))


def random_convolution(random):
    """A function of its two operands, and their shapes."""
    rank = int(random.integers(0, 4))
    features, batches = [(1, 1), (2, 1), (1, 2)][random.integers(3)]
    layouts = [tuple(random.permutation(rank + 2).tolist()) for _ in range(3)]
    image = [2 * batches, 2 * features, *random.integers(3, 6, rank)]
    kernel = [2 * features * batches, 2, *random.integers(1, 4, rank)]
    strides, spread, gaps = random.integers(1, 3, (3, rank)).tolist()
    padding = random.integers(-1, 4, (rank, 2)).tolist()

    def convolve(lhs, rhs):
        numbers = lax.ConvDimensionNumbers(*layouts)
        return lax.conv_general_dilated(
            lhs, rhs, strides, padding, spread, gaps, numbers, features, batches
        )

    pairs = zip((image, kernel), layouts, strict=False)
    return convolve, [np.array(sizes)[np.argsort(layout)] for sizes, layout in pairs]


def test_random_convolutions():
    random = np.random.default_rng(0)
    for n in range(24):
        convolve, shapes = random_convolution(random)
        arguments = [random_array(random, shape) for shape in shapes]
        text, expected = lowered(convolve, *arguments), on_xla(convolve, *arguments)
        assert_close(run(text, *arguments, target="cpu" if n < 4 else "reference"), expected)
