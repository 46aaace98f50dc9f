import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import linalg

import refc
from refc.host import calls
from tests.gpus import compiled_for
from tests.small_matrices import adjoint, call_text
from tests.support import (
    after,
    assert_close,
    assert_passes_keep_meaning,
    compiled,
    lowered,
    on_xla,
    op_names,
    random_array,
    run,
)


def ops_after_the_pass(text):
    return op_names(after(text, "compile-small-matrices"))


@pytest.mark.parametrize(
    ("batch", "n", "is_compiled"),
    [(1, 16, True), (1, 17, False), ("?", 32, True), ("?", 33, False), (32, 64, True)],
)
def test_longer_batches_compile_larger_matrices(batch, n, is_compiled):
    names = ops_after_the_pass(call_text("getrf", "f", [(n, n)], batch))
    assert ("linalg_ext.small_matrices" in names) == is_compiled == ("flow.host_call" not in names)


@pytest.mark.parametrize("shape", [(3, 3), (3, 1, 3, 3)])
def test_small_matrices_need_no_scipy(shape, monkeypatch):
    def function(a):
        return jnp.linalg.inv(a), jnp.linalg.eigvalsh(a), jnp.linalg.qr(a)

    a = random_array(np.random.default_rng(0), shape)
    text, expected = lowered(function, a), on_xla(function, a)
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert_close(run(text, a), expected, 1e-4)


@pytest.mark.parametrize(("target", "dtype"), [("cpu", "F"), ("opencl", "f")])
def test_a_tiny_matrix_in_a_loop_becomes_maps(target, dtype):
    def step(_, a):
        factor = linalg.cholesky(a @ adjoint(a) + jnp.eye(2, dtype=dtype))
        solved = linalg.triangular_solve(factor, a, left_side=True, lower=True)
        return None, (linalg.lu(a), linalg.qr(a), solved)

    def function(steps):
        return jax.lax.scan(step, None, steps)

    steps = random_array(np.random.default_rng(1), (9, 2, 3), dtype)
    steps[0] = 0
    text = lowered(function, steps)
    assert not {"flow.host_call", "linalg_ext.small_matrices"} & set(ops_after_the_pass(text))
    main = compiled(text) if target == "cpu" else compiled_for(target, text)
    assert_close(list(main.results(steps)), on_xla(function, steps), 1e-4)


def test_each_pass_keeps_the_meaning():
    a = random_array(np.random.default_rng(2), (2, 3, 3), np.complex64)
    text = call_text("potrf", "F", [(3, 3)], uplo="U")
    assert_passes_keep_meaning(text, a @ adjoint(a) + np.eye(3, dtype="F"))


def test_batches_that_differ_are_refused():
    text = call_text("trsm", "f", [(2, 2), (2, 1)], side="L", uplo="L", trans_x="N", diag="N")
    with pytest.raises(refc.ExecutionError, match="needs equal sizes, but has 3 and 2"):
        run(text, np.ones((3, 2, 2), "f"), np.ones((2, 2, 1), "f"))


def test_a_registered_function_replaces_the_routine(monkeypatch):
    monkeypatch.setitem(calls._registered, "lapack_sgeqrf_ffi", lambda a: (-a, a[:, 0]))
    a = np.ones((1, 2, 2), "f")
    assert_close(run(call_text("geqrf", "f", [(2, 2)]), a), [-a, a[:, 0]])
