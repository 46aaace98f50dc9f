"""Plans, as an artifact stores them."""

from typing import get_args

import numpy as np
import pytest

import refc
from refc.abi import requests
from refc.abi.plan import Plan
from refc.runtime.artifact import Artifact
from refc.runtime.instrumentation import InstrumentedArtifact
from refc.runtime.loading import load_opened
from tests.devices import FORK
from tests.gpus import device_for


@pytest.mark.parametrize("target", ["cpu", "opencl"])
@pytest.mark.parametrize("name", ["one_device", "two_devices"])
def test_a_released_plan_is_written_back_as_it_was(pytestconfig, name, target):
    artifact = Artifact(pytestconfig.rootpath / f"tests/released/stored/{name}.refc")
    numbers = {artifact.blob(n): n for n in range(len(artifact._table))}
    for described in artifact.targets[target]["functions"].values():
        written = Plan.from_json(described, artifact.blob).to_json(numbers.__getitem__)
        del written["written_inputs"], written["first_write"]  # That release had neither.
        assert written == described


def test_the_spec_has_every_request_and_field(pytestconfig):
    text = (pytestconfig.rootpath / "spec/artifact.md").read_text("utf-8")
    for type in set(get_args(requests.Request)) - {requests.Hook}:
        [row] = [x for x in text.splitlines() if x.startswith(f"| `{type.__name__.lower()}` |")]
        assert all(f"`{name}`" in row for name in set(type._fields) - {"device"})


def test_an_unknown_request_is_named():
    artifact = Artifact(refc.compile_str(FORK))
    artifact.targets["cpu"]["functions"]["main"]["requests"].append({"kind": "teleport"})
    with pytest.raises(refc.ArtifactError, match=r"later refc.*teleport"):
        load_opened(artifact, "cpu")


def test_targets_whose_own_commands_differ_are_not_mixed():
    artifact = Artifact(refc.compile_str(FORK, ["cpu", "opencl"]))
    del artifact.targets["opencl"]["functions"]["main"]["requests"][-1]
    with pytest.raises(refc.ArtifactError, match="cannot run together"):
        load_opened(artifact, {"a": "cpu", "b": device_for("opencl")})


def test_instrumenting_keeps_the_place_of_the_first_write():
    text = """util.global private mutable @total = dense<1> : tensor<4xi32>
    func.func @main(%x: tensor<4xi32>) {
      %twice = stablehlo.add %x, %x : tensor<4xi32>
      check.expect_eq_const(%twice, dense<2> : tensor<4xi32>) : tensor<4xi32>
      util.global.store %twice, @total : tensor<4xi32>
      return
    }"""
    module = load_opened(InstrumentedArtifact(refc.compile_str(text)), "cpu")
    with pytest.raises(refc.ExecutionError, match="expect_eq"):
        module.main(np.zeros(4, np.int32))
    assert refc.state_of(module).snapshot()["total"].tolist() == [1] * 4
