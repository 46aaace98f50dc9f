"""`format_1.refc` holds `PROGRAM` as the first format stores it. It is never regenerated."""

from pathlib import Path

import numpy as np
import pytest

import refc
from refc.abi import processors
from tests.gpus import GPU_TARGETS, device_for

ARTIFACT = Path(__file__).with_name("format_1.refc")
PROGRAM = """
util.global private mutable @total = dense<[10.0, 20.0]> : tensor<2xf32>

func.func @main(%x: tensor<?x2xf32>) -> tensor<2xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %scales = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %sums = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<?x2xf32>, tensor<f32>) -> tensor<2xf32>
  %scaled = stablehlo.multiply %sums, %scales : tensor<2xf32>
  %old = util.global.load @total : tensor<2xf32>
  %new = stablehlo.add %old, %scaled : tensor<2xf32>
  util.global.store %new, @total : tensor<2xf32>
  return %new : tensor<2xf32>
}
"""


@pytest.mark.parametrize("target", ["reference", "cpu", *GPU_TARGETS])
def test_it_still_runs(target):
    is_linux = processors.host_platform().system == "linux"
    is_native = is_linux and "avx2" in processors.host_instruction_sets()
    if target == "cpu" and not is_native:
        pytest.skip("it holds AVX2 code for Linux")
    module = refc.load(ARTIFACT, device_for(target) if target in GPU_TARGETS else target)
    assert module.main(np.ones((3, 2), np.float32)).tolist() == [13, 26]
    assert module.main(np.ones((1, 2), np.float32)).tolist() == [14, 28]
