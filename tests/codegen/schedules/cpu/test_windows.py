import numpy as np
import pytest
from jax import lax

import refc
from tests.codegen.schedules.forcing import artifact_with
from tests.support import assert_close, exported, lowered, random_array, run


def sliding(text, **choices):
    return refc.load(artifact_with("cpu", text, sliding_windows=1, **choices)).main


def assert_slides_rightly(text, *arguments, **choices):
    results = sliding(text, **choices).results(*arguments)
    assert_close(list(results), run(text, *arguments, target="reference"))


def convolution(rank, groups, stride=1, dilation=1, padding=(1, 1)):
    space = "DHW"[-rank:]
    names = f"N{space}C", f"{space}IO", f"N{space}C"

    def convolve(x, filter, bias):
        steps = [stride] * rank, [padding] * rank, None, [dilation] * rank
        return (lax.conv_general_dilated(x, filter, *steps, names, groups) + bias).clip(-1)

    return convolve


# These are the groups, and each one's channels before and after.
GROUPS = [(32, 1, 1), (24, 1, 1), (5, 1, 1), (9, 1, 2), (5, 4, 4), (3, 8, 8), (2, 3, 24), (2, 8, 3)]


@pytest.mark.parametrize("seed", range(len(GROUPS)))
def test_a_depthwise_or_grouped_convolution(seed):
    random, (groups, before, after) = np.random.default_rng(seed), GROUPS[seed]
    rank, size = [(2, 3), (2, 5), (1, 9), (3, 2)][seed % 4]
    stride, dilation = random.integers(1, 3, 2)
    lengths = random.integers(2, 12, rank) + size * dilation
    shapes = (2, *lengths, groups * before), (*[size] * rank, before, groups * after)
    arguments = [random_array(random, shape) for shape in (*shapes, (groups * after,))]
    function = convolution(rank, groups, stride, dilation, tuple(random.integers(0, size, 2)))
    assert_slides_rightly(lowered(function, *arguments), *arguments)


def test_an_infinite_tap_gives_nan_in_the_padding():
    x, filter = np.ones((1, 4, 9, 16), np.float32), np.ones((3, 3, 1, 16), np.float32)
    filter[0, 1, 0, 0], filter[1, 2, 0, 1] = np.inf, np.nan
    arguments = x, filter, np.zeros(16, np.float32)
    assert_slides_rightly(lowered(convolution(2, 16), *arguments), *arguments, tile_columns=4)


def test_a_sum_whose_windows_do_not_overlap_is_left_to_other_schedules():
    text = lowered(lambda x: x.sum(1), np.zeros((9, 6, 32), np.float32))
    default, without = (
        refc.compile_str(text, extra_args=["--compile-to=kernel", *flags])
        for flags in ([], ["--disable=sliding-windows"])
    )
    assert default == without


def test_dynamic_rows_may_be_shorter_than_a_tile():
    text = exported(convolution(2, 20), "n, h, w, 20", "3, 3, 1, 20", "20")
    function, random = sliding(text), np.random.default_rng(0)
    for sizes in [(1, 1, 1), (2, 3, 5), (1, 11, 19)]:
        arguments = [random_array(random, x) for x in ((*sizes, 20), (3, 3, 1, 20), (20,))]
        expected = run(text, *arguments, target="reference")
        assert_close(list(function.results(*arguments)), expected)


@pytest.mark.parametrize(
    ("start", "combine", "dtype"), [(-np.inf, lax.max, np.float32), (0, lax.add, np.int32)]
)
def test_a_pool(start, combine, dtype):
    x = random_array(np.random.default_rng(0), (1, 9, 21, 19), dtype)
    x[0, 4, 4] = np.nan if dtype is np.float32 else 0

    def pool(x):
        return lax.reduce_window(x, dtype(start), combine, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    assert_slides_rightly(lowered(pool, x), x)
