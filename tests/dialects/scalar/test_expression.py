import gc
import itertools
import operator
import weakref

import numpy as np
import pytest

from refc.compiler import compile_module
from refc.conformance.fuzzing import generate
from refc.dialects.core.op import walk
from refc.dialects.core.types import BOOL, ELEMENTS, INDEX
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import ONE, apply, constant, loop, nodes
from refc.dialects.scalar.primitives import COMPARISONS, compute
from refc.dialects.scalar.ranges import bounds
from refc.lowering.text import parse
from refc.options import extra_args_parser


@pytest.mark.parametrize("type", [t for t in ELEMENTS.values() if t.is_integer], ids=str)
def test_integer_constants_fold_as_the_interpreter_computes(type):
    least, greatest = type.limits
    corners = [constant(n, type) for n in {least, least + 1, 0, 1, greatest - 1, greatest}]
    for primitive in ("add", "sub", "mul", "min", "max", *COMPARISONS):
        result = BOOL if primitive in COMPARISONS else type
        for x, y in itertools.product(corners, repeat=2):
            expected = np.asarray(compute(primitive, [x.value, y.value], result))
            assert apply(primitive, x, y).known == int(expected)


def test_nodes_come_once_and_after_their_arguments_however_long_the_chain():
    chain = [loop(0, constant(9))]
    for _ in range(3000):
        chain.append(chain[-1] ^ chain[-1] if len(chain) % 2 else chain[-1] | ONE)
    assert [node for node in nodes([chain[-1], chain[5]]) if node is not ONE] == chain


def test_a_compiled_program_is_not_kept_alive():
    text, _ = generate(seed=1)
    module = parse(text)
    compile_module(module, ["cpu"], extra_args_parser().parse([], {}))
    ops = [weakref.ref(op) for op in walk(module)]
    del module
    gc.collect()
    assert ops and not any(op() for op in ops)


@pytest.mark.parametrize("seed", range(20))
def test_simplified_indices_keep_their_values_and_stay_in_their_bounds(seed):
    random = np.random.default_rng(seed)
    grid = dict(zip((loop(0, constant(5)), loop(1, constant(7))), np.indices((5, 7)), strict=True))
    pool = [*grid.items(), *((constant(n), np.int64(n)) for n in (0, 1, 3, -2))]
    for _ in range(25):
        primitive = random.choice(["add", "sub", "mul", "div", "rem", "min", "max"])
        (x, x_values), (y, y_values) = (pool[n] for n in random.integers(len(pool), size=2))
        node, expected = apply(primitive, x, y), compute(primitive, [x_values, y_values], INDEX)
        low, high = bounds(node)
        assert (evaluate([node], grid)[0] == expected).all()
        assert low <= expected.min() and expected.max() <= high
        pool.append((node, expected))


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor", "lshift", "lt"]
)
def test_a_number_may_stand_on_the_left_of_an_operator(name):
    combine = getattr(operator, name)
    assert combine(45, constant(6)).known == combine(45, 6)
