import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src import compiler
from jax.experimental.layout import Format, Layout

import refc
from refc.frontends.jax import handler, programs

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def compiled(monkeypatch):
    """Gains a weak reference to each program that refc compiles."""
    made, init = [], programs.Program.__init__

    def note(program, *arguments):
        made.append(weakref.ref(program))
        init(program, *arguments)

    monkeypatch.setattr(programs.Program, "__init__", note)
    return made


def test_results_are_jax_arrays_with_their_weak_types(enabled, compiled):
    function = jax.jit(lambda x, n: (x * 2, n + 1))
    doubled, next_one = function(X, 1)
    assert isinstance(doubled, jax.Array)
    assert (doubled.weak_type, next_one.weak_type, next_one) == (False, True, 2)
    gradient = jax.vmap(jax.grad(lambda x: function(x, 1)[0].sum()))(X)
    np.testing.assert_array_equal(gradient, np.full_like(X, 2))
    assert len(compiled) > 1


def test_a_block_switches_compilers_for_all_threads():
    calls = []
    refc.register_custom_call("only_in_refc", lambda x: calls.append(1) or x)
    function = jax.jit(lambda x: jax.ffi.ffi_call("only_in_refc", x)(x))
    for count in 1, 2:
        with pytest.raises(jax.errors.JaxRuntimeError, match="only_in_refc"):
            function(X)
        with refc.enable_for_jax(), ThreadPoolExecutor() as threads:
            np.testing.assert_array_equal(threads.submit(function, X).result(), X)
        assert len(calls) == count


def test_blocks_nest_and_compile_once_for_each_set_of_options(compiled):
    function = jax.jit(lambda x: x * 2)
    outer = refc.enable_for_jax()
    for _ in range(2):
        function(X)
        with refc.enable_for_jax(target="reference"):
            np.testing.assert_array_equal(function(X), X * 2)
    outer.disable()
    function(X)
    assert len(compiled) == 2


def test_only_small_eager_ops_stay_on_xla():
    with refc.enable_for_jax(target="reference", extra_args=["--iree-input-type=auto"]) as enabled:
        jnp.sin(X), jax.jit(jnp.cos)(X), jnp.negative(np.ones(1 << 18)), jax.grad(jnp.tan)(1.0)
        lax.while_loop(lambda n: n < 3, lambda n: n + 1, 0)
    found = {name: compiler for name, compiler, _ in enabled.programs}
    names = ["sin", "tan", "cos", "negative", "while"]
    assert [found[f"jit_{name}"] for name in names] == ["xla", "xla", "refc", "refc", "refc"]


def test_what_refc_cannot_compile_runs_on_xla_with_a_warning(enabled):
    from jax.experimental.buffer_callback import buffer_callback

    def fill(context, out, x):
        np.asarray(out)[...] = 7

    with pytest.warns(refc.FallbackWarning, match=r"test_enabling\.py:\d+:\d+: XLA runs"):
        assert jax.jit(lambda x: buffer_callback(fill, jax.typeof(x))(x))(X)[0, 0] == 7
    assert any(p.compiler == "xla" and "unknown target" in p.reason for p in enabled.programs)


@pytest.mark.parametrize("in_place", [True, False])
def test_a_result_takes_the_buffer_of_a_donated_array(enabled, in_place):
    step = jax.jit(lambda x: x.at[0].set(9) if in_place else x[::-1] + x, donate_argnums=0)
    x, expected = jnp.arange(5000.0) + 0, np.arange(5000.0)
    for _ in range(3):
        address, old, x = x.unsafe_buffer_pointer(), x, step(x)
        assert old.is_deleted()
        assert x.unsafe_buffer_pointer() == address
        expected = np.r_[9, expected[1:]] if in_place else expected[::-1] + expected
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("size", [0, 5, 70_001])
def test_donated_arrays_may_feed_each_other(enabled, size):
    def step(x, y, z, n):
        return y[::-1] + x, x - z[::-1], z, n + 1

    expected = *np.random.default_rng(size).integers(0, 9, (3, size), np.int32), np.int32(0)
    state, jitted = jax.tree.map(jnp.array, expected), jax.jit(step, donate_argnums=range(4))
    for _ in range(4):
        state, expected = jitted(*state), step(*expected)
    np.testing.assert_equal(jax.device_get(state), expected)


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_every_kind_of_element_passes_through(target):
    dtypes = [bool, jnp.int4, jnp.uint2, jnp.float4_e2m1fn, jnp.bfloat16, jnp.complex64]
    arrays = [(X - 2).astype(np.int8).astype(dtype) for dtype in dtypes] + [X[:0]]
    function = jax.jit(lambda xs, key: ([x[:, ::-1] for x in xs], key[None]))
    with refc.enable_for_jax(target=target):
        results, keys = function(arrays, jax.random.key(3))
    for result, x in zip(results, arrays, strict=True):
        np.testing.assert_array_equal(np.asarray(result), x[:, ::-1], strict=True)
    assert keys[0] == jax.random.key(3)


