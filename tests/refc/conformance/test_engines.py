import shlex
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from refc.cli.values import read_value
from refc.compiler import flags_from
from refc.conformance.cases import find_cases
from refc.conformance.engines import Engine, find
from refc.conformance.judge import Judge
from refc.conformance.processes import Failure
from refc.elements import DTYPES
from refc.errors import ArgumentError
from tests.gpus import missing
from tests.support import assert_close

TYPES = "tensor<?xbf16>, tensor<2xui8>, tensor<i1>"
SWAP = f"""
func.func @main(%p: tensor<i1>, %u: tensor<2xui8>, %x: tensor<?xbf16>) -> ({TYPES}) {{
  %y = stablehlo.add %x, %x : tensor<?xbf16>
  return %y, %u, %p : {TYPES}
}}"""
ARGUMENTS = [np.array(True), np.uint8([200, 1]), np.array([1, 2, 3], DTYPES["bf16"])]
RESULTS = [np.array([2, 4, 6], DTYPES["bf16"]), *ARGUMENTS[1::-1]]


def python(script):
    return shlex.join([sys.executable, "-c", script])


REFC_RUN = f"{shlex.quote(sys.executable)} -m refc run --target=reference"


@pytest.mark.parametrize(
    "name",
    [
        *("vmvx", "after:form-dispatches", "xla", "iree", "planted:right"),
        pytest.param(REFC_RUN + " {program} --input=@{input} --output=@{output}", id="command"),
    ],
)
def test_each_kind_of_engine_keeps_types_and_dynamic_sizes(name):
    if name == "iree" and not find_spec("iree"):
        missing("IREE is not installed")
    assert_close(find(name)(SWAP, ARGUMENTS), RESULTS, 0)


def test_a_plug_in_is_found_by_its_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[refc.engines]\nmine = planted:right\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert_close(find("mine")(SWAP, ARGUMENTS), RESULTS, 0)


@pytest.mark.parametrize("name", ["", "'", "no-such-engine", "no_such_module:run", "iree'"])
def test_an_unknown_engine_is_refused(name):
    with pytest.raises(ArgumentError, match="engine"):
        find(name)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("import sys; sys.exit(f'{len(sys.argv)} words')", "exits with 1: 8 words"),
        ("import os; os.kill(os.getpid(), 9)", "crashed: Killed"),
        (
            "import os; os.write(2, b'x.h:1] Check failed: a'); os.abort()",
            "Aborted: Check failed: a",
        ),
        ("pass", "did not write out0.npy"),
    ],
)
def test_how_a_command_fails(script, message):
    with pytest.raises(Failure, match=message):
        find(python(script))(SWAP, ARGUMENTS)


def test_an_engine_goes_on_after_a_crash_a_hang_and_a_refusal():
    with Engine("planted:dies_of_negate_and_hangs_on_abs") as engine:
        with pytest.raises(Failure, match="crashed: exit status 3"):
            engine("stablehlo.negate", [])
        engine.timeout = 0.2
        with pytest.raises(Failure, match=r"timed out after 0\.2 s"):
            engine("stablehlo.abs", [])
        engine.timeout = 300
        with pytest.raises(Failure, match="takes 3 arguments"):
            engine(SWAP, [])
        assert_close(engine(SWAP, ARGUMENTS), RESULTS, 0)


def test_the_host_makes_the_checks_of_another_engine(tmp_path):
    test = """func.func @test() {
      %x = stablehlo.constant dense<[1, 5]> : tensor<2xi32>
      %y = stablehlo.constant dense<3> : tensor<2xi32>
      %z = stablehlo.OP %x, %y : tensor<2xi32>
      %e = stablehlo.constant dense<WANTED> : tensor<2xi32>
      %0 = stablehlo.custom_call @check.eq(%z, %e) : (tensor<2xi32>, tensor<2xi32>) -> tensor<i1>
      return
    }
    """
    chunks = [
        test.replace("OP", "add").replace("WANTED", "[4, 8]"),
        test.replace("OP", "maximum").replace("WANTED", "[3, 5]"),
        "// expected-error @+1 {{}}\n" + test,
    ]
    (tmp_path / "cases.mlir").write_text("// -----\n".join(chunks))
    engine = find("planted:takes_minimum_for_maximum")
    judge = Judge("mine", flags_from([]), 0, 0, True, read_value, engine)
    outcomes = list(map(judge, find_cases([tmp_path])))
    assert [outcome.status for outcome in outcomes] == ["passed", "failed", "skipped"]
    assert "cases.mlir:15:7: check.eq fails in 2 of 2 elements" in outcomes[1].message
