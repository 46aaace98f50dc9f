import sys
from itertools import product

import jax
import numpy as np
import pytest
from jax.lax import linalg

import refc
from refc.host import calls
from refc.runtime.cpu.frames import Frame
from tests.support import (
    assert_close,
    assert_gives,
    assert_passes_keep_meaning,
    compiled,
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


def natively(text):
    return compiled(text, "cpu", "--disable=compile-small-matrices")


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (linalg.eig, (3, 5, 5), np.float32),
        (linalg.svd, (2, 5, 3), np.complex128),
        (lambda a: linalg.qr(a, pivoting=True), (4, 3), np.float64),
        (lambda a: linalg.triangular_solve(a, a[:1], lower=True), (5, 5), np.float32),
    ],
)
def test_native_code_calls_lapack(function, shape, dtype, monkeypatch):
    a = random_array(np.random.default_rng(3), shape, dtype)
    monkeypatch.setattr(Frame, "call", None)
    assert_close(list(natively(lowered(function, a)).results(a)), on_xla(function, a), 1e-4)


def test_a_registered_function_replaces_the_routine(monkeypatch):
    a = np.eye(40, dtype=np.float32)
    monkeypatch.setattr(calls, "_registered", {})
    refc.register_custom_call("lapack_spotrf_ffi", lambda a, uplo: (3 * a, np.int32(0)))
    assert_close(run(lowered(linalg.cholesky, a), a), [3 * a])


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_every_kind_of_triangular_solve(dtype):
    names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
    kinds = [dict(zip(names, x, strict=True)) for x in product([False, True], repeat=5)]

    def function(a, b):
        sides = [(b if kind["left_side"] else b.T, kind) for kind in kinds]
        return [linalg.triangular_solve(a, x, **kind) for x, kind in sides]

    random = np.random.default_rng(4)
    a = random_array(random, (4, 4), dtype) + 9 * np.eye(4, dtype=dtype)
    for count in (1, 3):
        assert_reference_matches_xla(function, a, random_array(random, (4, count), dtype))


def test_a_shared_batch_spares_the_matrices_beside_one_that_is_not_finite():
    def function(a):
        return linalg.svd(a, compute_uv=False)

    a = random_array(np.random.default_rng(5), (50, 20, 20), np.float64)
    a[7, 19, 19], a[31, 0, 0] = np.nan, np.inf
    expected = np.linalg.svd(np.nan_to_num(a, posinf=0), compute_uv=False)
    expected[[7, 31]] = np.nan
    np.testing.assert_allclose(natively(lowered(function, a))(a), expected, 1e-9)


def test_a_routine_is_bound_once_for_as_long_as_its_sizes_last(monkeypatch):
    def function(a):
        return jax.lax.fori_loop(0, 5, lambda _, x: linalg.cholesky(x @ x.T), a)

    bound, bind = [], Frame.bind
    monkeypatch.setattr(Frame, "bind", lambda *args: (bound.append(args[2][0].shape), bind(*args)))
    main = natively(exported(function, "n, n"))
    for n in (3, 3, 40, 3):
        a = np.tril(np.ones((n, n), np.float32))
        assert_close([main(a)], [a])
    assert bound == [(3, 3), (40, 40), (3, 3)]


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_result_that_is_too_small_is_refused(target):
    text = """
func.func @main(%a: tensor<40x40xf32>) -> tensor<4xi32> {
  %r:3 = stablehlo.custom_call @lapack_sgetrf_ffi(%a) : (tensor<40x40xf32>) -> (tensor<40x40xf32>, tensor<4xi32>, tensor<i32>)
  return %r#1 : tensor<4xi32>
}"""  # noqa: E501
    with pytest.raises(refc.ExecutionError, match=r":3:.*4xi32.*LAPACK needs.*40xi32"):
        run(text, np.eye(40, dtype=np.float32), target=target)


def test_only_an_artifact_that_binds_lapack_has_the_newer_format():
    text = lowered(linalg.cholesky, np.eye(40, dtype=np.float32))
    for flags, version in ([], 3), (["--disable=transpose-for-lapack"], 2):
        assert refc.compile_str(text, ["cpu"], extra_args=flags)[8] == version
