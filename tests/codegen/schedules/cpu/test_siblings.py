"""Products of one input with several weights are one dispatch, and give what they gave apart."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc
from tests.gpus import device_for
from tests.support import (
    assert_close,
    assert_passes_keep_meaning,
    assert_targets_agree,
    dispatches_in,
    exported,
    lowered,
    random_array,
    run,
)


def projections(x, a, b, c, bias):
    queries = (x @ a + bias).reshape(x.shape[0], -1, 1)
    return queries, x @ b, jnp.tanh(x @ c).T


def gated(x, a, b, c, bias):
    return jax.nn.silu(x @ a) * (x @ b), x @ c + bias


def arguments_for(rows, depth, columns):
    random, shapes = np.random.default_rng(0), [(rows, depth), *[(depth, columns)] * 3, (columns,)]
    return [random_array(random, shape) / 4 for shape in shapes]


@pytest.mark.parametrize("form", [projections, gated])
@pytest.mark.parametrize("size", [(70, 150, 203), (1, 100, 320), (3, 5, 2)], ids=str)
def test_weights_as_arguments(form, size):
    arguments = arguments_for(*size)
    assert_targets_agree(lowered(form, *arguments), *arguments)


@pytest.mark.parametrize("constants", [1, 3])
def test_weights_as_constants(constants):
    x, *rest = arguments_for(40, 90, 130)
    fixed, given = rest[:constants], rest[constants:]
    text = lowered(lambda x, *given: gated(x, *fixed, *given), x, *given)
    assert dispatches_in(text) == 1
    assert_targets_agree(text, x, *given)


def test_any_number_of_rows():
    text = exported(gated, "n, 90", *["90, 130"] * 3, "130")
    assert dispatches_in(text) == 1
    for rows in (1, 7, 300):
        assert_targets_agree(text, *arguments_for(rows, 90, 130))


def test_a_product_that_needs_all_of_another_stays_apart():
    def crossed(x, a, b, c, bias):
        first = x @ a
        return x @ b + first.T, (x @ c) * first.sum(), first @ c

    arguments = arguments_for(64, 64, 64)
    text = lowered(crossed, *arguments)
    assert dispatches_in(text) > 2
    assert_passes_keep_meaning(text, *arguments)
    assert_targets_agree(text, *arguments)


def test_flow_ir_compiles_again_for_any_target():
    arguments = arguments_for(9, 10, 11)
    text = lowered(gated, *arguments)
    assert_passes_keep_meaning(text, *arguments)
    flow = refc.compile_str(text, extra_args=["--compile-to=flow"])
    assert b'kind = "siblings"' in flow
    for target, device in (("cpu", None), ("opencl", device_for("opencl"))):
        main = refc.load(refc.compile_str(flow, [target]), device).main
        assert_close(main.results(*arguments), run(text, *arguments, target="reference"))
