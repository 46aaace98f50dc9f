"""Which copies remain, how the arena is shared, and what the strict interpreter refuses."""

import itertools
import re

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import refc
from refc.dialects import stream
from refc.dialects.core.op import walk
from refc.dialects.scalar.expression import constant
from refc.dialects.upstream.arith import expression_of
from refc.lowering.stream.utils.packing import ALIGNMENT, Buffer, pack
from refc.lowering.text import parse, to_text
from tests.support import after, assert_matches_xla, interpret, lowered, op_names, random_array

X = np.ones((16, 16), np.float32)


def updated(x):
    return lax.dynamic_update_slice(x, jnp.zeros((1, 16), x.dtype), (3, 0))


@pytest.mark.parametrize(
    ("function", "copies"),
    [
        (updated, 1),  # the caller keeps its argument
        (lambda x: updated(updated(x @ x)), 0),
        (lambda x: (updated(y := x @ x), y), 1),
        (lambda x: x, 1),
    ],
)
def test_only_needed_copies_remain(function, copies):
    assert op_names(after(lowered(function, X), "allocate")).count("stream.cmd.copy") == copies


def chain(x):
    for _ in range(6):
        x = x @ x
    return x


def test_a_chain_needs_two_buffers_and_one_submission():
    module = after(lowered(chain, X), "allocate")
    [arena] = [op for op in walk(module) if isinstance(op, stream.Alloca)]
    assert expression_of(arena.size).known == 2 * X.nbytes
    assert op_names(module).count("stream.cmd.execute") == 1


def test_a_read_before_its_timepoint_is_refused():
    text = re.sub(
        r".*stream.timepoint.await.*\n", "", to_text(after(lowered(chain, X), "allocate"))
    )
    with pytest.raises(refc.ExecutionError, match="before its timepoint"):
        interpret(parse(text), X)


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_are_live_together_never_overlap(seed):
    random = np.random.default_rng(seed)
    buffers = [
        Buffer(constant(random.integers(0, 900)), *sorted(random.integers(0, 25, 2)))
        for _ in range(30)
    ]
    offsets, size = pack(buffers)
    spans = [(at.known, at.known + b.size.known, b) for at, b in zip(offsets, buffers, strict=True)]
    assert all(start % ALIGNMENT == 0 and end <= size.known for start, end, _ in spans)
    for (start, end, one), (other_start, other_end, other) in itertools.combinations(spans, 2):
        if one.first <= other.last and other.first <= one.last:
            assert min(end, other_end) <= max(start, other_start)


@pytest.mark.parametrize("reader", range(3))
def test_a_branch_that_reads_the_carried_value_sees_the_old_one(reader):
    """Only the order of the branches decides whether the result can take that value's storage."""

    def program(x, y):
        def step(n, carried):
            branches = [lambda: y * n, lambda: y + 1, lambda: y - n]
            branches[reader] = lambda: jnp.tanh(carried[::-1] @ carried)
            return lax.switch(n % 3, branches)

        return lax.fori_loop(0, reader + 4, step, x)

    random = np.random.default_rng(reader)
    assert_matches_xla(program, random_array(random, (5, 5)), random_array(random, (5, 5)))
