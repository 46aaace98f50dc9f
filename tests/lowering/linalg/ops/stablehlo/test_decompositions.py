"""XLA's own custom calls for linear algebra, as JAX prints them for a TPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import linalg

import refc
from tests.support import assert_gives, assert_passes_keep_meaning, on_xla, random_array, run


def for_tpu(function, shape, dtype):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), dtype)
    return jax.export.export(jax.jit(function), platforms=["tpu"])(spec).mlir_module()


def factors(a):
    return linalg.lu(a), linalg.qr(a)


@pytest.mark.parametrize(
    ("declared", "shape", "dtype"),
    [("b, 5, 3", (2, 5, 3), np.complex64), ("20, 30", (20, 30), np.float32)],
)
def test_lu_and_qr_match_xla_at_any_size(declared, shape, dtype):
    a, text = (
        random_array(np.random.default_rng(0), shape, dtype),
        for_tpu(factors, declared, dtype),
    )
    assert all(f"@{name}" in text for name in ("Qr", "LuDecomposition", "ProductOfElementary"))
    assert_gives(text, [a], on_xla(factors, a), 1e-4)


@pytest.mark.parametrize(("n", "lower"), [(3, False), (20, True)])
def test_eigh_reads_one_triangle(n, lower):
    def function(a):
        return linalg.eigh(a, lower=lower, symmetrize_input=False)

    a = random_array(np.random.default_rng(1), (2, n, n))
    text = for_tpu(function, f"2, {n}, {n}", np.float32)
    assert "@Eigh" in text
    assert_gives(text, [a], on_xla(function, a), 1e-3)


QR = """
func.func @main(%a: tensor<2x1xbf16>) -> tuple<tensor<2x1xbf16>, tensor<1xbf16>> {
  %r = stablehlo.custom_call @Qr(%a) : (tensor<2x1xbf16>) -> tuple<tensor<2x1xbf16>, tensor<1xbf16>>
  return %r : tuple<tensor<2x1xbf16>, tensor<1xbf16>>
}"""


def test_results_may_be_a_tuple_and_floats_narrow():
    a = np.array([[3], [4]], jnp.bfloat16)
    expected = [np.array(x, jnp.bfloat16) for x in ([[-5], [0.5]], [1.6])]
    assert_gives(QR, [a], expected, 0)


def test_each_pass_keeps_the_meaning():
    a = random_array(np.random.default_rng(2), (2, 3, 2), np.complex64)
    assert_passes_keep_meaning(for_tpu(linalg.lu, "b, 3, 2", np.complex64), a)


def test_wrong_results_are_refused():
    with pytest.raises(refc.CompileError, match=r":3:.*results of @Qr"):
        run(QR.replace("<1xbf16>", "<2xbf16>"))
