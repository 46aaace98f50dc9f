import numpy as np
import pytest
from safetensors.numpy import load_file

import refc
from tests.support import assert_close

TABLE = np.arange(64, dtype=np.int32)
PROGRAM = f"""
util.global private @bias = dense<[1.0, 2.0]> : tensor<2xf32>
util.global private mutable @cache = dense<0.0> : tensor<100xf32>

func.func @main() -> (tensor<2xf32>, tensor<64xi32>, tensor<100xf32>) {{
  %bias = util.global.load @bias : tensor<2xf32>
  %scale = stablehlo.constant dense_resource<scale> : tensor<2xf32>
  %twin = stablehlo.constant dense_resource<twin> : tensor<2xf32>
  %small = stablehlo.constant dense<[10.0, 20.0]> : tensor<2xf32>
  %table = arith.constant dense<"0x{TABLE.tobytes().hex()}"> : tensor<64xi32>
  %0 = stablehlo.multiply %small, %scale : tensor<2xf32>
  %1 = stablehlo.add %0, %bias : tensor<2xf32>
  %2 = stablehlo.divide %1, %twin : tensor<2xf32>
  %cache = util.global.load @cache : tensor<100xf32>
  return %2, %table, %cache : tensor<2xf32>, tensor<64xi32>, tensor<100xf32>
}}
{{-# dialect_resources: {{builtin: {{
  scale: "0x040000000000803F0000803F", twin: "0x040000000000803F0000803F"
}}}} #-}}"""


def test_the_exported_weights_or_others_are_given_at_load(tmp_path):
    path = tmp_path / "weights.safetensors"
    flags = [f"--export-parameters=model={path}"]
    artifact = refc.compile_str(PROGRAM, ["cpu", "reference"], extra_args=flags)
    assert sorted(load_file(path)) == ["bias", "constant_0", "scale", "twin"]
    assert TABLE.tobytes() not in artifact
    for device in ("cpu", "reference"):
        for other, first in (({}, [11, 22]), ({"scale": np.float32([2, 3])}, [21, 62])):
            results = refc.load(artifact, device, {"model": [path, other]}).main()
            assert_close(results, [np.float32(first), TABLE, np.zeros(100, np.float32)])


@pytest.mark.parametrize(("least", "count"), [(0, 5), (9, 1), (257, 0)])
def test_a_minimum_size_holds_for_all(tmp_path, least, count):
    flags = [f"--export-parameters={tmp_path}/w", f"--export-parameters-minimum-size={least}"]
    refc.compile_str(PROGRAM, ["reference"], extra_args=flags)
    assert len(load_file(tmp_path / "w")) == count
