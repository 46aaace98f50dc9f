import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from refc.dialects import linalg
from refc.dialects.core.op import walk
from tests.support import (
    after,
    assert_gives,
    assert_matches_xla,
    assert_passes_keep_meaning,
    exported,
    lowered,
    random_array,
)


def numbers(*shapes, dtype=np.complex64):
    random = np.random.default_rng(0)
    return [random_array(random, shape, dtype) for shape in shapes]


def movement(x, y):
    padded = jnp.pad(x.T[::-1], 1, constant_values=2 - 1j).reshape(-1)
    return jnp.concatenate([padded, y[jnp.array([2, 0])], np.array([1j, 3], x.dtype)]), x.ravel()


def reductions(x, y):
    return x.sum(1) * y, x.prod(0)


def updates(x, y):
    return x.at[jnp.array([2, 0, 2]), jnp.array([1, 1, 1])].multiply(y)


def sorting(x, y):
    return lax.sort((jnp.array([2, 0, 1]), y), num_keys=1)


def control(x, y):
    def step(held, row):
        return lax.cond(row[0] == x[1, 0], lambda: held * y, lambda: -held + row[1]), held

    return lax.scan(step, y, x)


def contractions(x, y):
    return x.T @ x, lax.conv(x[None], (x * y[:, None])[None, :, :2], (1,), "SAME"), y @ y


@pytest.mark.parametrize(
    "function", [movement, reductions, updates, sorting, control, contractions]
)
def test_complex_programs(function):
    arguments = numbers((3, 4), (3,), dtype=np.complex128 if function is movement else np.complex64)
    assert_matches_xla(function, *arguments)
    assert_passes_keep_meaning(lowered(function, *arguments), *arguments)


def test_a_complex_matmul_is_two_real_contractions():
    arguments = numbers((24, 40), (40, 32))
    module = after(lowered(jnp.matmul, *arguments), "split-complex")
    nests = [op.nest for op in walk(module) if isinstance(op, linalg.Structured)]
    assert sum(nest.factors() is not None for nest in nests) == 2
    assert_matches_xla(jnp.matmul, *arguments)


def test_dynamic_sizes():
    def function(x):
        return lax.fori_loop(0, 2, lambda _, held: held * x + 1j, x)

    text, [x] = exported(function, "n, 3", dtype=np.complex64), numbers((5, 3))
    assert_gives(text, [x], [(x * x + 1j) * x + 1j])
    assert_passes_keep_meaning(text, x)


def test_a_result_that_is_declared_dynamic_but_is_static():
    text = """func.func @main(%x: tensor<?x3xcomplex<f32>>) -> tensor<?x?xcomplex<f32>> {
      %y = stablehlo.negate %x : (tensor<?x3xcomplex<f32>>) -> tensor<?x?xcomplex<f32>>
      return %y : tensor<?x?xcomplex<f32>>
    }"""
    [x] = numbers((40, 3))
    assert_gives(text, [x], [-x])
