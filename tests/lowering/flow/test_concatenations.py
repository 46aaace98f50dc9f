"""The parts of a concatenation are written in place, and keep their values."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from refc.dialects import flow
from refc.dialects.core.op import walk
from tests.support import (
    after,
    assert_close,
    assert_parses_back,
    assert_targets_agree,
    exported,
    interpret,
    lowered,
    op_names,
    random_array,
    run,
)


def arrays(*shapes):
    random = np.random.default_rng(0)
    return [random_array(random, shape) for shape in shapes]


def kinds(text):
    """The kind of each dispatch, in order. No version of a result may be copied on the way."""
    assert "stream.async.clone" not in op_names(after(text, "elide-copies"))
    ops = walk(after(text, "deduplicate-executables"))
    return [str(op.function.kind) for op in ops if isinstance(op, flow.Dispatch)]


def branches(x, w, v):
    return jnp.concatenate([jnp.tanh(x @ w), x @ v, jnp.exp(x)], -1)


def test_each_producer_writes_its_own_window():
    arguments = arrays((50, 37), (37, 45), (37, 19))
    text = lowered(branches, *arguments)
    assert kinds(text) == ["contraction", "contraction", "map"]
    assert_targets_agree(text, *arguments)
    assert_parses_back(after(text, "deduplicate-executables"))


def test_a_dynamic_batch_is_written_in_place_too():
    text = exported(branches, "n, 37", "37, 45", "37, 19")
    assert kinds(text) == ["contraction", "contraction", "map"]
    for rows in (1, 70):
        assert_targets_agree(text, *arrays((rows, 37), (37, 45), (37, 19)))


def test_a_skip_connection_is_read_from_its_window_with_its_own_padding():
    def unet(x, w):
        first, skip = jnp.abs(x), jnp.tanh(x @ w)
        # This window is padded along the channels, where the other parts lie.
        pooled = lax.reduce_window(skip, -jnp.inf, lax.max, (3, 3), (1, 1), "SAME")
        return jnp.concatenate([first, skip, pooled], 1)

    arguments = arrays((90, 24), (24, 24))
    assert_targets_agree(text := lowered(unet, *arguments), *arguments)
    # The pool reads the tensor that it would write, so its part alone is copied.
    assert kinds(text).count("scatter") == 1


def test_a_dense_block_grows_one_tensor_with_one_kernel_for_its_layers():
    def block(x, w):
        features = [jnp.tanh(x)]
        for _ in range(6):
            hidden = jnp.maximum(jnp.concatenate(features, 1), 0).sum(1, keepdims=True) * x
            features.append(jnp.sin(hidden / 50) @ w)
        return jnp.concatenate(features, 1)

    arguments = arrays((300, 16), (16, 16))
    text = lowered(block, *arguments)
    assert "scatter" not in kinds(text)
    ops = after(text, "deduplicate-executables").ops
    assert sum(str(getattr(op, "kind", "")) == "contraction" for op in ops) == 1
    assert_targets_agree(text, *arguments, tolerance=1e-4)


def test_a_gpu_runs_the_dispatches_that_the_cpu_forms():
    arguments = arrays((50, 37), (37, 45), (37, 19))
    text = lowered(branches, *arguments)
    formed = str(after(text, "deduplicate-executables"))
    assert_close(run(formed, *arguments, target="opencl"), run(text, *arguments))


@pytest.mark.parametrize("seed", range(6))
def test_random_networks_of_concatenations_keep_their_meaning(seed):
    def network(x, y):
        random, values = np.random.default_rng(seed), [x, y, x * y]
        axis = int(random.integers(3))

        def pick():
            return values[-1 - min(random.geometric(0.4) - 1, len(values) - 1)]

        parts = [pick()]
        for _ in range(10):
            match random.integers(5):
                case 0:
                    values.append(jnp.cos(pick()))
                case 1:
                    values.append(jnp.flip(pick(), int(random.integers(3))) + 1)
                case 2:
                    values.append((z := pick()) - z.max(int(random.integers(3)), keepdims=True))
                case _:
                    parts = [*parts[random.integers(2) :], pick(), pick()][-6:]
                    values.append(jnp.concatenate(parts, axis))
                    parts = [z for z in parts if z.size < 20_000] or [x]
        return values[-1], pick(), jnp.concatenate([pick() * 2, *parts], axis)

    arguments = arrays((9, 14, 19), (9, 14, 19))
    text = lowered(network, *arguments)
    expected = run(text, *arguments, target="reference")
    assert_close(interpret(after(text, "allocate"), *arguments), expected)
