"""ONNX files in the subcommands, and the files that people get by mistake."""

import inspect
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import refc
from tests.with_onnx import compiled, floats, ints, model_of

SHIFT = """(float[n, 2] x, float[n, 2] by) => (float[n, 2] difference, float[n, 2] total)
<float[2] scale = {2, 3}> {
  [subtract] difference = Sub(x, by)
  scaled = Mul(x, scale)
  total = Add(scaled, by)
}"""
X, BY = "1x2xf32=5 7", "1x2xf32=1 2"


@pytest.fixture
def run(command):
    onnx.save(model_of(SHIFT), "shift.onnx")
    return lambda *flags, file="shift.onnx": command("run", file, "--target=reference", *flags)


def test_a_call_takes_inputs_by_keyword():
    main, x, by = compiled(model_of(SHIFT)), floats(3, 2), np.ones((3, 2), np.float32)
    assert (main.input_names, main.output_names) == (("x", "by"), ("difference", "total"))
    np.testing.assert_array_equal(main(by=by, x=x)[0], x - 1)
    np.testing.assert_array_equal(main.named_results(x, by=by)["difference"], x - 1)
    for named, message in [
        ({"x": x}, "no value is given for by"),
        ({"x": x, "y": by}, "no input is named 'y'; they are x, by"),
        ({"x": x, "by": by[0]}, r"argument 'by' of @main must be \?x2xf32"),
        ({"x": x, "by": by[:1]}, "'n' is 3, but the input 'by' has 1 there"),
    ]:
        with pytest.raises(refc.Error, match=message):
            main(**named)
    with pytest.raises(refc.ArgumentError, match="the input 'x' is given twice"):
        main(x, x=x)


def test_run_takes_and_prints_values_by_name(run):
    printed = "difference=1x2xf32=[4 5]\ntotal=1x2xf32=[11 23]\n"
    assert run(f"--input={X}", f"--input={BY}").out == printed
    assert run(f"--input=by={BY}", f"--input=x={X}").out == printed
    np.savez("both.npz", by=np.float32([[1, 2]]), x=np.float32([[5, 7]]))
    assert run("--input=@both.npz").out == printed
    assert run("--input=@both.npz", "--output=total=@total.npy").out == ""
    assert np.load("total.npy").tolist() == [[11, 23]]
    assert run("--input=@both.npz", "--expect=total=@total.npy").status == 0
    assert run("--input=@both.npz", "--expect=difference=@total.npy").status == 1
    assert "no output is named 'sum'" in run("--input=@both.npz", "--output=sum=-").err


def test_names_survive_in_an_artifact_and_in_printed_ir(run, command, monkeypatch):
    command("compile", "shift.onnx", "--target=reference", "-o", "shift.refc")
    command("compile", "shift.onnx", "--compile-to=flow", "-o", "shift.mlir")
    monkeypatch.setitem(sys.modules, "onnx", None)
    for file in ("shift.refc", "shift.mlir"):
        assert run(f"--input=by={BY}", f"--input=x={X}", file=file).out.endswith("[11 23]\n")
    assert "needs what `pip install onnx` installs" in run().err


def test_check_runs_the_test_data_beside_a_model(run, command):
    x = np.float32([[5, 7]])
    for number, total in enumerate([[[15, 28]], [[15, 29]]]):
        (folder := Path(f"test_data_set_{number}")).mkdir()
        tensors = {"input_0": x, "input_1": x, "output_0": 0 * x, "output_1": np.float32(total)}
        for name, array in tensors.items():
            onnx.save_tensor(numpy_helper.from_array(array), folder / f"{name}.pb")
        outcome = command("check", "shift.onnx", "--target=reference")
        assert outcome.status == number
    assert "out1 of test_data_set_1" in outcome.out


def test_diff_and_explore_name_the_node(run, command):
    nan = command("diff", "shift.onnx", "--nan", "--engine=reference", *["--input=1x2xf32=inf"] * 2)
    assert nan.out.startswith("shift.onnx#subtract:1:1: stablehlo.subtract makes the first NaN")
    assert command("explore", "shift.onnx").status == 0
    assert "total = Add(scaled, by)" in Path("shift.html").read_text()


def test_every_truncation_is_refused(run):
    whole = Path("shift.onnx").read_bytes()
    first_opset_end = whole.rindex(b"B\t\n\x05local")
    for length in range(2, first_opset_end):
        with pytest.raises(refc.CompileError, match="this ONNX model is truncated or damaged"):
            refc.compile_str(whole[:length], ["reference"])


