"""The races are rigged, so that no test depends on a time."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import refc
from refc.cli import main
from refc.codegen import tuning_file
from refc.codegen.schedules import gpu
from refc.compiler import compile_module, flags_from
from refc.dialects import flow
from refc.errors import CompileWarning
from refc.inputs import read_program
from refc.profiling.timing import Timed
from refc.tuning import search, session, tune
from refc.tuning.isolating import isolate
from refc.tuning.racing import Verdict
from refc.tuning.search import Setting
from tests.gpus import device_for
from tests.hinted import chosen, matmul, tiles
from tests.support import assert_close, exported, random_array

POOR = matmul(tiles("[[2, 16, 2], [1, 16]]"))
NEGATE = """func.func @main(%x: tensor<63xf32>) -> tensor<63xf32> {
  %0 = stablehlo.negate %x : tensor<63xf32>
  return %0 : tensor<63xf32>
}"""


def rig(monkeypatch, *verdicts):
    """After these, Ctrl-C comes."""
    left = list(verdicts)

    def race(leader, challenger, has_time):
        assert leader() > 0 and challenger() > 0
        if not left:
            raise KeyboardInterrupt
        return left.pop(0)

    monkeypatch.setattr(search, "race", race)


def test_it_replaces_a_hint_and_goes_on_after_an_interrupt(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "poor.mlir").write_text(POOR)
    rig(monkeypatch, Verdict(True, 0.25))
    assert main(["tune", "poor.mlir", "--seconds=600"]) == 130
    assert "refc's own schedule: 0.25 of the time, kept" in capsys.readouterr().err
    [entry] = tuning_file.read("poor.tuning.json")
    assert (entry.choices, entry.speedup, entry.tried) == ({}, 4, [{}])
    here = "--target-cpu=host"
    assert chosen(POOR, "cpu", here, "--tuning=poor.tuning.json") == chosen(matmul(), "cpu", here)

    rig(monkeypatch, Verdict(False, 0.99))
    assert main(["tune", "poor.mlir", "--seconds=600"]) == 130
    assert "own schedule" not in capsys.readouterr().err
    [entry] = tuning_file.read("poor.tuning.json")
    assert entry.choices == {} and len(entry.tried) > 1


@pytest.mark.parametrize(("seconds", "choices"), [(1, {"workgroup-size": 128}), (3, None)])
def test_a_win_must_hold_in_the_whole_program(tmp_path, monkeypatch, seconds, choices):
    rig(monkeypatch, Verdict(True, 0.5), *[Verdict(False, 1)] * 2)

    def in_turns(before, after):
        while True:
            yield [
                call._replace(runs=[run._replace(seconds=x) for run in call.runs])
                for call, x in ((before(), 2), (after(), seconds))
            ]

    monkeypatch.setattr(session, "in_turns", in_turns)
    path, lines, device = tmp_path / "t.json", [], device_for("vulkan")
    [outcome] = tune(NEGATE, path, device=device, seconds=600, progress=lines.append)
    assert outcome.choices == tuning_file.read(path)[0].choices == choices
    assert outcome.speedup == (2 if choices else 1)
    assert lines[-1].endswith("nothing is left to try")


def test_a_candidate_that_leaves_results_unwritten_is_never_raced(tmp_path, monkeypatch):
    def skip_the_last(dispatch, body):
        dispatch.choose_threads()
        with dispatch.b.when(dispatch.global_thread < 62 + (dispatch.threads > 128)):
            gpu.elementwise.emit(dispatch, body)

    monkeypatch.setattr(gpu, "SCHEDULES", [replace(gpu.elementwise.SCHEDULE, emit=skip_the_last)])
    rig(monkeypatch)
    with pytest.warns(CompileWarning, match="2:3: map_0: its results change with workgroup-size"):
        [outcome] = tune(NEGATE, tmp_path / "t.json", device=device_for("vulkan"), seconds=600)
    assert (outcome.choices, outcome.tried) == (None, 4)


def test_a_dispatch_alone_has_its_real_sizes_indices_and_weights():
    random = np.random.default_rng(0)
    weight, x = random_array(random, (8, 32)), random_array(random, (20, 8))

    def function(x):
        return jnp.zeros((5, 32)).at[(x[:, 0] > 0) * 3].add(x @ weight)

    module, flags = read_program(exported(function, "n, 8"), "x"), flags_from([])
    program = Timed(compile_module(module, ["cpu"], flags), [x])
    setting, results = Setting("cpu", "cpu", flags, None), {}
    for op in module.ops:
        if isinstance(op, flow.Executable) and not op.sym_name.startswith("map"):
            alone = isolate(module, op, program)
            timed = setting.load(setting.schedule(alone.module, []), alone.inputs)
            results[op.sym_name.partition("_")[0]] = timed.results()[0]
    assert_close([results["contract"], results["scatter"]], [x @ weight, np.asarray(function(x))])


def test_it_refuses_what_it_cannot_tune_and_overwrites_no_other_file(tmp_path):
    with pytest.raises(refc.CompileError, match="reference has no schedules"):
        tune(NEGATE, tmp_path / "t.json", target="reference")
    (path := tmp_path / "x.mlir").write_text(NEGATE)
    with pytest.raises(refc.CompileError, match="not a tuning file"):
        tune(path, path)
    assert path.read_text() == NEGATE
