"""Each program is refused for the stated reason, or verifies."""

import re

import numpy as np
import pytest

import refc
from refc.lowering.text import parse
from tests.support import assert_gives, assert_passes_keep_meaning, compiled

PRELUDE = """
!axis0 = !quant.uniform<i8:f32:0, {0.5, 0.25}>
!axis1 = !quant.uniform<i8:f32:1, {0.5, 0.25}>
!shifted = !quant.uniform<i8:f32, 0.5:3>
func.func @main(ARGUMENTS) {
  %sizes = stablehlo.constant dense<[2, 3]> : tensor<2xi32>
"""
SUM = "({ ^bb0(%x: tensor<T>, %y: tensor<T>): stablehlo.return %x : tensor<T> })"
REDUCE = f'"stablehlo.reduce"(%a, %b) {SUM} {{dimensions = array<i64: 0>}}'
DOT = "stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]"
CONV = """"stablehlo.dynamic_conv"(%a, %b, %c) {batch_group_count = 1, feature_group_count = 1,
  dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>}"""
BROADCAST = "stablehlo.dynamic_broadcast_in_dim %a, %sizes, dims = [1]"
HINTS = (
    "{known_expanding_dimensions = array<i64: 0>, known_nonexpanding_dimensions = array<i64: 0>}"
)
BOUND = ", #stablehlo.bounds<4>"

CASES = [
    # The op, its operands' types, its result's type, and the complaint.
    ("stablehlo.dynamic_iota %sizes, dim = 0", ["2xi32"], "?x3xf32", None),
    ("stablehlo.dynamic_iota %sizes, dim = 0", ["2xi32"], "?x4xf32", "is the result's shape"),
    ("stablehlo.dynamic_reshape %a, %sizes", ["7xf32", "2xi32"], "?x?xf32", "(C2)"),
    (BROADCAST, ["2xf32", "2xi32"], "?x?xf32", "(C5)"),
    (f"{BROADCAST} {HINTS}", ["?xf32", "2xi32"], "?x?xf32", "(C8)"),
    ("stablehlo.reshape %a", ["?x2xf32"], "?xf32", "static, but for one bounded"),
    ("stablehlo.reshape %a", ["?x2xf32"], f"?xf32{BOUND}", None),
    ("stablehlo.reverse %a, dims = [0]", [f"?xf32{BOUND}"], "5xf32", "(C1)"),
    ("stablehlo.reshape %a", ["2x6x!axis0"], "1x2x6x!axis1", None),
    ("stablehlo.reshape %a", ["2x6x!axis0"], "3x2x2x!axis1", "(C3)"),
    ("stablehlo.transpose %a, dims = [1, 0]", ["2x2x!axis0"], "2x2x!axis1", None),
    ("stablehlo.transpose %a, dims = [1, 0]", ["2x2x!axis0"], "2x2x!axis0", "(C4)"),
    ("stablehlo.broadcast_in_dim %a, dims = [1]", ["2x!axis0"], "2x2x!axis0", "(C6)"),
    ("stablehlo.reverse %a, dims = [0]", ["2x!axis0"], "2x!axis0", "no per-axis"),
    (DOT, ["2x2xf32", "2x2x!axis1"], "2x2xf32", None),
    (DOT, ["2x2xf32", "2x2x!axis0"], "2x2xf32", "(C16)"),
    (DOT, ["2x2xf32", "2x2x!shifted"], "2x2xf32", "(C15)"),
    (DOT, ["2x2x!shifted", "2x2xf32"], "2x2xf32", "(C14)"),
    (DOT, ["2x2xf16", "2x2x!axis1"], "2x2xf16", "(C20)"),
    (CONV, ["1x5x1xf32", "2x1x1xf32", "1x2xi32"], "1x9x1xf32", None),
    (CONV, ["1x5x1xf32", "2x1x1xf32", "2x2xi32"], "1x9x1xf32", "(C4)"),
    (CONV, ["1x5x1xf32", "2x1x1xf64", "1x2xi32"], "1x9x1xf32", "(C27)"),
    (REDUCE.replace("T", "f64"), ["?xf32", "f32"], "f64", None),
    (REDUCE.replace("T", "f16"), ["?xf32", "f32"], "f16", "wider ones of their kind"),
    (REDUCE.replace("T", "i64"), ["?xf32", "f32"], "i64", "wider ones of their kind"),
    (REDUCE.replace("T", "f64"), ["?xf32", "f32"], "f32", "the results have the body's"),
    (REDUCE.replace("T", "2xf32"), ["3x4xf32", "2xf32"], "4xf32", "(I2)"),
    ("stablehlo.set_dimension_size %a, %b, dim = 1", ["4xf32", "i32"], "?xf32", "in range"),
    ("stablehlo.broadcast %a, sizes = [2]", ["?xf32"], "3x?xf32", "the shape is [2, ?]"),
]


def program(op, operands, result):
    types = [f"tensor<{type}>" for type in operands]
    arguments = ", ".join(f"%{name}: {type}" for name, type in zip("abc", types, strict=False))
    line = f"  %0 = {op} : ({', '.join(types)}) -> tensor<{result}>"
    return PRELUDE.replace("ARGUMENTS", arguments) + line + "\n  return\n}"


@pytest.mark.parametrize(("op", "operands", "result", "complaint"), CASES)
def test_constraint(op, operands, result, complaint):
    text = program(op, operands, result)
    if complaint is None:
        assert op.strip('"').startswith(parse(text).body.ops.first.body.last_op.prev_op.name)
        return
    with pytest.raises(refc.Error, match=f":7:3: .*{re.escape(complaint)}"):
        parse(text)


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_reducer_on_vectors_verifies_but_does_not_run(target):
    text = program(REDUCE.replace("T", "4xf32"), ["3x4xf32", "4xf32"], "4xf32")
    text = text.replace(") {\n", ") -> tensor<4xf32> {\n").replace(
        "return\n", "return %0 : tensor<4xf32>"
    )
    with pytest.raises(refc.Error, match="not supported with initial values that are not scalars"):
        compiled(text, target)(np.ones((3, 4), np.float32), np.ones(4, np.float32))


def test_a_future_holds_what_was_started():
    text = """
    !future = !stablehlo.future<tensor<2xf32>>
    func.func @main(%x: tensor<4xf32>) -> tensor<2xf32> {
      %0 = "stablehlo.async_start"(%x) ({
      ^bb0(%y: tensor<4xf32>):
        %1 = stablehlo.slice %y [1:4:2] : (tensor<4xf32>) -> tensor<2xf32>
        stablehlo.return %1 : tensor<2xf32>
      }) : (tensor<4xf32>) -> !future
      %2 = "stablehlo.async_done"(%0) : (!future) -> tensor<2xf32>
      return %2 : tensor<2xf32>
    }"""
    x = np.arange(4, dtype=np.float32)
    assert_gives(text, [x], [x[1::2]])
    assert_passes_keep_meaning(text, x)
    with pytest.raises(refc.Error, match=r"\(C4\) it gives a future "):
        parse(text.replace("future<tensor<2xf32>>", "future<tensor<3xf32>>"))
