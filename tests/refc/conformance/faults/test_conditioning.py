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
    for_peer = replace(program, is_for_peer=True)
    assert judge(for_peer, lambda *_: [np.asarray(total)]).kind == "rounding"


def test_a_peer_may_not_lose_a_term():
    x = np.random.default_rng(1).standard_normal((5000, 16), np.float32)
    program = replace(program_of(lambda x: x.sum(0), x), is_for_peer=True)
    assert judge(program, lambda *_: [x[1:].sum(0)]).kind == "fault"
