"""Loops that the host counts by itself."""

import jax
import numpy as np
import pytest
from jax import lax
from jax import numpy as jnp

import refc
from refc.dialects import stream
from refc.dialects.core.op import walk
from refc.dialects.upstream import scf
from refc.runtime.replay import gpu
from tests.gpus import compiled_for, device_for
from tests.support import after, assert_close, assert_passes_keep_meaning, compiled, lowered, on_xla

X = np.arange(300, dtype=np.int32)


def scan(x, n):
    return lax.scan(lambda total, row: (total + row, total * 2), x[:3], x.reshape(100, 3))


def bounded(x, n):
    return lax.fori_loop(n - 9, n, lambda i, u: u[::-1] + i, x)


def nested(x, n):
    def outer(i, u):
        triangle = lax.fori_loop(i, n, lambda j, v: v * 3 + j, u)
        return lax.fori_loop(0, i // 2, lambda _, v: v[::-1] + 1, triangle)

    return lax.fori_loop(0, n, outer, x)


def branching(x, n):
    def step(i, u):
        return lax.cond(i % 3 == 0, lambda: u * 2, lambda: u - i)

    return lax.fori_loop(0, 20, step, x)


def two_counters(x, n):
    def step(carried):
        low, high, u = carried
        return high, low + high, u + 1

    return lax.while_loop(lambda carried: carried[0] < 10 * n, step, (1, 1, x))


def in_sequence(x, n):
    def run(start, end, u):
        return lax.while_loop(lambda c: c[0] < end, lambda c: (c[0] + 2, c[1] ^ 5), (start, u))

    middle, u = run(0, n, x)
    return run(middle, 3 * n, u + 1)[1]


def complex_steps(x, n):
    return lax.fori_loop(0, n, lambda _, u: u * 1j + 1, x.astype(jnp.complex64))


COUNTED = [scan, bounded, nested, branching, two_counters, in_sequence, complex_steps]


def reads_in_loops(text):
    module = after(text, "allocate", without=["fuse-loops"])
    loops = [op for op in walk(module) if isinstance(op, scf.While)]
    assert loops
    return {op for loop in loops for op in walk(loop) if isinstance(op, stream.Load)}


@pytest.mark.parametrize("function", COUNTED)
def test_no_step_reads_the_device(function):
    text = lowered(function, X, np.int32(0))
    assert not reads_in_loops(text)
    assert_passes_keep_meaning(text, X, np.int32(5))


@pytest.mark.parametrize("target", ["cpu", "opencl", "vulkan", "cuda"])
@pytest.mark.parametrize("function", COUNTED)
def test_any_number_of_steps(function, target):
    text = lowered(function, X, np.int32(0))
    main = compiled(text) if target == "cpu" else compiled_for(target, text)
    for n in np.int32([7, 0, -3, 1, 7]):
        assert_close(main.results(X + n, n), on_xla(function, X + n, n))


def test_a_bound_that_is_a_dynamic_size():
    def summed(xs):
        return lax.scan(lambda total, row: (total * 2 + row, None), np.zeros(3, np.int32), xs)[0]

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), np.int32)
    text = jax.export.export(jax.jit(summed))(shape).mlir_module()
    assert not reads_in_loops(text)
    main = compiled_for("cuda", text)
    for rows in (X.reshape(100, 3), X[:6].reshape(2, 3)):
        assert_close(main.results(rows), on_xla(summed, rows))


def test_only_the_part_of_a_condition_that_needs_data_is_read():
    def until_large(x, n):
        def goes_on(carried):
            return (carried[0] < n) & (carried[1].max() < 5000)

        return lax.while_loop(goes_on, lambda c: (c[0] + 1, c[1] * 2), (0, x))

    text = lowered(until_large, X, np.int32(0))
    assert len(reads_in_loops(text)) == 1
    main = compiled_for("cuda", text)
    for x, n in [(X, 2), (X, 100), (X // 50, 100), (X, 100)]:
        assert_close(main.results(x, np.int32(n)), on_xla(until_large, x, np.int32(n)))


def test_a_counter_that_no_kernel_reads_needs_no_kernel():
    text = lowered(lambda x: lax.fori_loop(0, 9, lambda _, u: u[::-1] + 1, x), X)
    module = after(text, "allocate", without=["fuse-loops"])
    [loop] = (op for op in walk(module) if isinstance(op, scf.While))
    assert sum(isinstance(op, stream.CmdDispatch | stream.CmdCopy) for op in walk(loop)) == 1


@pytest.mark.parametrize("function", [bounded, nested])
def test_a_long_loop_repeats_a_few_recordings_and_reads_once(function, monkeypatch):
    def long(x, n):
        return lax.fori_loop(0, n, lambda _, u: function(u, jnp.int32(3)), x)

    monkeypatch.setattr(gpu._FixedFrame, "LOOP_LAUNCHES", 16)
    main = compiled_for("cuda", lowered(long, X, np.int32(0)))
    x, n = (refc.asdevicearray(v, device_for("cuda")) for v in (X, np.int32(500)))
    reads, real = [], gpu.read_integer
    monkeypatch.setattr(gpu, "read_integer", lambda *given: reads.append(given) or real(*given))
    assert_close([main(x, n).to_host()], on_xla(long, X, np.int32(500)))
    assert len(reads) == 1 and len(main._run._traces.batches) <= 6


@pytest.mark.parametrize("seed", range(12))
def test_the_host_counts_as_a_kernel_would(seed):
    """The counter wraps around, and is divided by zero. Kernels sum it, and the host branches."""
    random = np.random.default_rng(seed)
    dtype = [np.int8, np.int16, np.int32][seed % 3]
    choices = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.min, lax.max, lax.bitwise_xor]
    operations = list(random.choice(choices, 4))
    limits = np.iinfo(dtype)
    operands = [dtype(random.choice([0, -1, 3, 77, limits.min, limits.max])) for _ in range(4)]

    def function(start, stride):
        def step(carried):
            i, k, total = carried
            for operation, operand in zip(operations, operands, strict=True):
                k = operation(k, operand) + stride
            total = lax.cond(k > 0, lambda: total * 3, lambda: total + 1)
            return i + 1, k, total + k.astype(np.int32)

        return lax.while_loop(lambda carried: carried[0] < 12, step, (0, start, X[:2]))

    arguments = random.integers(limits.min, limits.max, 2, dtype)
    text = lowered(function, *arguments)
    assert not reads_in_loops(text)
    for main in (compiled(text), compiled_for("cuda", text)):
        assert_close(main.results(*arguments), on_xla(function, *arguments))
