"""No engine is blamed for what rounding does, and chaos hides no fault."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from refc.conformance.engines import find
from refc.conformance.faults.locate import conclusion, locate
from refc.conformance.faults.program import Program, flattened
from refc.conformance.faults.verdict import judge
from refc.dialects.upstream.func import entry_points
from refc.elements import DTYPES
from refc.lowering.text import parse
from tests.support import lowered

right = find("reference")


def program_of(function, *arguments):
    module = parse(lowered(function, *arguments))
    return Program(flattened(module, entry_points(module)[0]), arguments)


def diagnosis(program, engine):
    verdict = judge(program, engine)
    found = locate(program, engine, verdict)
    return conclusion(verdict, found), found


def step(w, h):
    return jnp.tanh(h @ w)


def scanned(w, h):
    return jax.lax.scan(lambda h, _: (step(w, h),) * 2, h, None, 24)[1]


def written_out(w, h):
    return functools.reduce(lambda h, _: step(w, h), range(24), h)


def decided(w, h):
    return jax.lax.fori_loop(0, 24, lambda _, h: step(w, h), h) > -0.99


def chaotic(function, seed=0):
    random = np.random.default_rng(seed)
    w, h = 3 * random.standard_normal((32, 32)), random.standard_normal((4, 32))
    return program_of(function, np.float32(w), np.float32(h))


@pytest.mark.parametrize(("function", "seed"), [(scanned, 0), (written_out, 1), (decided, 2)])
def test_chaos_is_no_fault(function, seed):
    program, engine = chaotic(function, seed), find("planted:computes_in_f64")
    verdict = judge(program, engine)
    assert verdict.unstable
    assert not verdict.is_bad
    kinds = ["ill-conditioned", *["rounding"] * (function is written_out)]
    assert conclusion(verdict, locate(program, engine, verdict)) in kinds


@pytest.mark.parametrize("function", [scanned, written_out])
def test_chaos_hides_no_faulty_op(function):
    kind, found = diagnosis(chaotic(function), lambda t, x: right(t.replace("tanh", "sine"), x))
    assert (kind, found.op.name) == ("fault", "stablehlo.tanh")


def test_chaos_hides_no_fault_that_needs_the_loop():
    def engine(text, arguments):
        return right(text.replace("tanh", "sine") if "while" in text else text, arguments)

    kind, found = diagnosis(chaotic(scanned), engine)
    assert (kind, found.op.name) == ("fault", "stablehlo.while")
    assert judge(found.witness, engine).kind == "fault"


@pytest.mark.parametrize(("element", "length"), [("bf16", 3000), ("f16", 9000), ("f32", 200_000)])
def test_a_peer_may_add_one_by_one_in_the_type_of_the_terms(element, length):
    x = np.full(length, 0.3, DTYPES[element])
    program = program_of(lambda x: jax.lax.reduce(x, np.zeros((), x.dtype), jax.lax.add, [0]), x)
    total = np.add.accumulate(x)[-1]
    assert judge(program, lambda *_: [np.asarray(total)]).kind == "fault"
    assert (
        judge(replace(program, is_for_peer=True), lambda *_: [np.asarray(total)]).kind == "rounding"
    )


def test_a_peer_may_not_lose_a_term():
    x = np.random.default_rng(1).standard_normal((5000, 16), np.float32)
    program = replace(program_of(lambda x: x.sum(0), x), is_for_peer=True)
    assert judge(program, lambda *_: [x[1:].sum(0)]).kind == "fault"


def for_peer(function, *arguments):
    return replace(program_of(function, *map(np.asarray, arguments)), is_for_peer=True)


def overwrite(x, at):
    numbers = jax.lax.ScatterDimensionNumbers((), (0,), (0,))
    return jax.lax.scatter(x, at[:, None], at * 0 + jnp.arange(3, dtype=at.dtype), numbers)


i32, f32 = np.int32, np.float32


@pytest.mark.parametrize(
    ("function", "arguments", "allowed", "wrong"),
    [
        (jax.lax.div, [i32([6, 6]), i32([0, 2])], [0, 3], [0, 4]),
        (lambda x: jnp.sign(abs(x * x)), [i32([50_000, 3])], [-1, 1], [1, -1]),
        (jax.lax.shift_left, [i32([1, 1]), i32([33, 2])], [2, 4], [2, 2]),
        (lambda x: jax.lax.convert_element_type(x, i32), [f32([1e20, 2.5])], [-(2**31), 2], [0, 3]),
        (overwrite, [i32([7, 7]), i32([0, 0, 1])], [0, 2], [0, 7]),
        (
            lambda x, y: jax.lax.sort((x, y), 1, is_stable=False)[1],
            [i32([[1, 1], [2, 1]]), i32([[3, 4], [5, 6]])],
            [[4, 3], [6, 5]],
            [[3, 4], [5, 6]],
        ),
        (
            lambda x, y: jnp.stack([jax.lax.reduce(x, y, jax.lax.add, [0]), x[0]]),
            [i32([1, 2]), i32(5)],
            [13, 1],
            [8, 2],
        ),
    ],
)
def test_a_peer_may_do_what_the_spec_leaves_open_and_no_more(function, arguments, allowed, wrong):
    program = for_peer(function, *arguments)
    verdict = judge(program, lambda *_: [i32(allowed)])
    assert verdict.left_open
    assert not verdict.is_bad
    assert judge(replace(program, is_for_peer=False), lambda *_: [i32(allowed)]).kind == "fault"
    assert judge(program, lambda *_: [i32(wrong)]).kind == "fault"


def test_a_peer_may_fuse_a_product_for_one_user_and_round_it_for_another():
    x, y = np.random.default_rng(0).standard_normal((2, 1, 1), f32)
    program = for_peer(lambda x, y: (p := x * y) - p.max(1), x, y)
    fused = f32(np.float64(x) * y - x * y)
    assert fused
    assert judge(program, lambda *_: [fused]).kind == "rounding"


@pytest.mark.parametrize(("error", "kind"), [(1e-4, "rounding"), (3e-3, "fault")])
def test_a_peer_s_function_keeps_half_its_bits(error, kind):
    x = np.linspace(-3, 3, 50, dtype=f32)
    assert judge(for_peer(jnp.exp, x), lambda *_: [np.exp(x) * f32(1 + error)]).kind == kind