def test_a_git_lfs_pointer_is_named(run):
    Path("shift.onnx").write_text("version https://git-lfs.github.com/spec/v1\r\nsize 9\r\n")
    assert "shift.onnx: error: this is a Git LFS pointer" in run().err


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (
            "(float[2] x) => (float[2] z) { y = Frob(x) [n] z = local.Twirl(y) }",
            "not supported: Frob (first in 'y'), local.Twirl (first in 'n')",
        ),
        ("(string[2] x) => (string[2] y) { y = Identity(x) }", "'x' has the element type STRING"),
        ("(seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }", "'x' is not a tensor"),
        ("(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }", "'y' is not a tensor"),
        ("(float[] x) => (float[] y) { y = Identity(x) }", "'x' has no declared rank"),
        ("(float[2] x) => (float[2] y) { y = Add(x, w) }", "#y:1:1: Add reads 'w', which nothing"),
        ("(float[2] x) => (float[2] y) { y = Add(x, y) }", "#y:1:1: Add reads 'y', which nothing"),
        ("(float[2] x) => (float[2] y) { y = Add(x) }", "#y:1:1: Add is malformed"),
        ("(float[2] x) => (float[2] y) { z = Add(x, x) }", "no node computes the output 'y'"),
        ("(float[2] x, float[3] w) => (float[2] y) { [n] y = Add(x, w) }", "#n:1:1: "),
        (
            "(float[2] x) => (float[2] z) { y = Identity(x) z = Concat<axis = 1>(y, y) }",
            "#z:2:1: Concat cannot take the axes [1] of a tensor of rank 1",
        ),
    ],
)
def test_a_model_that_cannot_be_compiled_gets_one_message(graph, message):
    with pytest.raises(refc.CompileError, match=re.escape(message)):
        compiled(model_of(graph))


def test_an_error_of_a_call_names_the_node():
    graph = "(float[n] x, int64[1] at) => (float[1] y) { [look_up] y = Gather(x, at) }"
    with pytest.raises(refc.ExecutionError, match="#look_up:1:1: the index -4 is out of range"):
        compiled(model_of(graph))(floats(3), ints(-4))


def save_with_data(folder, location="weights.bin"):
    """Saves SHIFT with its weight after 8 other bytes of a data file, under the name `location`."""
    model = model_of(SHIFT)
    [scale] = model.graph.initializer
    scale.CopyFrom(numpy_helper.from_array(np.float32([2, 3]), "scale"))
    onnx.external_data_helper.set_external_data(scale, location, 8, 8)
    scale.ClearField("raw_data")
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "shift.onnx").write_bytes(model.SerializeToString())
    Path(folder, "weights.bin").write_bytes(np.float32([0, 0, 2, 3]).tobytes())


def test_data_files_are_read_beside_the_model(run):
    def outcome(file):
        return run(f"--input={X}", f"--input={BY}", file=file)

    save_with_data("blobs")
    assert outcome("blobs/shift.onnx").out.endswith("[11 23]\n")
    Path("snapshot").mkdir()  # The Hugging Face cache links each file to a folder of blobs.
    for name in ("shift.onnx", "weights.bin"):
        Path("snapshot", name).symlink_to(f"../blobs/{name}")
    assert outcome("snapshot/shift.onnx").out.endswith("[11 23]\n")
    with pytest.raises(refc.CompileError, match="so give the model by its path"):
        refc.compile_str(Path("blobs/shift.onnx").read_bytes())
    Path("blobs/weights.bin").write_bytes(bytes(12))
    assert "which has only 12; is it truncated?" in outcome("blobs/shift.onnx").err
    Path("blobs/weights.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "weights.bin: error: this is a Git LFS pointer" in outcome("blobs/shift.onnx").err
    Path("blobs/weights.bin").unlink()
    assert "blobs/weights.bin, which is missing" in outcome("blobs/shift.onnx").err


@pytest.mark.parametrize(
    "location", ["../other/weights.bin", "..\\other\\weights.bin", "{}/other/weights.bin", "link"]
)
def test_a_data_file_outside_the_folder_is_refused(run, location):
    save_with_data("other")
    save_with_data("own", location.format(Path.cwd()))
    Path("own/link").symlink_to("../other/weights.bin")
    assert "which is outside the model's folder" in run(file="own/shift.onnx").err


def test_an_output_does_not_replace_a_data_file(run, command):
    save_with_data(".")
    assert "would replace" in command("compile", "shift.onnx", "-o", "weights.bin").err
    assert Path("weights.bin").stat().st_size == 16


def swaps_sums(text, arguments):
    """This is an engine that subtracts where it should add."""
    wrong = text.replace("stablehlo.add", "stablehlo.subtract")
    return refc.load(refc.compile_str(wrong, ["reference"])).main.results(*arguments)


def test_reduce_keeps_the_faulty_node(run, command, monkeypatch):
    Path("faulty_sums.py").write_text(f"import refc\n{inspect.getsource(swaps_sums)}")
    monkeypatch.syspath_prepend(".")
    flags = "shift.onnx", "--engine=faulty_sums:swaps_sums", f"--input=by={BY}", f"--input=x={X}"
    assert "shift.onnx#total:3:1: stablehlo.add is the first" in command("diff", *flags).out
    assert command("reduce", *flags).status == 0
    reduced = Path("reduced.mlir").read_text()
    assert "stablehlo.add" in reduced and "stablehlo.multiply" not in reduced
