import re
import subprocess
from pathlib import Path

import pytest

import refc
from refc.lowering.pipeline import PASSES
from refc.options import extra_args_parser, iree_flags
from refc.options.iree_flags import COMPILE_FLAGS

WIDE = "func.func @main(%x: tensor<2xi64>) -> tensor<2xi64> { return %x : tensor<2xi64> }"


@pytest.mark.parametrize(
    ("irees", "own"),
    [
        ("-iree-input-type=mhlo", "--input-type=mhlo"),
        ("--iree-hal-target-backends vmvx,cuda", "--target=vmvx --target=cuda"),
        ("--iree-hal-target-device=a=local[0],vulkan", "--target=cpu --target=vulkan"),
        (
            "--iree-hal-target-device=local --iree-hal-local-target-device-backends=vmvx",
            "--target=vmvx",
        ),
        ("--iree-llvm-target-triple=a --iree-llvmcpu-target-triple=b", "--target-triple=b"),
        ("--iree-llvm-target-cpu=a --target-cpu=b", "--target-cpu=b"),
        ("--iree-llvm-target-cpu-features=-avx512f", "--target-cpu-features=-avx512f"),
        ("--iree-flow-demote-i64-to-i32 --iree-mhlo-demote-i64-to-i32=false", ""),
        ("--iree-mhlo-demote-i64-to-i32=false -iree-flow-demote-i64-to-i32", "--demote-i64-to-i32"),
        ("--demote-i64-to-i32 --iree-input-demote-i64-to-i32=0", ""),
        ("--iree-input-demote-f32-to-f16=false", ""),
        ("--output-format=vm-asm", "--compile-to=stream"),
        ("--compile-to=flow --output-format=vm-asm", "--compile-to=flow"),
        ("-output-format=vm-asm --output-format=vm-bytecode", ""),
        ("--compile-to=global-optimization", "--compile-to=linalg"),
        ("-mlir-print-ir-after=cse", "--mlir-print-ir-after=simplify"),
        ("--iree-llvm-static-library-output-path=m.o", "--static-library=m.o"),
        ("--iree-parameter-export=s=w.safetensors", "--export-parameters=s=w.safetensors"),
    ],
)
def test_a_flag_means_what_refcs_own_does(irees, own, capsys):
    parse = extra_args_parser().parse
    assert parse(irees.split(), COMPILE_FLAGS) == parse(own.split(), {})
    assert capsys.readouterr().err == ""


def test_flags_without_effect_share_one_note(command):
    flags = "--iree-opt-level=O3 --iree-cuda-target sm_90 -mlir-disable-threading"
    status, _, note = command("compile", *flags.split(), "scale.mlir", "--target=vmvx", "-o=x")
    assert (status, note.count("\n"), note.count("--")) == (0, 1, 3)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--iree-hal-target-backend=vmvx", "did you mean --iree-hal-target-backends?"),
        ("-output-fromat=vm-asm", "did you mean --output-format?"),
        ("--traget=cpu", "did you mean --target?"),
        ("--iree-opt-level=O9", "one of O0, O1, O2, O3"),
        ("--iree-flow-demote-i64-to-i32=maybe", "true or false"),
        ("--iree-input-demote-f32-to-f16", "not supported"),
        ("--output-format=vm-c", "static-library"),
        ("--iree-input-type", "needs a value"),
    ],
)
def test_a_bad_flag_is_refused(command, capsys, flag, message):
    with pytest.raises(SystemExit, match="2"):
        command("compile", "scale.mlir", flag)
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    with pytest.raises(refc.CompileError, match=re.escape(message)):
        refc.compile_str(WIDE, extra_args=[flag])


def test_options_of_another_target_are_ignored(tmp_path):
    flags = [
        "--iree-llvm-target-triple=nonsense",
        f"--iree-llvm-static-library-output-path={tmp_path}/m.o",
    ]
    module = refc.load(
        refc.compile_str(WIDE, extra_args=["--iree-hal-target-backends=vmvx", *flags])
    )
    assert "on reference" in repr(module)
    assert list(tmp_path.iterdir()) == []


def test_with_irees_flags_a_redirected_output_gets_the_artifact(tmp_path, capfdbinary):
    from refc.cli import main

    (tmp_path / "x.mlir").write_text(WIDE)
    assert main(["compile", str(tmp_path / "x.mlir"), "--iree-hal-target-backends=vmvx"]) == 0
    assert refc.load(capfdbinary.readouterr().out).main


def test_ir_is_printed_around_chosen_passes_with_their_times(command):
    flags = "--mlir-print-ir-before=inline -mlir-print-ir-after=allocate,cse --mlir-timing"
    printed = command("compile", "scale.mlir", "--compile-to=stream", *flags.split()).err
    assert re.findall(r"IR (\w+ \S+)", printed) == [
        "before inline",
        "after simplify",
        "after allocate",
    ]
    assert re.search(r"%  allocate\n.* 100.0%  Total\n", printed, re.S)
    assert set(iree_flags._PASSES.values()) <= set(PASSES)


def test_ir_is_printed_after_a_failure(command):
    Path("x.mlir").write_text(WIDE.replace("2x", "*x"))
    status, _, printed = command(
        "opt", "x.mlir", "-p=convert-to-linalg", "-mlir-print-ir-after-failure"
    )
    assert status == 1
    assert re.search(r"IR after convert-to-linalg failed\n.*func.func.*error: ", printed, re.S)


def test_every_flag_of_the_real_compiler_is_known(tool):
    text = subprocess.check_output([tool("iree-compile"), "--help"], text=True)
    flags = re.findall(r"^  --((?:iree|mlir)-[\w-]+)(=?)", text, re.M)
    assert len(flags) > 200
    assert [x for x, _ in flags if x not in COMPILE_FLAGS] == []
    assert [x for x, equals in flags if COMPILE_FLAGS[x].takes_value != bool(equals)] == []