def test_layouts_are_kept(enabled):
    columns = Format(Layout((1, 0)), jnp.zeros(()).sharding)
    result = jax.jit(lambda x: x * 2, out_shardings=columns)(jax.device_put(X, columns))
    assert result.format.layout.major_to_minor == (1, 0)
    np.testing.assert_array_equal(result, X * 2)


def test_a_small_call_needs_no_python(enabled, monkeypatch):
    function = jax.jit(lambda x: x * 2)
    function(X)
    monkeypatch.delattr(handler.NativeProgram, "serve")
    np.testing.assert_array_equal(function(X + 1), 2 * X + 2)


def test_calls_may_come_from_several_threads(enabled):
    function = jax.jit(lambda x, n: lax.fori_loop(0, n, lambda _, x: x[::-1] + 1, x))

    def work(n):
        return all(function(X, 2 * n)[0, 0] == 2 * n for _ in range(50))

    work(0)
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, [1, 5000, 3, 7] * 2))


def test_a_failure_arrives_and_the_next_call_works(enabled):
    refc.register_custom_call("positive", lambda x: x if x.min() >= 0 else 1 / 0)
    function = jax.jit(lambda x: jax.ffi.ffi_call("positive", x)(x))
    for _ in range(2):
        np.testing.assert_array_equal(function(X), X)
        with pytest.raises(ValueError, match=r"enabling\.py:.*ZeroDivisionError"):
            function(-X).block_until_ready()


def test_a_program_is_freed_with_its_function(enabled, compiled):
    jax.jit(lambda x: x * 2)(X).block_until_ready()
    gc.collect()
    assert [program() for program in compiled] == [None]


@pytest.mark.parametrize("replacement", [None, lambda module, options: None])
def test_a_moved_hook_is_an_error(monkeypatch, replacement):
    monkeypatch.delattr(compiler, "compile_or_get_cached")
    if replacement:
        monkeypatch.setattr(compiler, "compile_or_get_cached", replacement, raising=False)
    with pytest.raises(refc.Error, match=r"cannot hook into JAX.*compile_or_get_cached"):
        refc.enable_for_jax()


def test_a_hook_that_is_never_called_is_an_error(monkeypatch):
    from jax._src.interpreters import pxla

    original = compiler.compile_or_get_cached
    original = getattr(original, "_original", original)
    monkeypatch.setattr(compiler, "compile_or_get_cached", original)
    monkeypatch.setattr(pxla, "compiler", SimpleNamespace(**vars(compiler)))
    with pytest.raises(refc.Error, match="no longer compiles through"):
        refc.enable_for_jax()


def test_wrong_options_are_refused_at_once():
    for options in {"target": "abacus"}, {"extra_args": ["--abacus"]}:
        with pytest.raises(refc.CompileError, match="abacus"):
            refc.enable_for_jax(**options)


_SCRIPT = """
import signal, sys, jax, numpy as np, pytest, refc

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
x = jax.device_put(np.ones((500, 500), np.float32))
slow = jax.jit(lambda x: (x @ x @ x)[0, :3]).lower(x).compile()  # XLA queues its calls.
double = jax.jit(lambda x: x * 2)
double(slow(x))
enabled = refc.enable_for_jax()
assert double(slow(x))[0] == 500_000
assert ("jit__lambda", "refc", "") in enabled.programs

with pytest.warns(refc.FallbackWarning, match="2 of JAX's devices"):
    assert jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(np.ones(2))[0] == 2

endless = jax.jit(lambda n: jax.lax.while_loop(lambda n: n > 0, lambda n: n ^ 2, n))
signal.signal(signal.SIGALRM, signal.default_int_handler)
for function in endless, jax.jit(lambda n: jax.pure_callback(abs, n, endless(n))):
    function(0).block_until_ready()
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        function(1)
    assert function(0) == 0

# A callback computes with JAX while its own call is in XLA's queue.
nested = jax.jit(lambda v: jax.pure_callback(lambda v: v + slow(x), v, v))
nested(np.zeros(3, np.float32))
assert nested(slow(x))[0] == 500_000
for _ in range(10):
    nested(double(slow(x)))  # These are still queued at exit.
"""


def test_a_process_with_queued_calls_a_persistent_cache_and_an_interrupt(tmp_path):
    subprocess.run([sys.executable, "-c", _SCRIPT, tmp_path], check=True, timeout=200)


def test_a_flax_script_trains_as_on_xla():
    nnx, optax = pytest.importorskip("flax.nnx"), pytest.importorskip("optax")

    @nnx.jit
    def step(model, optimizer):
        loss, gradients = nnx.value_and_grad(lambda model: (model(X) ** 2).mean())(model)
        optimizer.update(model, gradients)
        return loss

    model = nnx.Linear(3, 1, rngs=nnx.Rngs(0))
    state = model, nnx.Optimizer(model, optax.sgd(0.01), wrt=nnx.Param)
    other = nnx.clone(state)
    expected = [step(*other) for _ in range(5)]
    with refc.enable_for_jax() as enabled:
        np.testing.assert_allclose([step(*state) for _ in range(5)], expected, rtol=1e-5)
    assert ("jit_step", "refc", "") in enabled.programs
