"""Branches, loops and sequences, against ONNX Runtime."""

import numpy as np
import pytest

import refc
from tests.with_onnx import assert_agrees, compiled, floats, ints, ir_of, model_of

pytestmark = pytest.mark.parametrize("target", ["reference", "cpu"])
YES, NO = np.True_, np.False_


def test_branches_may_give_different_sizes(target):
    model = model_of("""(bool c, float[n] x, int64[1] count) => (float[?] y, float[?] z) {
      y, z = If(c) <
        then_branch = a () => (float[?] p, float[?] q) {
          p = Concat<axis = 0>(x, x)
          q = Tile(x, count)
        },
        else_branch = b () => (float[?] r, float[?] s) {
          r = Constant<value_floats = [1.0, 2.0]>()
          s = Add(x, x)
        }>
    }""")
    assert_agrees(model, [[c, floats(n), ints(3)] for c in (YES, NO) for n in (1, 4)], target)


def test_a_branch_that_shapes_decide_is_inlined(target):
    model = model_of("""(float[n, 1] x) => (float[?] y) <int64[1] one = {1}> {
      width = Shape<start = 1>(x)
      is_one = Cast<to = 9>(width)
      y = If(is_one) <
        then_branch = a () => (float[?] p) { p = Squeeze(x, one) },
        else_branch = b () => (float[?, ?] q) { q = Identity(x) }>
    }""")
    assert "stablehlo.if" not in ir_of(model)
    x = floats(3, 1)
    np.testing.assert_array_equal(compiled(model, target)(x), x[:, 0], strict=True)


COUNT_DOWN = """(int64 most, bool starts, int64 from, float[n] x)
=> (int64 left, float[n] y, float[?, n] all) <int64 one = {1}> {
  left, y, all = Loop(%s, starts, from, x) <
    body = b (int64 i, bool c, int64 k, float[n] v)
    => (bool more, int64 next, float[n] w, float[n] row) {
      next = Sub(k, one)
      more = Cast<to = 9>(next)
      w = Add(v, v)
      row = Mul(v, x)
    }>
}"""


@pytest.mark.parametrize("limit", ["most", '""'])
def test_a_loop_that_its_data_stop(target, limit):
    model = model_of(COUNT_DOWN % limit)
    counts = [(2**63 - 1, 3), (2, 5), (9, 1)]
    assert_agrees(model, [[np.int64(m), YES, np.int64(k), floats(3)] for m, k in counts], target)
    left, y, rows = compiled(model, target)(4, False, 2, x := floats(3))
    assert (left, y.tolist(), rows.shape) == (2, x.tolist(), (0, 3))


GROW = """(int64 count, float[n, 2] x) => (float[?, 2] grown, float[?, ?, 2] listed)
<int64 three = {3}, int64 zero = {0}> {
  empty = SequenceEmpty()
  grown, list = Loop(%s, "", x, empty) <
    body = b (int64 i, bool c, float[?, 2] v, seq(float[?, 2]) s)
    => (bool d, float[?, 2] w, seq(float[?, 2]) t) {
      d = Identity(c)
      w = Concat<axis = 0>(v, x)
      number = Cast<to = 1>(i)
      row = Mul(x, number)
      t = SequenceInsert(s, row)
    }>
  listed = ConcatFromSequence<axis = 1, new_axis = 1>(list)
}"""


@pytest.mark.parametrize("limit", ["count", "three"])
def test_carried_values_and_sequences_may_grow(target, limit):
    model = model_of(GROW % limit)
    assert ("stablehlo.while" in ir_of(model)) == (limit == "count")
    assert_agrees(model, [[np.int64(k), floats(n, 2)] for k, n in [(1, 1), (4, 3)]], target)


def test_a_value_that_grows_unevenly_fails_the_call(target):
    model = model_of("""(int64 count, float[n] x) => (float[?] y) {
      y = Loop(count, "", x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] w) {
        d = Identity(c)
        w = Concat<axis = 0>(v, v)
      }>
    }""")
    with pytest.raises(refc.ExecutionError, match="a size of 6 for a carried value, but has 8"):
        compiled(model, target)(3, floats(2))


def test_scan_along_any_axis_and_direction(target):
    model = model_of("""(float[b] start, float[b, n] x) => (float[b] last, float[b, n] sums) {
      last, sums = Scan(start, x) <
        num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = b (float[b] total, float[b] column) => (float[b] next, float[b] out) {
          next = Add(total, column)
          out = Mul(next, column)
        }>
    }""")
    assert_agrees(model, [[floats(b), floats(b, n)] for b, n in [(1, 1), (2, 5)]], target)


def test_a_sequence_of_dynamic_length(target):
    model = model_of("""(float[2, n] x, int64 at)
    => (float[2] picked, int64 length, float[?] rest) {
      columns = SplitToSequence<axis = 1, keepdims = 0>(x)
      picked = SequenceAt(columns, at)
      fewer = SequenceErase(columns, at)
      length = SequenceLength(fewer)
      rest = ConcatFromSequence<axis = 0>(fewer)
    }""")
    assert_agrees(model, [[floats(2, n), np.int64(at)] for n, at in [(2, 0), (5, -2)]], target)
    with pytest.raises(refc.ExecutionError, match="the position 3 is out of range"):
        compiled(model, target)(floats(2, 3), 3)
