import ast
import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from refc.codegen.machine import ANY_CPU
from refc.lowering.pipeline import PASSES, READ_PHASE, passes_for
from refc.lowering.text import parse
from refc.options import DEVICES

INPUTS = "--input=2x3xf32=1 2 3 4 5 6", "--input=f32=0.5"
PRINTED = "2x3xf32=[0.5 1 1.5][2 2.5 3]\nf32=0.5\n"


@pytest.mark.parametrize("target", ["cpu", "reference", "llvm-cpu", "vmvx"])
def test_run_takes_a_program_or_its_artifact(command, target):
    assert command("run", "scale.mlir", "--target", target, *INPUTS) == (0, PRINTED, "")
    assert command("compile", "scale.mlir", "--target", target) == (0, "", "")
    assert command("run", "scale.refc", *INPUTS) == (0, PRINTED, "")


def test_one_artifact_holds_several_targets(command):
    command("compile", "scale.mlir", "--target=cpu", "--target=reference", "-o", "both")
    for device in ("cpu", "reference"):
        assert command("run", "both", "--device", device, *INPUTS).out == PRINTED


def test_values_come_from_and_go_to_npy_files(command):
    x = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    np.save("x.npy", x)
    flags = "--input=@x.npy", "--input=f32=2", "--output=@y.npy", "--output=-"
    assert command("run", "scale.mlir", *flags) == (0, "f32=2\n", "")
    np.testing.assert_array_equal(np.load("y.npy"), 2 * x)


def test_a_program_comes_from_standard_input(command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("scale.mlir").read_bytes())))
    assert command("run", "-", *INPUTS).out == PRINTED


def test_a_file_saved_on_windows_gives_the_same(command):
    Path("saved.mlir").write_text(Path("scale.mlir").read_text(), "utf-8-sig", newline="\r\n")
    assert command("run", "saved.mlir", *INPUTS).out == PRINTED


@pytest.mark.parametrize(
    ("phase", "op"),
    [
        ("input", "stablehlo.multiply"),
        ("linalg", "linalg.generic"),
        ("flow", "flow.dispatch"),
        ("stream", "stream.cmd.execute"),
        ("kernel", "kernel.entry"),
    ],
)
def test_compile_to_prints_that_level(command, phase, op):
    assert op in command("compile", "scale.mlir", f"--compile-to={phase}").out


def test_ir_is_printed_after_every_pass(command):
    dumps = command("compile", "scale.mlir", "--mlir-print-ir-after-all").err
    expected = [*READ_PHASE, *passes_for(ANY_CPU, parse(Path("scale.mlir").read_text()))]
    assert re.findall(r"IR after (\S+)", dumps) == [step.name for step in expected]


def test_kernels_are_dumped_as_python(command):
    command("compile", "scale.mlir", "--dump-kernels=kernels")
    [path] = Path("kernels").iterdir()
    assert [node.name for node in ast.parse(path.read_text()).body] == ["kernel"]
    assert "scale.mlir:4:3" in path.read_text()


def test_opt_runs_the_named_passes(command):
    assert command("opt", "scale.mlir", "-p", "convert-to-linalg").out.count("linalg.generic") == 2
    fused = command("opt", "scale.mlir", "-p", "convert-to-linalg,fuse-elementwise").out
    assert fused.count("linalg.generic") == 1
    assert all(name in command("opt", "--list-passes").out for name in PASSES)


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_out_of_its_place_works_or_says_why_not(command, name):
    command("compile", "scale.mlir", "--compile-to=stream", "-o", "late.mlir")
    for path in ("scale.mlir", "late.mlir"):
        status, _, message = command("opt", path, "-p", name, "-o", "out.mlir")
        if status == 0:
            assert command("run", "out.mlir", *INPUTS).out == PRINTED
        else:
            assert name in message


def test_bench_reports_its_calls(command):
    assert "over 3 calls" in command("bench", "scale.mlir", "--seconds=0").out


def test_devices_lists_every_driver(command):
    rows = [line.split()[0] for line in command("devices").out.splitlines()]
    assert [row for row in rows if ":" not in row] == ["DEVICE", *DEVICES]


def test_help_imports_nothing_heavy():
    argv = [sys.executable, "-X", "importtime", "-m", "refc", "--help"]
    finished = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert "compile" in finished.stdout
    assert not re.search("numpy|xdsl|llvmlite", finished.stderr)
