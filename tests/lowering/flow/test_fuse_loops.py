import math
import re
from itertools import starmap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import refc
from refc.codegen.machine import ANY_GPU
from refc.dialects import flow, stream
from refc.dialects.core.op import walk
from refc.dialects.upstream import scf
from refc.dialects.upstream.func import functions
from refc.lowering.flow import fuse_loops
from refc.lowering.flow.sequences import costs
from refc.lowering.flow.sequences.trip_counts import TripCounts
from tests.lowering.flow.loop_programs import random_program
from tests.support import (
    after,
    assert_close,
    assert_gives,
    assert_passes_keep_meaning,
    compiled,
    exported,
    lowered,
    on_xla,
    run,
)

X = np.random.default_rng(0).standard_normal((40, 3), np.float32)


def host_work(text, **options):
    """The kinds of the dispatches in the host's loops, and of those outside them."""
    [main] = functions(after(text, "deduplicate-executables", **options))
    found = {True: [], False: []}
    for op in walk(main):
        if isinstance(op, flow.Dispatch):
            found[op.parent is not main.body].append(str(op.function.kind))
    return found[True], found[False]


def filtered(xs):
    def step(state, x):
        cov = 0.5 * state[1] @ state[1].T + jnp.eye(3, dtype=np.float32) / 8
        mean = lax.cond(x[0] > 0, lambda: cov @ (x - state[0]), lambda: jnp.sort(state[0]))
        return (mean, cov), mean.sum()

    return lax.scan(step, (xs[0], jnp.eye(3, dtype=np.float32) / 2), xs)


