"""Streamed columns, owned scatters, transposed squares and strided loads, at awkward sizes."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from refc.dialects.core.op import walk
from tests.support import (
    after,
    assert_close,
    assert_passes_keep_meaning,
    assert_targets_agree,
    compiled,
    dispatches_in,
    exported,
    lowered,
    random_array,
    run,
)


def arrays(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random_array(random, shape, dtype) for shape in shapes]


def assert_uses(word, folder, function, *arguments, tolerance=1e-5):
    """Each kernel that a schedule writes has a scratch array or a helper of that name."""
    text = lowered(function, *arguments)
    native = compiled(text, "cpu", f"--dump-kernels={folder}")
    assert_close(native.results(*arguments), run(text, *arguments, target="reference"), tolerance)
    kernels = [path.read_text() for path in folder.iterdir()]
    assert sum(word in source for source in kernels) == len(native.outputs)


def test_reductions_down_columns(tmp_path):
    def function(x, pair, w, batched, counts):
        return x @ w, abs(pair @ w[:, :77]), batched.max(1), counts.sum(0)

    arguments = arrays((421,), (2, 421), (421, 333), (3, 101, 130))
    assert_uses("totals", tmp_path, function, *arguments, *arrays((70, 4500), dtype=np.int32))


def test_a_long_column_is_summed_in_runs():
    text = exported(lambda x: x.sum(0), "n, 40")
    native = compiled(text)
    for length in (1, 7, 200_003):
        x = np.full((length, 40), 0.1, np.float32)
        np.testing.assert_allclose(native(x), x.sum(0, np.float64), 2e-5)


def test_long_reductions_are_split_whatever_is_left_over():
    def function(x, y, z):
        return x.sum(), lax.reduce((y, y), (9.0, -9.0), extremes, (0,)), z.T @ z

    def extremes(a, b):
        return lax.min(a[0], b[0]), lax.max(a[1], b[1])

    arguments = arrays((300_001,), (1027, 300), (9001, 20), dtype=np.float64)
    text = lowered(function, *arguments)
    assert dispatches_in(text) >= 6
    assert_passes_keep_meaning(text, *arguments, tolerance=1e-12)
    assert_targets_agree(text, *arguments, tolerance=1e-12)


def test_short_reductions_fuse_as_maps():
    def distances(x):
        return jnp.sqrt(jnp.square(x[:, None] - x[None]).sum(-1)), jnp.argmax(x, 1)

    [x] = arrays((70, 3))
    assert dispatches_in(lowered(lambda x: distances(x)[0], x)) == 1
    assert_passes_keep_meaning(lowered(distances, x), x)
    assert_targets_agree(lowered(distances, x), x)


def test_colliding_rows_are_updated_in_order(tmp_path):
    def function(table, rows, values):
        return table.at[rows].add(values, mode="drop"), table.at[rows].set(values, mode="drop")

    table, values = arrays((50, 37), (2500, 37))
    rows = np.random.default_rng(1).integers(-5, 60, 2500)
    assert_uses("listed", tmp_path, function, table, rows, values, tolerance=0)


def test_a_single_window_is_written_in_parallel():
    def function(x, y):
        return x.at[1:-1, 2:].add(y)

    arguments = arrays((20, 40), (18, 38))
    module = after(text := lowered(function, *arguments), "convert-to-linalg")
    [scatter] = [op for op in walk(module) if op.name == "linalg_ext.scatter"]
    assert scatter.parallel == len(scatter.sizes)
    assert_targets_agree(text, *arguments, tolerance=0)


def test_maps_that_transpose(tmp_path):
    def function(x, y, z, small):
        return x.T * y, jnp.pad(z, 2).transpose(0, 2, 1), small.T

    arguments = *arrays((131, 70), (70, 131), (2, 33, 65)), *arrays((64, 48), dtype=np.int8)
    assert_uses("transpose_", tmp_path, function, *arguments, tolerance=0)


def test_a_transpose_of_dynamic_sizes():
    native = compiled(exported(lambda x: x.T, "m, n"))
    for x in arrays((1, 1), (3, 100), (129, 17)):
        np.testing.assert_array_equal(native(x), x.T)


def test_reads_at_a_small_stride(instruction_set):
    def function(x):
        steps = [
            lax.slice(x, (first,), (150,), (step,)) for first, step in ((1, 2), (2, 3), (1, 4))
        ]
        return *steps, x[::-1], jnp.pad(steps[1], 5)[::-1], lax.rev(x > 0, (0,))

    [x] = arrays((150,))
    native = compiled(lowered(function, x), "cpu", f"--target-cpu={instruction_set}")
    assert_close(native(x), [np.asarray(y) for y in function(x)], 0)
