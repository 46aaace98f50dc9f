import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback

import refc

X = np.arange(4, dtype=np.float32)
# JAX raises a ValueError once a function is on its fast path.
FAILURES = refc.ExecutionError, jax.errors.JaxRuntimeError, ValueError


def test_ordered_callbacks_keep_their_order_in_loops_branches_and_calls(jit):
    def run(jit):
        seen = []

        def note(x):
            return io_callback(lambda x: seen.append(float(x)) or x + 1, x, x, ordered=True)

        def step(total, x):
            return lax.cond(x > 1, note, jnp.negative, total + x), note(-x)

        function = jit(lambda xs: lax.scan(step, note(xs[0]), xs))
        return jax.tree.map(np.ndarray.tolist, jax.device_get([function(X), function(X + 1)])), seen

    assert run(jit) == run(lambda function: function)


def test_it_prints_under_vmap(jit, capsys):
    jit(jax.vmap(lambda x: jax.debug.print("x={}", x, ordered=True)))(X[:2])
    jax.effects_barrier()
    assert capsys.readouterr().out == "x=0.0\nx=1.0\n"


def test_each_function_has_its_own_callbacks(jit):
    def adding(n):
        return jit(lambda x: jax.pure_callback(lambda x: np.asarray(x) + n, x, x))

    first, second = adding(1), adding(2)
    assert [float(f(X)[0]) for f in (first, second, first)] == [1, 2, 1]


def test_an_exception_arrives_and_the_next_call_works(jit):
    def checked(x):
        if x[0] > 0:
            raise ValueError("too large")
        return x

    function = jit(lambda x: jax.pure_callback(checked, x, x))
    with pytest.raises(FAILURES, match="too large"):
        jax.block_until_ready(function(X + 1))
    np.testing.assert_array_equal(function(X), X)


def test_a_pure_callback_that_nothing_reads_is_not_called(jit):
    function = jit(lambda x: (jax.pure_callback(lambda x: 1 / 0, x, x), x)[1])
    np.testing.assert_array_equal(function(X), X)


def test_a_callback_may_call_a_jitted_function(jit):
    double = jit(lambda x: x * 2)
    np.testing.assert_array_equal(jit(lambda x: jax.pure_callback(double, x, x))(X), X * 2)


def test_a_callback_is_freed_with_its_function(jit):
    def make():
        def callback(x):
            return x

        jax.block_until_ready(jit(lambda x: jax.pure_callback(callback, x, x))(X))
        return weakref.ref(callback)

    callback = make()
    jax.clear_caches()
    gc.collect()
    assert callback() is None


def test_outside_a_shard_map_one_rank_calls_back():
    inside, outside = [], []

    @refc.jit(target="reference")
    def function(x):
        x = io_callback(lambda x: outside.append(1) or np.asarray(x) + 10, x, x)

        def body(x):
            jax.debug.callback(lambda x: inside.append(float(x[0])), x)
            return x

        mesh = jax.sharding.AbstractMesh((2,), ("i",))
        return jax.shard_map(body, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))(x)

    np.testing.assert_array_equal(function(X), X + 10)
    assert (outside, sorted(inside)) == ([1], [10, 12])


def test_exported_text_cannot_call_back():
    text = jax.jit(lambda x: jax.pure_callback(np.sin, x, x)).lower(X).as_text()
    with pytest.raises(refc.CompileError, match="a JAX callback"):
        refc.compile_str(text)


def test_an_error_of_equinox_arrives(jit):
    equinox = pytest.importorskip("equinox")
    function = jit(lambda x: equinox.error_if(x, x[0] < 5, "too small"))
    np.testing.assert_array_equal(function(X + 5), X + 5)
    with pytest.raises(FAILURES, match="too small"):
        jax.block_until_ready(function(X))
