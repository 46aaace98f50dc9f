"""What becomes one kernel on a GPU, though it would not on a CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import refc
from refc.codegen.machine import ANY_GPU
from refc.dialects import flow
from refc.dialects.core.op import walk
from refc.dialects.core.verifier import verify
from tests.support import (
    after,
    assert_close,
    exported,
    interpret,
    lowered,
    op_names,
    random_array,
    run,
)

F32, I8, U8 = np.float32, np.int8, np.uint8


def by_rows(x, w, zero_points, scales):
    return x @ ((w.astype(F32) - zero_points[:, None]) * scales[:, None]).T


def by_blocks(x, w, scales):
    return x @ (w.astype(F32).reshape(len(w), -1, 32) * scales[..., None]).reshape(w.shape).T


def two_to_a_byte(x, w, scales):
    nibbles = jnp.stack([w & 15, w >> 4], -1).reshape(len(w), -1)
    return x @ ((nibbles.astype(F32) - 8) * jnp.repeat(scales, 32, 1)).T


def in_a_loop(x, w, scale):
    decoded = w.astype(F32) * scale
    return lax.fori_loop(0, 2, lambda _, x: x @ decoded / 64, x)


def rms_norm(x, scale):
    return x * lax.rsqrt((x * x).mean()) * scale


def rotated_query(q, angles, keys):
    a, b = jnp.split(q, 2)
    return keys @ jnp.concatenate([a * angles - b, b * angles + a])


def exponentials_for_a_wide_product(x):
    return jnp.exp(x) @ x


def read_before_an_update(table, weights):
    row = table[0] * table[1]
    return table.at[0].set(weights[0]), weights @ row


CASES = [
    (by_rows, [((1, 64), F32), ((40, 64), I8), ((40,), F32), ((40,), F32)], 1),
    (by_rows, [((70, 64), F32), ((40, 64), U8), ((40,), F32), ((40,), F32)], 1),
    (by_blocks, [((2, 96), F32), ((40, 96), I8), ((40, 3), F32)], 1),
    (two_to_a_byte, [((70, 96), F32), ((40, 48), U8), ((40, 3), F32)], 1),
    (jax.nn.standardize, [((576,), F32)], 1),
    (jax.nn.standardize, [((7, 576), F32)], 1),
    (rms_norm, [((576,), F32)] * 2, 1),
    (rotated_query, [((64,), F32), ((32,), F32), ((50, 64), F32)], 1),
    (exponentials_for_a_wide_product, [((32, 32), F32)], 2),
]


def dispatches_of(text):
    module = after(text, "outline-dispatches", ANY_GPU)
    verify(module)
    return module, [op for op in walk(module) if isinstance(op, flow.Dispatch)]


def arguments_for(specs):
    random = np.random.default_rng(0)
    return [random_array(random, *spec) for spec in specs]


@pytest.mark.parametrize(("function", "specs", "count"), CASES)
def test_counts_and_meaning(function, specs, count):
    arguments = arguments_for(specs)
    text = lowered(function, *arguments)
    (module, dispatches), expected = dispatches_of(text), run(text, *arguments, target="reference")
    assert len(dispatches) == count
    assert_close(interpret(module, *arguments), expected)
    # An artifact for several targets gives the CPU the same dispatches.
    both = refc.load(refc.compile_str(text, ["cpu", "vulkan"]), "cpu").main
    assert_close(both.results(*arguments), expected)


def test_weights_are_decoded_inside_a_loop():
    arguments = arguments_for([((1, 64), F32), ((64, 64), I8), ((64,), F32)])
    text = lowered(in_a_loop, *arguments)
    module, dispatches = dispatches_of(text)
    assert "tensor<64x64xf32>" not in [str(x.type) for op in dispatches for x in op.results]
    assert_close(interpret(module, *arguments), run(text, *arguments, target="reference"))


@pytest.mark.parametrize(("rows", "count"), [(128, 1), (4096, 2)])
def test_a_tall_product_on_tensor_cores_has_its_weights_decoded_once(rows, count):
    specs = [((rows, 64), jnp.bfloat16), ((64, 64), I8), ((64,), jnp.bfloat16)]
    text = lowered(lambda x, w, scales: x @ (w.astype(x.dtype) * scales), *arguments_for(specs))
    assert len(dispatches_of(text)[1]) == count


def test_constant_weights_stay_narrow():
    x, w, scales = arguments_for([((1, 1024), F32), ((512, 1024), I8), ((512, 32), F32)])
    text = lowered(lambda x: by_blocks(x, jnp.asarray(w), jnp.asarray(scales)), x)
    assert len(refc.compile_str(text, ["cuda"])) < 2 * w.nbytes
    assert len(dispatches_of(text)[1]) == 1


@pytest.mark.parametrize("shape", ["8, 50257", "rows, columns"])
def test_a_long_softmax_stores_only_its_result(shape):
    [dispatch] = dispatches_of(exported(jax.nn.softmax, shape))[1]
    assert len(dispatch.results) == 1


@pytest.mark.parametrize(
    ("shape", "k", "sorts"),
    [((4, 50257), 50, True), ((4, 50257), 2, False), ((4096, 50257), 50, False)],
)
def test_a_top_k_sorts_where_that_takes_less_time(shape, k, sorts):
    text = lowered(lambda x: lax.top_k(x, k), jax.ShapeDtypeStruct(shape, F32))
    assert ("iree_linalg_ext.sort" in op_names(after(text, "convert-to-linalg", ANY_GPU))) == sorts


def test_a_map_stays_ahead_of_an_update_to_what_it_reads():
    text = lowered(read_before_an_update, *arguments_for([((9, 64), F32), ((5, 64), F32)]))
    assert len(dispatches_of(text)[1]) == 3
