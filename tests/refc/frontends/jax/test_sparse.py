import jax
import numpy as np
import pytest
from jax.experimental import sparse

import refc
from tests.gpus import device_for
from tests.support import assert_passes_keep_meaning, lowered, random_array


def matrix_of(random, shape, dtype, spare):
    """Some rows are empty, and `spare` entries are padding."""
    dense = random_array(random, shape, dtype) * (random.random(shape) < 0.3)
    dense[random.random(len(dense)) < 0.3] = 0
    return dense, sparse.BCSR.fromdense(dense, nse=np.count_nonzero(dense) + spare)


@pytest.mark.parametrize("target", ["cpu", "reference", "opencl"])
@pytest.mark.parametrize(
    ("shape", "width", "dtype", "spare"),
    [((33, 17), (), np.float32, 3), ((5, 40), (7,), np.int32, 0), ((0, 3), (2,), np.float32, 0)],
)
def test_a_product_is_the_dense_one(target, shape, width, dtype, spare):
    if target == "opencl":
        device_for(target)
    random = np.random.default_rng(0)
    dense, matrix = matrix_of(random, shape, dtype, spare)
    x = random_array(random, (shape[1], *width), dtype)
    found = refc.jit(lambda m, x: m @ x, target=target)(matrix, x)
    np.testing.assert_allclose(found, dense @ x, rtol=1e-5, atol=1e-5)


def test_every_pass_keeps_a_product_and_its_gradient():
    random = np.random.default_rng(1)
    _, matrix = matrix_of(random, (9, 6), np.float32, 2)

    def function(values, columns, starts, x):
        m = sparse.BCSR((values, columns, starts), shape=matrix.shape)
        return jax.grad(lambda x: ((m @ x) ** 2).sum() + (m.to_bcoo() @ x).sum())(x)

    arguments = *map(np.asarray, jax.tree.leaves(matrix)), random_array(random, (6, 2))
    text = lowered(function, *arguments)
    assert "cpu_csr_sparse_dense_ffi" in text
    assert b"host_call" not in refc.compile_str(text, extra_args=["--compile-to=flow"])
    assert_passes_keep_meaning(text, *arguments)
