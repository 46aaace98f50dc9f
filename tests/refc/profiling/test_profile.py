import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc
from refc import profiling
from refc.cli import main
from refc.profiling import limits, profile
from refc.profiling.timing import Timed
from tests.devices import LOOP, X
from tests.gpus import device_for
from tests.hinted import matmul
from tests.support import assert_close, exported, run


@pytest.fixture
def known_limits(monkeypatch):
    monkeypatch.setattr(profiling, "limits_of", lambda *_: limits.Limits(100, 10, 50))


def test_the_command_prints_a_table_and_writes_data_and_a_trace(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(limits, "_UNCACHED_ROWS", 512)
    Path("x.mlir").write_text(matmul())
    assert main(["compile", "x.mlir"]) == 0
    assert main(["bench", "x.refc", "--calls=2", "--trace=trace.json", "--report=data.json"]) == 0
    *_, head, row = capsys.readouterr().out.splitlines()
    assert "GFLOP/s" in head and row.split()[-2:] == ["contract_0", "x.mlir:2:3"]

    data = json.loads(Path("data.json").read_text())
    [dispatch], [device] = data["dispatches"], data["devices"]
    assert dispatch["operations"] == 48 * 96 * (2 * 40 + 1)
    assert dispatch["bytes"] == 4 * (48 * 40 + 40 * 96 + 48 * 96)
    assert dispatch["gflops"] == pytest.approx(dispatch["operations"] / dispatch["seconds"] / 1e9)
    shares = dispatch["gflops"] / device["gflops"], dispatch["gbps"] / device["cache_gbps"]
    assert dispatch["share_of_limit"] == pytest.approx(max(shares))

    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    call, span = (event for event in events if event["ph"] == "X")
    assert 0 <= span["ts"] < span["ts"] + span["dur"] <= call["dur"]
    assert span["args"]["location"] == "x.mlir:2:3"

    assert main(["bench", "x.refc", "--profile", "--disable=prefetch"]) == 1
    assert "an artifact's kernels are final" in capsys.readouterr().err


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_it_follows_loops_host_calls_and_dynamic_sizes(target, known_limits):
    def function(x, table):
        x = jax.lax.fori_loop(0, 5, lambda _, x: jnp.cos(x), x)
        return x, jnp.linalg.cholesky(table[:20, :20])

    text = exported(function, "n, 4", "100, 50")
    arguments = np.ones((7, 4), np.float32), np.eye(100, 50, dtype=np.float32)
    artifact = refc.compile_str(text, [target])
    device = target if target == "cpu" else device_for(target)
    results = Timed(artifact, arguments, device=device).results()
    assert_close(list(results), run(text, *arguments, target="reference"))

    found = profile(artifact, arguments, device=device, seconds=0).dispatches
    assert (5, 5 * 28, 5 * 28 * 8) in [(x.runs, x.operations, x.bytes) for x in found]
    assert max(x.bytes for x in found) < 100 * 50 * 4  # only a corner of the table is read
    [call] = [x for x in found if x.name.startswith("@lapack")]
    assert call.limit is None and sum(x.share_of_time for x in found) == pytest.approx(1)


def test_each_device_has_its_own_track(known_limits):
    devices = {"a": "cpu", "b": device_for("opencl")}
    found = profile(refc.compile_str(LOOP, ["cpu", "opencl"]), [X], device=devices, seconds=0)
    assert {x.device for x in found.dispatches} == {"a", "b"}
    assert {x["tid"] for x in found.trace()["traceEvents"] if x["ph"] == "X"} == {1, 2, 3}


@pytest.mark.parametrize("factors", ["f16", "bf16", "tf32", "i8", "ui8"])
def test_a_product_on_tensor_cores_has_a_limit_of_its_own(factors, monkeypatch):
    monkeypatch.setattr(profiling, "limits_of", lambda *_: limits.Limits(1, 1e9, 1e9))
    artifact = refc.compile_str(limits._matmul(factors, 256), ["cuda"])
    found = profile(artifact, device=device_for("cuda"), seconds=0)
    [device], dispatch = found.devices, max(found.dispatches, key=lambda x: x.operations)
    assert list(device.tensor_core_gflops) == [factors] and dispatch.limit == "tensor cores"
    assert dispatch.share_of_limit == dispatch.gflops / device.tensor_core_gflops[factors]


def test_what_has_no_dispatches_to_show_is_refused():
    with pytest.raises(refc.ArtifactError, match="reference runs no dispatches"):
        profile(refc.compile_str(matmul(), ["reference"]))
