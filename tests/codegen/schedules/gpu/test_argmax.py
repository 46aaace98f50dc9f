"""An argmax is shared among threads, and still gives what its steps give one by one."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.codegen.schedules.forcing import compiled_with
from tests.gpus import GPU_TARGETS
from tests.support import lowered, run


def as_jax(held, place, x, k):
    keeps = (held > x) | (held != held)
    return jnp.where(keeps, held, x), jnp.where(keeps | (held == x) & (place < k), place, k)


def as_torch_mlir_in_linalg(held, place, x, k):
    """The position stops at the first NaN, and +0 beats -0 only in the value."""
    return lax.max(x, held), jnp.where(x > held, k, place)


def as_torch_mlir_in_stablehlo(held, place, x, k):
    """A NaN makes it begin again."""
    keeps = held >= x
    earlier = jnp.where(held == x, lax.min(place, k), jnp.where(keeps, place, k))
    return jnp.where(keeps, held, x), earlier


def last_of_the_least(held, place, x, k):
    return jnp.where(x <= held, x, held), jnp.where(x <= held, k, place)


def last_rise(held, place, x, k):
    """It only compares and selects, but is no argmax."""
    return x, jnp.where(x > held, k, place)


def searching(step, start):
    def function(x):
        places = lax.broadcasted_iota(np.int32, x.shape, 1)
        inits = jnp.array(start, x.dtype), np.int32(7)
        return lax.reduce((x, places), inits, lambda a, b: step(*a, *b), [1])

    return function


def rows_with_ties(dtype):
    """Each row draws from a few numbers of its own."""
    random = np.random.default_rng(0)
    numbers = np.array([-np.inf, -2, -1, -0.0, 0.0, 1e-40, 1, 2, np.inf, np.nan])
    rows = [random.choice(random.choice(numbers, 1 + n % 4), 301) for n in range(80)]
    rare = np.where(random.random((40, 301)) < 0.005, np.nan, random.standard_normal((40, 301)))
    return np.concatenate([rows, rare]).astype(dtype)


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        result, wanted = result.astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_array_equal(result, wanted)
        np.testing.assert_array_equal(
            np.signbit(result[wanted == 0]), np.signbit(wanted[wanted == 0])
        )


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("step", "start", "dtype"),
    [
        (as_jax, -np.inf, np.float32),
        (as_torch_mlir_in_linalg, -np.inf, np.float16),
        (as_torch_mlir_in_stablehlo, 1, np.float32),
        (last_of_the_least, 0, np.float64),
    ],
)
def test_ties_zeros_and_nans_keep_their_rules(step, start, dtype, target):
    x = rows_with_ties(dtype)
    text = lowered(searching(step, start), x)
    shared = compiled_with(target, text, teams=1, team_size=16, batch_size=2, pieces=2)
    assert_same(shared.results(x), run(text, x))


def test_steps_that_only_look_like_an_argmax_are_taken_in_order():
    x = rows_with_ties(np.float32)
    text = lowered(searching(last_rise, 0), x)
    assert_same(compiled_with("cuda", text).results(x), run(text, x))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint32, np.int64])
def test_integers_at_their_limits(dtype):
    limits = [False, True] if dtype is np.bool_ else [np.iinfo(dtype).min, np.iinfo(dtype).max, 1]
    x = np.random.default_rng(0).choice(np.array(limits, dtype), (6, 100))
    x[:2] = np.array(limits[:2], dtype)[:, None]
    main = compiled_with("cuda", lowered(lambda x: (x.argmax(1), x.argmin(1)), x), teams=1)
    np.testing.assert_array_equal(main.results(x), [x.argmax(1), x.argmin(1)])
