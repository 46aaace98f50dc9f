"""Arithmetic on sizes, and the ops on shapes, with dynamic sizes."""

import operator
import random
from itertools import product

import numpy as np
import pytest

import refc
from refc.dialects.core.types import F32, tensor_type
from refc.dialects.scalar import expression
from refc.frontends import arrays as xp
from refc.frontends.onnx.folding import FoldingProgram
from tests.with_onnx import assert_agrees, compiled, floats, ints, ir_of, model_of

FAR = 2**63 - 1
COMPARISONS = (operator.lt, operator.le, operator.gt, expression.Scalar.eq, expression.Scalar.ne)


def random_size(draw, leaves, depth):
    if not depth:
        return draw.choice([*leaves, *leaves, expression.constant(draw.randint(-3, 6))])
    x, y, z = (random_size(draw, leaves, draw.randrange(depth)) for _ in range(3))
    divisor = draw.choice([expression.constant(draw.randint(2, 4)), leaves[0] + 1])
    return draw.choice(
        [
            *(x + y, x - y, x * y, x // divisor, x % divisor, x * divisor // divisor),
            *(expression.minimum(x, y), expression.maximum(x, y)),
            expression.select(draw.choice(COMPARISONS)(x, y), z, x),
        ]
    )


def test_simplifying_keeps_the_value_of_a_size():
    draw = random.Random(0)
    with (program := FoldingProgram()).writing():
        x = xp.Array.of(program.add_argument(tensor_type([None, None], F32)))
        leaves = [size.index for size in x.shape]
        sizes = [random_size(draw, leaves, 4) for _ in range(300)]
        simpler = list(map(program.algebra.simplify, sizes))
    assert len(expression.nodes(simpler)) < len(expression.nodes(sizes))
    for values in product([0, 1, 2, 7], [0, 1, 3, 12]):
        given = dict(zip(leaves, map(expression.constant, values), strict=True))
        assert expression.substitute(simpler, given) == expression.substitute(sizes, given)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_of_a_dynamic_size(step):
    ranges = list(product([0, 2, -1, -4, 9], [0, 3, -1, -5, FAR, -FAR]))
    nodes = "".join(
        f"a{n} = Constant<value_ints = [{a}]>() b{n} = Constant<value_ints = [{b}]>() "
        f"y{n} = Slice(x, a{n}, b{n}, axes, step)\n"
        for n, (a, b) in enumerate(ranges)
    )
    outputs = ", ".join(f"float[?] y{n}" for n in range(len(ranges)))
    constants = f"<int64[1] axes = {{0}}, int64[1] step = {{{step}}}>"
    main = compiled(model_of(f"(float[n] x) => ({outputs}) {constants} {{ {nodes} }}"))
    for x in map(floats, [0, 1, 3, 8]):
        for (a, b), result in zip(ranges, main(x), strict=True):
            # Going backwards, ONNX clamps a start before the first element to that element.
            np.testing.assert_array_equal(result, x[max(a, -len(x)) : b : step], strict=True)


SPLIT_HEADS = """(float[batch, length, 6] x) => (float[?, ?, ?] y)
<int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[2] heads = {-1, 3},
 int64[3] merged = {0, 0, -1}> {
  shape = Shape(x)
  b = Gather(shape, zero)
  n = Gather(shape, one)
  b1 = Unsqueeze(b, first)
  n1 = Unsqueeze(n, first)
  sizes = Concat<axis = 0>(b1, n1, heads)
  split = Reshape(x, sizes)
  doubled = Add(split, split)
  y = Reshape(doubled, merged)
}"""


def test_a_chain_of_shape_ops_costs_no_dispatch():
    model = model_of(SPLIT_HEADS)
    flow = ir_of(model, "flow")
    assert flow.count("flow.dispatch ") == 1
    assert "-> tensor<?x?x6xf32>" in flow and "arith.div" not in flow
    assert_agrees(model, [[floats(1, 1, 6)], [floats(2, 5, 6)]], "cpu")


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_dynamic_size_of_one_broadcasts(target):
    model = model_of("""(float[a, 3] x, float[b, c] y) => (float[?, 3] z) {
      sum = Add(x, y)
      z = Mul(sum, x)
    }""")
    shapes = [(2, 2, 3), (1, 4, 3), (4, 1, 1), (1, 0, 3), (1, 1, 1)]
    assert_agrees(model, [[floats(a, 3), floats(b, c)] for a, b, c in shapes], target)
    with pytest.raises(refc.ExecutionError, match="#sum:1:1"):
        compiled(model, target)(floats(2, 3), floats(3, 3))


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_shapes_that_are_data(target):
    model = model_of("""(float[n, 6] x, int64[3] to, int64[2] times, int64 a, int64 b, int64 step)
    => (float[?, ?, ?] y, float[?, ?] tiled, int64[?] range, float[?, ?] ones) {
      y = Reshape(x, to)
      tiled = Tile(x, times)
      range = Range(a, b, step)
      ones = ConstantOfShape<value = float[1] {1}>(times)
    }""")
    calls = [
        [floats(4, 6), ints(0, -1, 2), ints(2, 1), *ints(1, 8, 3)],
        [floats(1, 6), ints(-1, 0, 1), ints(0, 3), *ints(8, 1, -2)],
        [floats(2, 6), ints(3, 2, 2), ints(1, 1), *ints(3, 1, 1)],
    ]
    assert_agrees(model, calls, target)


def test_splits_of_a_dynamic_size():
    model = model_of("""(float[n] x) => (float[?] a, float[?] b, float[?] c) {
      a, b, c = Split<num_outputs = 3>(x)
    }""")
    assert_agrees(model, [[floats(n)] for n in (3, 7, 9)])


def test_nodes_out_of_order_and_local_functions():
    scale = """<domain: "local", opset_import: ["" : 21]> Scale<by>(x) => (y) {
      factor = Constant<value_float: float = @by>()
      y = Mul(x, factor)
    }"""
    graph = "(float[n] x) => (float[n] z) { z = Add(y, x) y = local.Scale<by = 3.0>(x) }"
    x = floats(3)
    np.testing.assert_allclose(compiled(model_of(graph, functions=scale))(x), 4 * x)


def test_an_opset_before_seven_is_converted():
    graph = (
        "(float[2, 3] x, float[2] y) => (float[2, 3] z) { z = Add<broadcast = 1, axis = 0>(x, y) }"
    )
    x, y = floats(2, 3), floats(2)
    np.testing.assert_array_equal(compiled(model_of(graph, opset=6))(x, y), x + y[:, None])


def test_gathering_no_indices_is_no_error():
    model = model_of("(float[3] x, int64[n] at) => (float[n] y) { y = Gather(x, at) }")
    assert_agrees(model, [[floats(3), ints()], [floats(3), ints(2, -3)]])
    with pytest.raises(refc.ExecutionError, match="is out of range"):
        compiled(model)(floats(3), ints(-FAR - 1))
