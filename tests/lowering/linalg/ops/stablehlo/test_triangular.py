import itertools

import numpy as np

from tests.lowering.linalg.programs import assert_lowering_gives, assert_one_artifact_gives, program
from tests.support import (
    after,
    assert_gives,
    assert_passes_keep_meaning,
    op_names,
    random_array,
)

FLAGS = list(itertools.product(*[[True, False]] * 3, ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]))


def triangle(size, lower):
    mask = np.tri(size, dtype=bool)
    return mask if lower else mask.T


def cholesky(batch, size, lower, dtype=np.float32):
    """The unused triangle is NaN."""
    x = random_array(np.random.default_rng(0), (batch, size, size), dtype)
    a = x @ x.conj().mT + size * np.eye(size, dtype=dtype)
    op = f"stablehlo.cholesky $, lower = {str(lower).lower()}"
    return (
        op,
        [np.where(triangle(size, lower), a, np.nan)],
        [np.linalg.cholesky(a, upper=not lower)],
    )


def solve(batch, size, count, flags, dtype=np.float32):
    """The unused triangle is NaN, and so is a diagonal that stands for ones."""
    left, lower, unit, transpose = flags
    random, eye = np.random.default_rng(1), np.eye(size, dtype=dtype)
    a = random_array(random, (batch, size, size), dtype) / max(size, 2) + 2 * eye
    given = np.where(triangle(size, lower) & ~((eye == 1) & unit), a, np.nan)
    a = np.where(np.isnan(given), eye, a)
    a = {"NO_TRANSPOSE": a, "TRANSPOSE": a.mT, "ADJOINT": a.conj().mT}[transpose]
    x = random_array(random, (batch, size, count) if left else (batch, count, size), dtype)
    switches = f"left_side = {left}, lower = {lower}, unit_diagonal = {unit}".lower()
    attributes = f"{switches}, transpose_a = #stablehlo<transpose {transpose}>"
    return (
        f'"stablehlo.triangular_solve"($) {{{attributes}}}',
        [given, a @ x if left else x @ a],
        [x],
    )


def test_all_flags_on_the_interpreter():
    cases = [solve(2, 5, 3, flags, np.complex128) for flags in FLAGS]
    cases += [cholesky(2, 5, lower, np.complex128) for lower in (True, False)]
    assert_lowering_gives(*program(cases), 1e-14)


def test_several_blocks():
    assert_lowering_gives(
        *program([cholesky(2, 150, True), solve(1, 130, 20, FLAGS[7], np.float64)])
    )


def test_complex_numbers():
    assert_gives(
        *program([cholesky(2, 7, False, np.complex64), solve(2, 6, 1, FLAGS[2], np.complex64)])
    )


def test_passes_keep_the_meaning():
    text, arguments, _ = program([cholesky(1, 3, False)])
    assert_passes_keep_meaning(text, *arguments)


def test_dynamic_and_empty_sizes():
    sizes = (2, 70), (0, 3), (2, 0), (1, 1)
    cases = ([cholesky(*n, True), solve(*n, 2, FLAGS[0])] for n in sizes)
    assert_one_artifact_gives(*(program(pair, dynamic=True) for pair in cases))


def test_only_a_matrix_that_is_not_positive_definite_gives_nan():
    op, [a], [factor] = cholesky(4, 3, True)
    a[0, 1, 1], a[2, 2], a[3, 1, 0] = -1, 0, np.nan
    factor[[0, 2, 3]] = np.nan
    assert_gives(*program([(op, [a], [factor])], dynamic=True))


def test_the_size_does_not_change_the_number_of_ops():
    texts = (program([cholesky(1, size, True)])[0] for size in (130, 400))
    assert len({len(op_names(after(text, "convert-to-linalg"))) for text in texts}) == 1
