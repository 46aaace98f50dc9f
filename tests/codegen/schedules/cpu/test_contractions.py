"""Contractions of awkward sizes and layouts give on the CPU what they give on the reference."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support import (
    after,
    assert_close,
    assert_passes_keep_meaning,
    assert_targets_agree,
    compiled,
    exported,
    lowered,
    op_names,
    random_array,
    run,
)

SIZES = (0, 1, 2, 7, 13, 17, 31, 33, 64, 67, 101, 129)
TRANSPOSITIONS = list(itertools.product(("mk", "km"), ("kn", "nk"), ("mn", "nm")))


def assert_agrees(instruction_set, function, *arguments, tolerance=1e-5):
    text = lowered(function, *arguments)
    results = compiled(text, "cpu", f"--target-cpu={instruction_set}").results(*arguments)
    assert_close(results, run(text, *arguments, target="reference"), tolerance)


def einsums(random, formulas, sizes_of, dtype=np.float32):
    """One function with all the products, and its arguments."""
    arguments = []
    for formula in formulas:
        sizes = sizes_of()
        for letters in formula.partition("->")[0].split(","):
            arguments.append(random_array(random, [sizes[x] for x in letters], dtype))

    def function(*xs):
        return [jnp.einsum(*case) for case in zip(formulas, xs[::2], xs[1::2], strict=True)]

    return function, *arguments


@pytest.mark.parametrize("seed", range(2))
def test_every_transposition_at_odd_sizes(instruction_set, seed):
    random = np.random.default_rng(seed)
    formulas = ["{},{}->{}".format(*letters) for letters in TRANSPOSITIONS]
    case = einsums(
        random, formulas, lambda: dict(zip("mnk", random.choice(SIZES[2:], 3), strict=True))
    )
    assert_agrees(instruction_set, *case)


def test_each_dimension_may_be_empty_or_single(instruction_set):
    shapes = iter([s for s in itertools.product((0, 1, 37), repeat=3) if s.count(37) >= 1])
    random, formulas = np.random.default_rng(0), ["mk,kn->mn"] * 19
    case = einsums(random, formulas, lambda: dict(zip("mnk", next(shapes), strict=True)))
    assert_agrees(instruction_set, *case)


def test_batches_in_any_position(instruction_set):
    random = np.random.default_rng(3)

    def shuffled(letters):
        return "".join(random.permutation(list(letters)))

    formulas = [f"{shuffled('bmkl')},{shuffled('bkln')}->{shuffled('bmn')}" for _ in range(6)]
    case = einsums(
        random, formulas, lambda: dict(zip("bmnkl", random.choice(SIZES[1:7], 5), strict=True))
    )
    assert_agrees(instruction_set, *case)


def test_sizes_past_one_block(instruction_set):
    shapes = iter([(1031, 67, 41), (37, 1061, 601), (3, 263, 1201), (211, 5, 1301)])
    formulas = ["mk,kn->mn", "km,nk->mn", "mk,kn->mn", "mk,kn->nm"]
    case = einsums(
        np.random.default_rng(4), formulas, lambda: dict(zip("mnk", next(shapes), strict=True))
    )
    assert_agrees(instruction_set, *case)


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(np.float64, 1e-13), (np.int32, 0), (np.int8, 0), (np.float16, 1e-3), (jnp.bfloat16, 8e-3)],
)
def test_other_element_types(dtype, tolerance):
    sizes = {"m": 19, "n": 67, "k": 53}
    case = einsums(np.random.default_rng(5), ["mk,kn->mn"], lambda: sizes, dtype)
    assert_agrees("host", *case, tolerance=tolerance)


@pytest.mark.parametrize("seed", range(2))
def test_convolutions_with_an_epilogue(instruction_set, seed):
    random, forms, arguments = np.random.default_rng(seed), [], []
    for layout in [("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")] * 2:
        groups = int(random.choice([1, 1, 3]))
        depth, filters = random.choice([1, 5, 19], 2)
        image = {"N": random.integers(1, 4), "H": 11, "W": 17, "C": depth * groups}
        kernel = {"H": random.integers(1, 4), "W": 3, "I": depth, "O": filters * groups}
        arguments.append(random_array(random, [image[x] for x in layout[0]]))
        arguments.append(random_array(random, [kernel[x] for x in layout[1]]))
        strides, before, within = random.integers(1, 3, (3, 2)).tolist()
        padding = random.integers(-1, 3, (2, 2)).tolist()
        forms.append((strides, padding, before, within, layout, groups))

    def function(*xs):
        cases = zip(xs[::2], xs[1::2], forms, strict=True)
        return [jnp.maximum(lax.conv_general_dilated(x, w, *form) + 1, 0) for x, w, form in cases]

    assert_agrees(instruction_set, function, *arguments)


def test_dilated_inputs_skip_their_zeros_but_not_a_weight_that_is_not_finite():
    random, layout = np.random.default_rng(8), ("NHWC", "HWIO", "NHWC")
    x, w = random_array(random, (2, 5, 6, 4)), random_array(random, (3, 4, 4, 17))
    x[1, 2, 2, 0], w[1, 2, 0, 3], w[0, 0, 1, 5] = np.inf, np.inf, np.nan

    def function(x, w):
        forms = ((2, 2), [(2, 1), (1, 3)]), ((3, 1), [(-1, 4), (0, 0)]), ((2, 4), [(0, 0), (5, 2)])
        return [
            lax.conv_general_dilated(x, w, (1, 1), padding, steps, None, layout)
            for steps, padding in forms
        ]

    text = lowered(function, x, w)
    assert op_names(after(text, "skip-holes")).count("flow.tensor.reshape") == 3
    assert_passes_keep_meaning(text, x, w)
    assert_close(run(text, x, w), run(text, x, w, target="reference"))


def test_a_dilated_input_may_leave_one_product_for_each_result():
    random = np.random.default_rng(10)

    def function(x, w):
        return lax.conv_general_dilated(x, w, (1, 1), [(1, 1)] * 2, (2, 2))

    x, w = random_array(random, (1, 1, 9, 20)), random_array(random, (7, 1, 2, 2))
    assert_targets_agree(lowered(function, x, w), x, w)


def test_short_lines_of_an_image_share_panels(instruction_set):
    random = np.random.default_rng(9)
    x, w = random_array(random, (2, 70, 13, 11)), random_array(random, (24, 70, 3, 3))

    def function(x, w):
        return [lax.conv(x, w, (n, n), "SAME") for n in (1, 2)]

    assert_agrees(instruction_set, function, x, w)


def test_one_artifact_serves_all_sizes_of_every_transposition(instruction_set):
    def function(x, y, xt, yt):
        return x @ y, x @ yt.T, (xt.T @ y).T, xt.T @ yt.T

    text = exported(function, "m, k", "k, n", "k, m", "n, k")
    native = compiled(text, "cpu", f"--target-cpu={instruction_set}")
    random, reference = np.random.default_rng(6), compiled(text, "reference")
    for m, n, k in [*random.choice(SIZES[1:], (25, 3)), (300, 1, 700), (1, 600, 5)]:
        arguments = [random_array(random, shape) for shape in ((m, k), (k, n), (k, m), (n, k))]
        assert_close(native(*arguments), reference(*arguments))


def test_constant_weights_are_packed_while_compiling(instruction_set, tmp_path):
    random = np.random.default_rng(7)
    shapes = (701, 70), (67, 701), (3, 3, 19, 37), (701, 701), (9, 701), (1, 9, 8, 19)
    plain, transposed, kernel, shared, *arguments = (
        random_array(random, shape) for shape in shapes
    )

    def function(x, image):
        layout = ("NHWC", "HWIO", "NHWC")
        convolved = lax.conv_general_dilated(image, kernel, (1, 1), "SAME", None, None, layout)
        return (
            x @ plain,
            transposed @ x.T,
            convolved,
            x @ shared + jnp.asarray(shared)[jnp.argmax(x[0])],
        )

    text = lowered(function, *arguments)
    # Products with this few results would be split along their depth, and read in place.
    flags = f"--target-cpu={instruction_set}", "--disable=split-reductions"
    native = compiled(text, "cpu", *flags, f"--dump-kernels={tmp_path}")
    assert_close(native(*arguments), run(text, *arguments, target="reference"))
    kernels = [path.read_text() for path in sorted(tmp_path.glob("contract*"))]
    assert len(kernels) == 4
    assert not any("panels" in source for source in kernels[:3])


def test_a_dynamic_number_of_rows_times_a_matrix_narrower_than_a_tile():
    random = np.random.default_rng(0)
    x, w = random_array(random, (50, 16)), random_array(random, (16, 40))
    assert_close(run(exported(lambda x, w: x @ w, "n, 16", "16, 40"), x, w), [x @ w])
