import sys

import jax
import numpy as np
import pytest
from jax.lax import linalg

import refc
from tests.support import (
    assert_close,
    assert_gives,
    assert_passes_keep_meaning,
    exported,
    lowered,
    on_xla,
    random_array,
    run,
)

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def of_any_matrix(a):
    packed, taus = jax._src.lax.linalg.geqrf(a)
    return (
        linalg.lu(a),
        linalg.qr(a),
        linalg.qr(a, full_matrices=False, pivoting=True),
        linalg.ormqr(packed, taus, a, transpose=True),
        linalg.ormqr(packed, taus, adjoint(a), left=False),
        linalg.svd(a),
        linalg.svd(a, full_matrices=False, algorithm=linalg.SvdAlgorithm.QR),
        linalg.svd(a, compute_uv=False),
    )


def of_square_matrix(a, positive):
    flags = {"left_side": True, "lower": True, "transpose_a": True, "conjugate_a": True}
    return (
        linalg.cholesky(positive, symmetrize_input=False),
        linalg.triangular_solve(positive, a, **flags),
        linalg.triangular_solve(positive, a, unit_diagonal=True),
        linalg.eigh(a, lower=False, symmetrize_input=False),
        linalg.eig(a),
        linalg.eig(a, compute_left_eigenvectors=False, compute_right_eigenvectors=False),
        linalg.schur(a),
        linalg.schur(a, compute_schur_vectors=False),
        linalg.hessenberg(a),
        linalg.tridiagonal(positive),
        linalg.tridiagonal(positive, lower=False),
        linalg.tridiagonal_solve(a[..., 0], positive[..., 0] + 9, a[..., -1], a),
    )


def assert_reference_matches_xla(function, *arguments):
    results = run(lowered(function, *arguments), *arguments, target="reference")
    assert_close(results, on_xla(function, *arguments), 1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2, 5, 3), (3, 4), (1, 1)])
def test_factorisations_match_xla(dtype, shape):
    a = random_array(np.random.default_rng(0), shape, dtype)
    assert_reference_matches_xla(of_any_matrix, a)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2, 1, 4, 4), (1, 1)])
def test_routines_for_square_matrices_match_xla(dtype, shape):
    a = random_array(np.random.default_rng(1), shape, dtype)
    assert_reference_matches_xla(
        of_square_matrix, a, a @ adjoint(a) + np.eye(shape[-1], dtype=dtype)
    )


@pytest.mark.parametrize("shape", [(0, 3, 3), (0, 0), (3, 0)])
def test_empty_batches_and_matrices(shape):
    assert_reference_matches_xla(lambda a: (linalg.lu(a), linalg.qr(a)), np.ones(shape, np.float32))


def test_a_matrix_that_fails_gives_nans_and_spares_the_rest_of_its_batch():
    a = np.array([[[1, 2], [2, 1]], [[np.nan, 0], [0, 1]], [[2, 1], [1, 2]]], np.float32)
    assert_reference_matches_xla(
        lambda a: (linalg.cholesky(a), linalg.svd(a, compute_uv=False), linalg.eig(a)), a
    )


def test_one_artifact_serves_every_batch_and_size():
    def function(a):
        return linalg.svd(a, compute_uv=False)

    text = exported(function, "batch, n, 3")
    for shape in (2, 4, 3), (5, 2, 3):
        a = random_array(np.random.default_rng(2), shape)
        assert_gives(text, [a], on_xla(function, a))
    assert_passes_keep_meaning(text, a)


def test_without_scipy_the_error_names_the_extra(monkeypatch):
    a = np.eye(2, dtype=np.float32)
    text = lowered(linalg.cholesky, a)
    monkeypatch.setitem(sys.modules, "scipy", None)
    with pytest.raises(refc.ExecutionError, match="pip install scipy"):
        run(text, a, target="reference")
