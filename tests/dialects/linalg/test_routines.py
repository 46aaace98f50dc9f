"""LAPACK's residual bounds hold for the compiled routines, on hard matrices."""

import numpy as np
import pytest

from tests import small_matrices as checks
from tests.small_matrices import adjoint, call_text
from tests.support import assert_close, random_array, run


@pytest.mark.parametrize(
    "case", [("cpu", "f", 4, 4), ("cpu", "D", 3, 5), ("cpu", "d", 17, 9), ("opencl", "F", 3, 3)]
)
def test_lu(case):
    checks.check_getrf(*case)


@pytest.mark.parametrize("case", [("cpu", "f", 16, "L"), ("cpu", "D", 5, "U")])
def test_cholesky(case):
    checks.check_potrf(*case)


@pytest.mark.parametrize("case", ["fLLNN", "FRLCN", "dLUTU", "DRUNN"])
def test_triangular_solves(case):
    dtype, side, uplo, trans_x, diag = case
    checks.check_trsm("cpu", dtype, 5, 3, side=side, uplo=uplo, trans_x=trans_x, diag=diag)


@pytest.mark.parametrize("case", [("cpu", "F", 5, 3), ("cpu", "d", 4, 6)])
def test_qr(case):
    checks.check_qr(*case)


@pytest.mark.parametrize(
    "case", [("cpu", "f", 9, "L"), ("cpu", "D", 4, "U"), ("opencl", "f", 3, "L", "N")]
)
def test_eigenvalues(case):
    checks.check_syevd(*case)


@pytest.mark.parametrize(
    "case", [("cpu", "f", 6, 7, "A"), ("cpu", "D", 6, 3, "S"), ("opencl", "d", 3, 3, "N")]
)
def test_singular_values(case):
    checks.check_gesdd(*case)


@pytest.mark.parametrize(
    ("name", "dtype", "shapes", "options"),
    [
        ("getrf", "D", [(3, 5)], {}),
        ("geqrf", "F", [(5, 3)], {}),
        ("ormqr", "F", [(4, 3), (3,), (2, 4)], {"left": False, "transpose": True}),
        ("ormqr", "F", [(4, 3), (2,), (4, 2)], {"left": True, "transpose": True}),
        ("syevd", "D", [(4, 4)], {"mode": "V", "uplo": "U"}),
        ("gesdd", "D", [(6, 3)], {"mode": "S"}),
    ],
)
def test_pivots_and_signs_are_those_of_lapack(name, dtype, shapes, options):
    random = np.random.default_rng(3)
    operands = [random_array(random, (21, *shape), dtype) for shape in shapes]
    if name == "syevd":
        operands[0] += adjoint(operands[0])
    text, first = call_text(name, dtype, shapes, **options), name == "gesdd"
    expected = run(text, *operands, target="reference")
    assert_close(run(text, *operands)[first:], expected[first:], 1e-4)
