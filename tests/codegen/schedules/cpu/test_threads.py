"""One artifact divides its work for any number of threads, and gives the same bits on each."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import refc
from refc.abi import processors
from tests.support import assert_close, lowered, run

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def with_ties(count):
    values = np.array([-np.inf, -1, -0.0, 0.0, 2, 2, np.inf, np.nan], np.float32)
    return RANDOM.choice(values, count)


def attention(q, k, v):
    scores = jnp.exp(q @ k.mT)
    return (scores / scores.sum(-1, keepdims=True)) @ v


LONG = 70_001
PROGRAMS = {
    "sort": (jnp.argsort, floats(LONG)),
    "sort of ties": (jnp.argsort, with_ties(LONG)),
    "sort of extremes": (jnp.sort, RANDOM.choice(np.array([-(2**31), 2**31 - 1], "i4"), LONG)),
    "sort by two keys": (
        lambda *xs: lax.sort(xs, num_keys=2),
        *RANDOM.integers(-9, 9, (3, 2, LONG), np.int16),
    ),
    "argmax": (lambda x, y: (x.argmax(), y.argmin()), floats(9 * LONG).round(), with_ties(LONG)),
    "scatter": (
        lambda x, at, y: x.at[at].add(y, mode="drop"),
        floats(1 << 21),
        RANDOM.integers(-600, 600, LONG, np.int32) * 3997,
        floats(LONG),
    ),
    "scatter of rows": (
        lambda x, at, y: x.at[at].add(y),
        floats(50, 24),
        RANDOM.integers(0, 50, 9000, np.int32),
        floats(9000, 24),
    ),
    "columns": (lambda x, w: (x @ w, w.cumsum(0)), floats(70), floats(70, 9001)),
    "product": (jnp.matmul, floats(150, 200), floats(200, 333)),
    "attention": (attention, *floats(3, 3, 200, 16) / 2),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_any_number_of_threads_gives_the_same_bits(monkeypatch, name):
    function, *arguments = PROGRAMS[name]
    artifact, results = refc.compile_str(text := lowered(function, *arguments)), []
    monkeypatch.setattr(processors, "core_count", lambda: 64)
    for threads in ("1", "3", "64"):
        monkeypatch.setenv("REFC_THREADS", threads)
        results.append(refc.load(artifact).main.results(*arguments))
        assert [x.tobytes() for x in results[-1]] == [x.tobytes() for x in results[0]]
    assert_close(results[0], run(text, *arguments, target="reference"))