def collatz(xs):
    """The inner loop has no bound, and takes up to 118 steps."""

    def step(total, x):
        halve = lambda s: (jnp.where(s[0] % 2 == 0, s[0] // 2, 3 * s[0] + 1), s[1] + 1)  # noqa: E731
        count = lax.while_loop(lambda s: s[0] > 1, halve, (x, 0))[1]
        return total * 2 % 1001 + count, count

    return lax.scan(step, 0, (jnp.abs(xs[:, 0]) * 40).astype(np.int32))


def sampled(xs):
    def step(key, x):
        key, draw = jax.random.split(key)
        return key, x + jax.random.uniform(draw, (3,), np.float32)

    return lax.scan(step, jax.random.key(1), xs)[1]


def rotated(xs):
    return lax.scan(lambda z, x: (z * (0.6 + 0.8j) + x, z), xs[0].astype(np.complex64), xs)


def solved(xs):
    """The matrix is too large to be unrolled, so the loop holds routines."""

    def step(y, x):
        return jnp.linalg.solve(jnp.outer(y, y) + 2 * jnp.eye(6, dtype=np.float32), y + x[0]), y

    return lax.scan(step, xs[:2].reshape(6), xs)


def gradient(xs):
    return jax.grad(lambda xs: lax.scan(lambda y, x: (jnp.sin(x * y), y), xs[0], xs)[1].sum())(xs)


@pytest.mark.parametrize("function", [filtered, collatz, sampled, rotated, gradient])
def test_a_loop_is_one_kernel(function):
    text = lowered(function, X)
    for repeated, once in (host_work(text), host_work(text, target=ANY_GPU)):
        assert repeated in ([], ["sequence"]) and "sequence" in repeated + once
    assert_close(run(text, X), on_xla(function, X))


@pytest.mark.parametrize("function", [filtered])
def test_a_gpu_runs_it_in_one_thread(function):
    assert_close(run(lowered(function, X), X, target="opencl"), on_xla(function, X))


def test_a_loop_holds_routines_on_small_matrices():
    text = lowered(solved, X)
    assert host_work(text)[0] == []
    assert_close(run(text, X), on_xla(solved, X), 1e-4)


def test_every_pass_keeps_the_meaning_of_a_flattened_loop():
    assert_passes_keep_meaning(lowered(collatz, X[:2]), X[:2])


@pytest.mark.parametrize("seed", range(4))
def test_random_loops(seed):
    function, arguments = random_program(seed)
    text = lowered(function, *arguments)
    assert_close(run(text, *arguments), run(text, *arguments, target="reference"))


@pytest.mark.parametrize("step", [1, -1, 3])
def test_rounds_take_each_step_once(step, monkeypatch):
    for module in (costs, fuse_loops):
        monkeypatch.setattr(module, "MOST_WORK", 100)

    def function(start, stop):
        goes_on = lambda s: s[0] < stop if step > 0 else s[0] > stop  # noqa: E731
        return lax.while_loop(goes_on, lambda s: (s[0] + step, s[1] * 3 + s[0]), (start, start))

    text = lowered(function, np.int32(0), np.int32(0))
    [host] = functions(after(text, "allocate"))
    [rounds] = [op for op in walk(host) if isinstance(op, scf.While)]
    assert sum(isinstance(op, stream.Load) for op in walk(rounds)) == (step == 3)
    main = compiled(text)
    for count in range(-2, 40):
        arguments = np.int32([5, 5 + count * step])
        assert_close(main.results(*arguments), on_xla(function, *arguments))


def test_a_scan_of_a_dynamic_length():
    def function(xs):
        return lax.scan(lambda y, x: (y / 2 + x, y), np.ones(3, np.float32), xs)

    text = exported(function, "n, 3")
    assert host_work(text)[0] == ["sequence"]
    main = compiled(text)
    for xs in (X, X[:1]):
        assert_close(main.results(xs), on_xla(function, xs))


def test_updates_of_a_tensor_of_a_dynamic_size():
    def function(xs):
        def step(i, t):
            new = lax.cond(t[i, 0] > 0, lambda: t.at[i].add(t[i - 1]), lambda: t)
            return new.at[0].add(t[i] - xs[i])

        return lax.fori_loop(0, xs.shape[0], step, xs)

    text = exported(function, "n, 3")
    assert host_work(text)[0] == ["sequence"]
    assert_gives(text, [X[:7]], on_xla(function, X[:7]))


def test_a_check_that_leaves_the_loop_fails_only_if_a_step_runs():
    def function(xs, n):
        return lax.fori_loop(0, n, lambda i, y: y + lax.dynamic_slice(xs, [i], [3]), X[0])

    shapes = [(jax.export.symbolic_shape("m", constraints=["m >= 3"]), np.float32), ((), np.int32)]
    text = jax.export.export(jax.jit(function))(
        *starmap(jax.ShapeDtypeStruct, shapes)
    ).mlir_module()
    text = re.sub(r".*@shape_assertion.*", "", text)
    assert host_work(text)[0] == ["sequence"]
    main = compiled(text)
    assert_close(main.results(X[:9, 0], np.int32(4)), on_xla(function, X[:9, 0], np.int32(4)))
    assert_close(main.results(X[:2, 0], np.int32(0)), [X[0]])
    with pytest.raises(refc.ExecutionError, match="a slice of 3 in a size of 2"):
        main(X[:2, 0], np.int32(1))


def test_ctrl_c_can_end_an_inner_loop_that_has_no_bound():
    def function(x):
        endless = lambda _, x: lax.while_loop(lambda y: y.sum() > 0, jnp.abs, x)  # noqa: E731
        return lax.fori_loop(0, 3, endless, x)

    module = after(lowered(function, X[0]), "deduplicate-executables")
    kernels = [op for op in module.ops if flow.is_sequence(op)]
    loops = [op for kernel in kernels for op in walk(kernel) if isinstance(op, scf.While)]
    assert len(loops) == 2
    assert math.prod(map(TripCounts().most_steps, loops)) <= costs.MOST_WORK


def test_the_small_dispatches_around_a_large_one_are_fused():
    def function(w):
        def step(_, y):
            z = jnp.tile(y / jnp.linalg.norm(y), 50) @ w
            return jnp.cumsum(z[:4] - z.mean()) / z.max()

        return lax.fori_loop(0, 3, step, w[0, :4])

    w = np.abs(np.resize(X, (200, 200)))
    text = lowered(function, w)
    assert host_work(text)[0] == ["sequence", "contraction", "sequence"]
    assert_gives(text, [w], on_xla(function, w), 1e-4)
