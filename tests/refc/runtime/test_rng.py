"""`stablehlo.rng` from call to call, and from load to load."""

import numpy as np
import pytest
import safetensors.numpy

import refc
from tests.gpus import device_for

PROGRAM = """
util.global mutable @other : tensor<i32>
func.func @main(%ok: tensor<i1>) -> tensor<8xi32> {
  %a = stablehlo.constant dense<0> : tensor<i32>
  %b = stablehlo.constant dense<1000000000> : tensor<i32>
  %n = stablehlo.constant dense<8> : tensor<1xi64>
  %r = stablehlo.rng %a, %b, %n, distribution = UNIFORM
      : (tensor<i32>, tensor<i32>, tensor<1xi64>) -> tensor<8xi32>
  %holds = tensor.extract %ok[] : tensor<i1>
  cf.assert %holds, "refused"
  return %r : tensor<8xi32>
}"""


def draws(module, count=3):
    return [tuple(module.main(True).tolist()) for _ in range(count)]


@pytest.mark.parametrize("target", ["cpu", "reference", "vulkan"])
def test_draws_differ_unless_a_seed_is_given(target):
    artifact = refc.compile_str(PROGRAM, [target, "reference"])
    device = device_for(target) if target == "vulkan" else target
    seen = [x for seed in (None, None, 0, 1) for x in draws(refc.load(artifact, device, seed=seed))]
    assert len(set(seen)) == 12
    assert draws(refc.load(artifact, "reference", seed=1)) == seen[-3:]


def test_a_failed_call_uses_its_draws_up_and_a_refused_one_does_not():
    artifact = refc.compile_str(PROGRAM)
    module, expected = refc.load(artifact, seed=5), draws(refc.load(artifact, seed=5))
    with pytest.raises(refc.ArgumentError):
        module.main(np.float32(1))
    with pytest.raises(refc.ExecutionError, match="refused"):
        module.main(False)
    assert tuple(module.main(np.array(True))) == expected[1]


def test_a_restored_run_draws_what_it_would_have(tmp_path):
    artifact, path = refc.compile_str(PROGRAM, ["reference"]), tmp_path / "state"
    first, second = refc.load(artifact), refc.load(artifact)
    draws(first)
    refc.state_of(first).save(path)
    refc.state_of(second).restore(path)
    assert draws(first) == draws(second)
    safetensors.numpy.save_file({"other": np.array(4, np.int32)}, path)
    refc.state_of(second).restore(path)
    assert refc.state_of(second)["other"] == 4 and draws(first) == draws(second)


def test_each_replica_draws_its_own():
    text = f"module attributes {{mhlo.num_replicas = 2 : i32}} {{{PROGRAM}}}"
    module = refc.load(refc.compile_str(text, ["reference"]), seed=0)
    refc.state_of(module).update({"refc.rng": 3})
    assert len({tuple(row) for _ in range(2) for row in module.main(True)}) == 4


@pytest.mark.parametrize("seed", [-1, 1.5, "1"])
def test_a_wrong_seed_is_refused(seed):
    with pytest.raises(refc.ArgumentError, match="a seed is an integer"):
        refc.load(refc.compile_str(PROGRAM, ["reference"]), seed=seed)
