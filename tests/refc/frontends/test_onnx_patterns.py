"""What exporters print for attention, phases and padded convolutions."""

import numpy as np
import pytest

from tests.with_onnx import assert_agrees, compiled, floats, ir_of, model_of

# PyTorch's exporter spells `scaled_dot_product_attention` so.
ATTENTION = """(float[%s, 32] x, float[32, 32] wq, float[32, 32] wk) => (float[?, 2, ?, 16] y)
<int64[4] heads = {0, 0, 2, 16}, int64[1] rest = {-1}, float scale = {0.5}, float zero = {0}> {
  q0 = MatMul(x, wq)
  q1 = Reshape(q0, heads)
  q2 = Transpose<perm = [0, 2, 1, 3]>(q1)
  q = Mul(q2, scale)
  k0 = MatMul(x, wk)
  k1 = Reshape(k0, heads)
  k2 = Transpose<perm = [0, 2, 1, 3]>(k1)
  batch = Shape<end = 2>(k2)
  length = Shape<start = 2, end = 3>(k2)
  depth = Shape<start = 3>(k2)
  merged = Concat<axis = 0>(rest, length, depth)
  k3 = Reshape(k2, merged)
  k4 = Transpose<perm = [0, 2, 1]>(k3)
  split = Concat<axis = 0>(batch, depth, length)
  k5 = Reshape(k4, split)
  k = Mul(k5, scale)
  v1 = Reshape(x, heads)
  v = Transpose<perm = [0, 2, 1, 3]>(v1)
  scores = MatMul(q, k)
  weights = Softmax(scores)
  has_no_key = IsNaN(weights)
  safe = Where(has_no_key, zero, weights)
  y = MatMul(safe, v)
}"""


@pytest.mark.parametrize("sizes", ["2, 24", "batch, length"])
def test_attention_is_one_dispatch_after_its_projections(sizes):
    model = model_of(ATTENTION % sizes)
    flow = ir_of(model, "flow")
    assert (flow.count("flow.dispatch "), flow.count('kind = "attention"')) == (2, 1)
    weights = floats(32, 32) / 8
    assert_agrees(model, [[floats(2, 24, 32), weights, weights.T.copy()]])


def test_the_phase_of_a_real_bin_is_that_of_atan2():
    model = model_of("""(float[1, 8, 1] x) => (float[1, 1, 5] phase)
    <int64 eight = {8}, int64 zero = {0}, int64 one = {1},
     float none = {0}, float pi = {3.1415927}> {
      bins = STFT(x, eight, "", eight)
      real = Gather<axis = 3>(bins, zero)
      imag = Gather<axis = 3>(bins, one)
      slope = Div(imag, real)
      angle = Atan(slope)
      above = Add(angle, pi)
      below = Sub(angle, pi)
      is_above = Greater(imag, none)
      turned = Where(is_above, above, below)
      is_left = Less(real, none)
      phase = Where(is_left, turned, angle)
    }""")
    phases = compiled(model)(np.full((1, 8, 1), -1, np.float32)).ravel()
    assert np.isfinite(phases).all() and phases[0] == np.float32(np.pi)


@pytest.mark.parametrize("pads", ["0, 0, 1, 1", "2, 1, 0, 2"])
def test_a_padded_depthwise_convolution_with_strides(pads):
    model = model_of(f"""(float[1, 3, 5, n] x, float[3, 1, 3, 3] w) => (float[1, 3, ?, ?] y) {{
      y = Conv<group = 3, strides = [2, 2], pads = [{pads}]>(x, w)
    }}""")
    assert_agrees(model, [[floats(1, 3, 5, n), floats(3, 1, 3, 3)] for n in (2, 32, 71)], "cpu")
