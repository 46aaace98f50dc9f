"""Each mistake gives one line, a failing status and no file."""

from pathlib import Path

import numpy as np
import pytest


def assert_refused(outcome, message):
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.err.count("\n") == 1
    assert message in outcome.err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%x, %all :", "%x %all :", "bad.mlir:4:"),
        ("multiply", "multply", "bad.mlir:4:8: error: unknown or unsupported op stablehlo.multply"),
        ("dims = []", "dims = [0]", "bad.mlir:3:3: error: stablehlo.broadcast_in_dim breaks"),
        ("return %y,", "return %z,", "bad.mlir:"),
        ("func.func @", "func.func private @", "no public function"),
        ("2x3xf32>, %by", "99999999x99999999xf32>, %by", "2^48 elements"),
    ],
)
def test_a_bad_program(command, old, new, message):
    Path("bad.mlir").write_text(Path("scale.mlir").read_text().replace(old, new))
    Path("kept").write_text("before")
    assert_refused(command("compile", "bad.mlir", "-o", "kept"), message)
    assert sorted(path.name for path in Path().iterdir()) == ["bad.mlir", "kept", "scale.mlir"]
    assert Path("kept").read_text() == "before"


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["2x3xf32"], "takes 2 arguments, but was given 1"),
        (["3x2xf32", "f32"], "argument 0 of @main must be 2x3xf32, but is 3x2xf32"),
        (["2x3xf32", "f64=1"], "argument 1 of @main must be f32, but is f64"),
        (["2x3xf32=1 2", "f32"], "needs 6 elements, but has 2"),
        (["2x3xfloat=1", "f32"], "'float' is not an element type"),
        (["2x3xf32=one", "f32"], "'one'"),
        (["i8=300"], "300"),
        (["@missing.npy"], "missing.npy: error: No such file"),
        (["@scale.mlir"], "--input=@scale.mlir"),
        (["999999999999x999999xf32"], "error"),
    ],
)
def test_bad_arguments(command, inputs, message):
    flags = [f"--input={value}" for value in inputs]
    assert_refused(command("run", "scale.mlir", "--target=reference", *flags), message)


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("compile missing.mlir", "missing.mlir: error: No such file"),
        ("compile .", "Is a directory"),
        ("compile scale.mlir -o nowhere/x", "nowhere/x: error: No such file"),
        ("compile scale.mlir -o scale.mlir", "would replace the program"),
        ("compile scale.mlir -o m.h --static-library=m.o", "header would replace the output"),
        ("compile scale.mlir -o m.o --static-library=m.o", "library would replace the output"),
        ("compile scale.mlir -o w --parameters=s=./w", "output would replace the parameters"),
        ("compile scale.mlir -o t --tuning=t", "output would replace the tuning file"),
        ("run scale.mlir --export-parameters=scale.mlir", "would replace the program"),
        ("run scale.mlir --output=- --output=@scale.mlir", "result would replace the program"),
        ("bench scale.mlir --report=x --trace=x", "trace would replace the report"),
        ("check scale.mlir --junit=x --json=x", "json report would replace the junit report"),
        ("tune .", "Is a directory"),
        ("compile scale.mlir --export-parameters=s=scale.refc", "would replace the output"),
        ("compile scale.mlir --target=tpu", "unknown target 'tpu'"),
        ("run scale.mlir --function=other", "no function @other"),
        ("run scale.mlir --output=@y.npy", "one --output for each result"),
        ("run scale.mlir --output=@y.npy --output=@./y.npy", "two results"),
        ("run scale.mlir --output=@y.npy --output=@nowhere/z.npy", "cannot be written"),
        ("run scale.mlir --target=reference --device=reference:1", "no device reference:1"),
        ("opt scale.mlir -p polish", "unknown pass 'polish'"),
    ],
)
def test_bad_flags(command, argv, message):
    assert_refused(command(*argv.split()), message)


def test_an_artifact_in_place_of_a_program_and_one_cut_short(command):
    command("compile", "scale.mlir")
    assert_refused(command("compile", "scale.refc", "-o", "again"), "scale.refc: error")
    assert_refused(command("run", "scale.refc", "--device=reference"), "compiled for cpu")
    Path("cut").write_bytes(Path("scale.refc").read_bytes()[:-100])
    assert_refused(command("run", "cut"), "truncated")


@pytest.mark.parametrize(("old", "new"), [(b"(2,", b"((2"), (b"<f4", b",f4"), (b"'sh", b"b'h")])
def test_a_damaged_npy_header(command, old, new):
    np.save("x.npy", np.zeros((2, 3), np.float32))
    Path("x.npy").write_bytes(Path("x.npy").read_bytes().replace(old, new))
    assert_refused(command("run", "scale.mlir", "--input=@x.npy"), "--input=@x.npy")


@pytest.mark.parametrize(
    ("type", "message"),
    [
        ("tuple<tensor<f32>>", "flatten-tuples"),
        ("tensor<2x!quant.uniform<i8:f32, 0.5>>", "expand-quantized"),
        ("tensor<*xf32>", "only ranked tensors"),
    ],
)
def test_a_pass_without_those_before_it(command, type, message):
    Path("x.mlir").write_text(f"func.func @main(%x: {type}) -> {type} {{ return %x : {type} }}")
    assert_refused(command("opt", "x.mlir", "-p", "convert-to-linalg"), message)
