import jax
import numpy as np
from jax import lax

from tests.lowering.linalg.programs import assert_lowering_gives, assert_one_artifact_gives, program
from tests.support import (
    assert_matches_xla,
    assert_passes_keep_meaning,
    random_array,
)


def op(extents, strides, padding):
    """Picks the last of the largest, and scatters in a way that shows the order."""
    return f""""stablehlo.select_and_scatter"($) ({{
      ^bb0(%x: tensor<i32>, %y: tensor<i32>):
        %keeps = stablehlo.compare GT, %x, %y : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %keeps : tensor<i1>
    }}, {{
      ^bb0(%x: tensor<i64>, %y: tensor<i64>):
        %gap = stablehlo.subtract %y, %x : tensor<i64>
        stablehlo.return %gap : tensor<i64>
    }}) {{window_dimensions = dense<{extents}> : tensor<2xi64>,
          window_strides = dense<{strides}> : tensor<2xi64>,
          padding = dense<{padding}> : tensor<2x2xi64>}}"""


def case(random, shape, extents, strides, padding):
    """With its result from the specification, an element at a time."""
    room = np.add(shape, np.sum(padding, 1)) - extents
    counts = np.where(room < 0, 0, room // strides + 1)
    x, source = random_array(random, shape, np.int32), random_array(random, counts, np.int32)
    result = np.full(shape, 7, np.int64)
    for window in np.ndindex(*counts):
        corner = np.multiply(window, strides) - np.array(padding)[:, 0]
        places = [corner + offset for offset in np.ndindex(*extents)]
        if inside := [tuple(p) for p in places if (p >= 0).all() and (p < shape).all()]:
            chosen = max(reversed(inside), key=x.__getitem__)
            result[chosen] = source[window] - result[chosen]
    return op(extents, strides, padding), [x, source, np.int32(7)], [result]


def test_random_windows():
    random = np.random.default_rng(0)
    cases = [
        case(
            random,
            random.integers(0, 20, 2),
            *random.integers(1, 5, (2, 2)).tolist(),
            random.integers(-2, 5, (2, 2)).tolist(),
        )
        for _ in range(20)
    ]
    assert_lowering_gives(*program(cases))
    text, arguments, _ = program(cases[:1])
    assert_passes_keep_meaning(text, *arguments)


def test_dynamic_and_empty_sizes():
    random, windows = np.random.default_rng(1), ([3, 2], [2, 3], [[1, 0], [-1, 2]])
    cases = [case(random, shape, *windows) for shape in ((9, 20), (0, 5), (1, 1))]
    assert_one_artifact_gives(*(program([one], dynamic=True) for one in cases))


def test_gradient_of_max_pooling():
    def loss(x):
        apart = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        overlapping = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        return (apart * overlapping).sum()

    assert_matches_xla(jax.grad(loss), random_array(np.random.default_rng(2), (2, 8, 6, 19)))
