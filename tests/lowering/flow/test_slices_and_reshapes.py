"""A slice shrinks the nests before it, and a reshape does not end a product's epilogue."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from refc.dialects import linalg
from refc.dialects.core.op import walk
from tests.support import (
    after,
    assert_close,
    assert_passes_keep_meaning,
    assert_targets_agree,
    dispatches_in,
    exported,
    interpret,
    lowered,
    random_array,
    run,
)


def linear(x, w):
    """As PyTorch has it, with the batch and the tokens merged."""
    return (x.reshape(-1, x.shape[-1]) @ w).reshape(*x.shape[:-1], w.shape[1])


def layer(x, w):
    x = x + jnp.tanh(linear(x, w))
    return linear(jax.nn.standardize(x), w.T)


def arrays(*shapes, seed=0):
    random = np.random.default_rng(seed)
    return [random_array(random, shape) for shape in shapes]


def rows_of_products(module):
    nests = (op.nest for op in walk(module) if isinstance(op, linalg.Generic))
    return [nest.sizes[0].known for nest in nests if nest.factors()]


def test_the_last_token_alone_goes_through_the_layers():
    arguments = arrays((3, 10, 6), (6, 6))
    text = lowered(lambda x, w: layer(layer(x, w), w)[:, -1], *arguments)
    assert rows_of_products(after(text, "narrow-to-slices")) == [3] * 4
    assert_passes_keep_meaning(text, *arguments)
    assert_targets_agree(text, *arguments)


def test_the_last_of_any_number_of_tokens():
    text = exported(lambda x, w: (jnp.tanh(x @ w) @ w)[-1], "n, 6", "6, 6")
    for n in (1, 9):
        assert_targets_agree(text, *arrays((n, 6), (6, 6)))


def test_a_tensor_that_is_also_a_result_stays_whole():
    arguments = arrays((10, 6), (6, 6))
    text = lowered(lambda x, w: ((h := x @ w), (h @ w)[2]), *arguments)
    assert rows_of_products(after(text, "narrow-to-slices")) == [10, 1]
    assert_targets_agree(text, *arguments)


@pytest.mark.parametrize("seed", range(25))
def test_any_slices_keep_the_meaning(seed):
    random = np.random.default_rng(seed)

    def some(size):
        start = int(random.integers(size))
        parts = [slice(None), start, slice(start, None, 2), slice(start), slice(start, None, -1)]
        return parts[random.integers(len(parts))]

    def sliced(x, w):
        y = layer(x, w)
        y = jnp.pad(y, 1) if seed % 3 == 0 else y + y.sum(seed % 2, keepdims=True)
        return [y[tuple(map(some, y.shape))] for _ in range(random.integers(1, 3))]

    arguments = arrays((4, 7, 6), (6, 6), seed=seed)
    text = lowered(sliced, *arguments)
    results = interpret(after(text, "sink-reshapes"), *arguments)
    assert_close(results, run(text, *arguments, target="reference"), 1e-4)


def activated(x, w, bias, residual):
    y = jax.nn.gelu(linear(x, w) + bias)
    return y + residual, y


def test_maps_join_a_product_through_a_reshape():
    arguments = arrays((3, 10, 6), (6, 20), (20,), (3, 10, 20))
    text = lowered(activated, *arguments)
    assert dispatches_in(text) == 1
    assert_passes_keep_meaning(text, *arguments)
    assert_targets_agree(text, *arguments)


def test_maps_join_a_product_of_dynamic_size():
    text = exported(activated, "b, n, 6", "6, 20", "20", "b, n, 20")
    assert dispatches_in(text) == 1
    assert_targets_agree(text, *arrays((3, 5, 6), (6, 20), (20,), (3, 5, 20)))


def test_a_map_that_needs_the_split_loops_stays_as_it_is():
    arguments = arrays((3, 10, 6), (6, 20), (10, 1))
    assert_targets_agree(lowered(lambda x, w, y: linear(x, w) * y, *arguments), *arguments)


def test_a_norm_keeps_its_rows():
    arguments = arrays((3, 10, 6), (6, 20))
    assert (
        dispatches_in(lowered(lambda x, w: jax.nn.standardize(linear(x, w) + 1), *arguments)) == 2
    )
