"""Scatters and scans keep their meaning when they are spelled as IREE's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from refc.dialects.core.verifier import verify
from refc.lowering.export.spell_linalg_ext import spell_linalg_ext
from refc.lowering.text import parse, to_text
from tests.support import (
    after,
    assert_close,
    interpret,
    lowered,
    on_xla,
    op_names,
    random_array,
    run,
)

SCATTER, SCAN = "iree_linalg_ext.scatter", "iree_linalg_ext.scan"
PROGRAMS = {
    "rows_added": (lambda x, i: x.at[i].add(x[:5] * 2, mode="drop"), SCATTER),
    "columns_set": (lambda x, i: x.at[:, i[0]].set(x[:, 0], mode="drop"), SCATTER),
    "a_block_updated": (lambda x, i: jax.lax.dynamic_update_slice(x, -x[:2, :3], i[:2]), SCATTER),
    "complex_added": (lambda x, i: (x * 1j).at[i].add(x[:5] + 1j, mode="drop"), SCATTER),
    "a_function_applied": (lambda x, i: x.at[i].apply(jnp.sin, mode="drop"), SCATTER),
    "a_running_sum": (lambda x, i: jnp.cumsum(jnp.tile(x, 200), 1), SCAN),
    "a_reversed_maximum": (lambda x, i: jax.lax.cummax(jnp.tile(x, 200), 1, reverse=True), SCAN),
    "no_plain_total": (lambda x, i: jax.lax.cumlogsumexp(jnp.tile(x, 200), 1), "linalg.generic"),
}


def respelled(text):
    module = after(text, "convert-to-linalg")
    spell_linalg_ext(module)
    verify(module)
    assert not [name for name in op_names(module) if name.startswith("linalg_ext.")]
    return module


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_meaning_is_kept(name):
    (function, op), random = PROGRAMS[name], np.random.default_rng(0)
    arguments = random_array(random, (6, 4)), np.int32([1, 9, 1, 0, 5])
    module = respelled(lowered(function, *arguments))
    assert op in op_names(module)
    assert_close(interpret(module, *arguments), on_xla(function, *arguments))
    assert op_names(parse(to_text(module))).count(SCATTER) == op_names(module).count(SCATTER)


def test_updates_that_depend_on_each_other_become_a_reduction():
    text = """func.func @main(%x: tensor<3xi32>, %i: tensor<3x1xi32>) -> tensor<3xi32> {
      %r:2 = "stablehlo.scatter"(%x, %x, %i, %x, %x) ({
      ^bb0(%a: tensor<i32>, %b: tensor<i32>, %u: tensor<i32>, %v: tensor<i32>):
        %s = stablehlo.add %b, %u : tensor<i32>
        %p = stablehlo.multiply %a, %v : tensor<i32>
        stablehlo.return %s, %p : tensor<i32>, tensor<i32>
      }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
          scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
        : (tensor<3xi32>, tensor<3xi32>, tensor<3x1xi32>, tensor<3xi32>, tensor<3xi32>)
        -> (tensor<3xi32>, tensor<3xi32>)
      return %r#0 : tensor<3xi32> }"""
    arguments = np.int32([2, 3, 5]), np.int32([[1], [1], [3]])
    assert run(to_text(respelled(text)), *arguments, target="reference")[0].tolist() == [2, 9, 5]
