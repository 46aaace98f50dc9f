"""`refc run` and `refc bench` beside `iree-run-module` and `iree-benchmark-module`."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import refc

TYPES = {
    **{
        name: f"?x{name}"
        for name in ("f32", "f64", "f16", "bf16", "f8E4M3FN", "i1", "i8", "ui8", "i64")
    },
    **{"complex": "?xcomplex<f32>", "scalar": "f32", "cube": "?x?x?xi32"},
}
PROGRAM = (
    "".join(
        f"func.func @{name}(%x: tensor<{x}>) -> tensor<{x}> {{ return %x : tensor<{x}> }}\n"
        for name, x in TYPES.items()
    )
    + """
func.func @swap(%x: tensor<2xf32>, %y: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  return %y, %x : tensor<2xf32>, tensor<2xf32>
}"""
)
PAIR = "--input=2xf32=1 2", "--input=2xf32=3"


@pytest.fixture(scope="module")
def modules(tool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    flags = ["--iree-hal-target-backends=vmvx", "--iree-input-demote-f64-to-f32=false"]
    argv = [tool("iree-compile"), "-", *flags, "-o", folder / "real.vmfb"]
    subprocess.run(argv, input=PROGRAM, text=True, check=True)
    (folder / "ours.vmfb").write_bytes(refc.compile_str(PROGRAM, extra_args=flags))
    return folder


@pytest.fixture
def both(tool, modules, command):
    """Gives the status and the output of the real tool, and then refc's."""

    def run(function, *flags, names=("iree-run-module", "run")):
        flags = "--device=local-task", f"--function={function}", *flags
        argv = [
            tool(names[0]),
            f"--module={modules}/real.vmfb",
            *(x.replace("WHO", "real") for x in flags),
        ]
        real = subprocess.run(argv, capture_output=True, text=True)
        ours = command(
            names[1], f"--module={modules}/ours.vmfb", *(x.replace("WHO", "ours") for x in flags)
        )
        return (real.returncode, real.stdout), ours[:2]

    return run


@pytest.mark.parametrize(
    "case",
    [
        ("f32", "--input=9xf32=0.1 1e10 1e-7 1234567.8 nan -nan -inf -0 0x1p3"),
        ("f32", "--input=0xf32"),
        ("f32", "--input=2xf32="),
        ("f32", "--input=1030xf32=1"),
        ("f64", "--input=2xf64=0.3333333333333333,1e100"),
        ("f16", "--input=3xf16=0.1 65504 1e-7"),
        ("bf16", "--input=2xbf16=0.1 1000"),
        ("f8E4M3FN", "--input=2xf8E4M3FN=0.1 3"),
        ("i1", "--input=2xi1=01 00"),
        ("i8", "--input=4xi8=010 200 0x10 -3"),
        ("ui8", "--input=2xui8=255 1"),
        ("i64", "--input=1xi64=-9223372036854775807"),
        ("complex", "--input=2xcf64=0000803F00000040 CDCCCC3D00000000"),
        ("scalar", "--input=xf32=3.5"),
        ("cube", "--input=2x1x2xi32=[[1 2]][[3 4]]"),
        ("cube", "--input=2x0x2xi32"),
        ("cube", "--input=2x2x2xi32=1", "--output_max_element_count=3"),
        ("swap", *PAIR, "--task_topology_group_count=1"),
        ("swap", *PAIR, "--output=", "--output=-"),
        ("swap", *PAIR, "--expected_output=2xf32=3.00005", "--expected_output=(ignored)"),
        ("swap", *PAIR, "--expected_output=2xf32=3 4", "--expected_output=3xf32=1"),
        ("swap", *PAIR, "--expected_output=2xf32=3"),
        ("f32", PAIR[0], "--expected_output=2xf32=1.4 2", "--expected_f32_threshold=0.5"),
        ("f32", "--input=2xf32=nan inf", "--expected_output=2xf32=nan inf"),
    ],
    ids=" ".join,
)
def test_the_same_is_printed(both, case):
    real, ours = both(*case)
    assert real[1].startswith("EXEC")
    assert ours == real


@pytest.mark.parametrize(
    ("suffix", "inputs"),
    [("npy", ["@F", "+F"]), ("npy", ["*F"]), ("bin", ["2xf32=@F", "2xf32=+F"])],
)
def test_each_reads_the_files_of_the_other(both, suffix, inputs):
    real, ours = both("swap", *PAIR, f"--output=@WHO.{suffix}", f"--output=+WHO.{suffix}")
    assert ours == real
    for writer in ("real", "ours"):
        real, ours = both(
            "swap", *(f"--input={x.replace('F', f'{writer}.{suffix}')}" for x in inputs)
        )
        assert ours == real
        assert re.findall("=(.*)", ours[1]) == ["1 2", "3 3"]


@pytest.mark.parametrize("format", ["console", "csv", "json"])
def test_benchmarks_are_reported_alike(both, format):
    flags = "--benchmark_min_time=5x", "--benchmark_repetitions=2", f"--benchmark_format={format}"
    real, ours = both("swap", *PAIR, *flags, names=("iree-benchmark-module", "bench"))
    assert real[0] == ours[0] == 0

    def form(text):
        if format != "json":
            return re.sub(r"[\d.]+(e.\d+)?[kM]?", "N", text).split()
        rows = json.loads(text)["benchmarks"]
        return [{k: x for k, x in row.items() if not isinstance(x, float)} for row in rows]

    assert form(ours[1]) == form(real[1])


def test_a_real_vmfb_must_be_recompiled(command, modules):
    for argv in (["run", f"--module={modules}/real.vmfb"], ["compile", f"{modules}/real.vmfb"]):
        status, _, message = command(*argv)
        assert (status, "must be recompiled" in message) == (1, True)
    with pytest.raises(refc.ArtifactError, match="must be recompiled"):
        refc.load(modules / "real.vmfb")


def test_the_spellings_of_2022(command):
    command("compile", "scale.mlir", "-iree-hal-target-backends=vmvx", "-o", "m.vmfb")
    flags = "--module_file=m.vmfb --entry_function=main --driver=dylib --function_input=2x3xf32=1"
    printed = command("run", *flags.split(), "--function_input=f32=3").out
    assert printed.startswith("EXEC @main\nresult[0]: hal.buffer_view\n2x3xf32=[3 3 3][3 3 3]\n")


def test_a_bare_number_takes_the_type_of_its_argument(command):
    flags = "--input=2x3xf32=+1", "--input=-2.5", "--expect=2x3xf32=-2.5", "--expect=-2.5"
    assert command("run", "scale.mlir", "--device=vmvx", *flags).status == 0


def test_raw_bytes_are_checked(command):
    np.save("x.npy", np.zeros(6, np.float32))
    Path("short.bin").write_bytes(bytes(5))
    assert "@FILE alone" in command("run", "scale.mlir", "--input=6xf32=@x.npy").err
    assert "needs 24 bytes" in command("run", "scale.mlir", "--input=6xf32=@short.bin").err


def test_flags_come_from_a_file(command):
    lines = "# a call", "--module=scale.mlir", "", '--input="2x3xf32=1 2 3 4 5 6"', "--input=f32=2"
    Path("flags").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    assert "[2 4 6][8 10 12]" in command("run", "--flagfile=flags", "--device=vmvx").out
