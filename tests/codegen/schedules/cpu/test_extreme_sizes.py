import numpy as np

from tests.support import assert_gives, run

CONVOLUTION = """
func.func @main(%x: tensor<{0}xi32>, %w: tensor<{1}xi32>) -> tensor<{2}xi32> {{
  %y = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
    window = {{stride = [{3}, 1]}} {{batch_group_count = 1, feature_group_count = 1}}
    : (tensor<{0}xi32>, tensor<{1}xi32>) -> tensor<{2}xi32>
  return %y : tensor<{2}xi32>
}}
"""


def test_a_sum_over_an_empty_dimension_and_a_dynamic_one():
    text = CONVOLUTION.format("1x2x2x0", "?x?x0x1", "1x1x1x1", 1)
    x, w = np.zeros((1, 2, 2, 0), np.int32), np.zeros((2, 2, 0, 1), np.int32)
    assert_gives(text, [x, w], [np.zeros((1, 1, 1, 1), np.int32)])


def test_the_greatest_stride():
    text = CONVOLUTION.format("1x2x1x1", "1x1x1x1", "1x1x1x1", 2**63 - 1)
    x, w = np.int32([3, 4]).reshape(1, 2, 1, 1), np.full((1, 1, 1, 1), 5, np.int32)
    assert run(text, x, w, target="reference")[0].item() == 15
