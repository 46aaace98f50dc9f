"""`refc diff --phases` on what IREE prints, with its known faults and with planted ones."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from refc.cli import main
from refc.conformance.engines.iree import compile_command
from refc.conformance.faults.phases.dumps import PHASES, write_dumps
from refc.conformance.faults.phases.trace import Tensor
from refc.conformance.faults.phases.weights import WITHOUT_WEIGHTS

pytest.importorskip("iree.compiler")

T = "tensor<4x4xf32>"
LAYERS = f"""func.func @layers(%x: {T}, %w: {T}) -> {T} {{
  %0 = stablehlo.dot %x, %w : ({T}, {T}) -> {T}
  %1 = stablehlo.dot %0, %w : ({T}, {T}) -> {T}
  %2 = stablehlo.maximum %1, %x : {T}
  %3 = stablehlo.dot %w, %2 : ({T}, {T}) -> {T}
  return %3 : {T}
}}"""
BLAMED = "{} is the first after which the program means something else"


def planted(text):
    assert "arith.maximumf" in text
    return text.replace("arith.maximumf", "arith.minimumf")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with the program, its dumps, and the log of its passes."""
    folder = tmp_path_factory.mktemp("iree")
    (folder / "layers.mlir").write_text(LAYERS)
    (folder / "dumps").mkdir()
    command = compile_command([], LAYERS)
    write_dumps(command, LAYERS, folder / "dumps", 300)
    flags = ["layers.mlir", "--compile-to=stream", "--mlir-print-ir-after-all"]
    ended = subprocess.run([*command, *flags], cwd=folder, capture_output=True, check=True)
    (folder / "log").write_bytes(ended.stderr)
    return folder


@pytest.fixture
def diff(capsys):
    def run(*words):
        status = main(["diff", "--phases", *map(str, words)])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def edited(made, tmp_path, diff):
    """Judges the dumps once some are changed, each by a function of its text."""

    def run(**edits):
        folder = shutil.copytree(made / "dumps", tmp_path / "dumps")
        for phase, edit in edits.items():
            path = folder / f"{phase}.mlir"
            path.write_text(edit(path.read_text()))
        return diff(made / "layers.mlir", "--dumps", folder)

    return run


@pytest.mark.parametrize(
    ("signature", "op", "inputs", "said"),
    [
        (
            "(%x: tensor<2xi1>) -> tensor<2xi1>",
            "stablehlo.add %x, %x : tensor<2xi1>",
            ["2xi1=1 0"],
            [BLAMED.format("the phase input"), "is False, not True", "@main_dispatch_0_"],
        ),
        (
            "(%x: tensor<3x2xf32>, %i: tensor<2x1xi32>) -> tensor<2x2xf32>",
            '"stablehlo.gather"(%x, %i) {dimension_numbers = #stablehlo.gather<offset_dims = [1], '
            "collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes "
            "= array<i64: 1, 2>} : (tensor<3x2xf32>, tensor<2x1xi32>) -> tensor<2x2xf32>",
            ["3x2xf32=1 2 3 4 5 6", "2x1xi32=1 3"],
            [BLAMED.format("the phase input"), "an index out of range", "@main_dispatch_0_"],
        ),
        (
            "(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32>",
            "stablehlo.power %x, %y : tensor<?xf32>",
            ["2xf32=-2 2", "2xf32=3 3"],
            ["code generation is to blame", "_elementwise_D_f32 is compiled wrongly", "not -8.0"],
        ),
    ],
    ids=["true + true", "unclamped gather", "negative base"],
)
def test_a_known_fault_of_iree_is_placed(signature, op, inputs, said, tmp_path, diff):
    result = signature.rpartition("-> ")[2]
    path = tmp_path / "program.mlir"
    path.write_text(f"func.func @main{signature} {{\n  %r = {op}\n  return %r : {result}\n}}")
    status, printed = diff(path, "--engine", "iree", *(f"--input={x}" for x in inputs))
    assert (status, [words for words in said if words not in printed]) == (1, []), printed


def test_right_dumps_are_not_blamed(edited):
    status, printed = edited()
    assert (status, printed.count(", the IR "), "cannot" in printed) == (0, len(PHASES), False)


@pytest.mark.parametrize("phase", PHASES)
def test_a_planted_fault_is_found_in_its_phase_and_its_dispatch(phase, edited):
    status, printed = edited(**dict.fromkeys(PHASES[PHASES.index(phase) :], planted))
    assert status == 1 and BLAMED.format(f"the phase {phase}") in printed
    assert re.findall(r"the dispatch @layers_dispatch_(\d)", printed) == ["1"]


def test_a_fault_in_one_dump_alone_is_found(edited):
    status, printed = edited(abi=planted)
    assert status == 1 and BLAMED.format("the phase abi") in printed
    assert "the dispatch" not in printed


def test_a_missing_wait_is_blamed(edited):
    status, printed = edited(stream=lambda text: re.sub(r"await\(%\w+\) => with", "with", text))
    assert status == 1 and BLAMED.format("the phase stream") in printed
    assert re.search(r"stream.mlir:\d+:\d+: stream.cmd.dispatch .* before its timepoint", printed)


def unreadable(text):
    return text.replace("arith.maximumf", "unheard.of")


def test_a_dump_that_refc_cannot_read_is_not_blamed(edited):
    status, printed = edited(flow=unreadable)
    assert status == 0
    assert re.search(r"flow, refc cannot judge the IR: .*flow.mlir:\d+:\d+: unknown", printed)


def test_the_dump_after_one_that_refc_cannot_read_is_not_blamed_alone(edited):
    status, printed = edited(flow=unreadable, stream=planted)
    assert status == 1 and "the phase flow, or a later one up to the phase stream" in printed


def test_an_f64_that_iree_folds_away_excuses_no_fault(made, tmp_path, diff):
    unused = "%c = stablehlo.constant dense<1.0> : tensor<f64>\n  return"
    (path := tmp_path / "layers.mlir").write_text(LAYERS.replace("return", unused))
    (folder := tmp_path / "dumps").mkdir()
    (folder / "flow.mlir").write_text(planted((made / "dumps/flow.mlir").read_text()))
    status, printed = diff(path, "--dumps", folder)
    assert status == 1 and BLAMED.format("the phase flow") in printed


def test_masked_scores_are_not_like_their_mask():
    mask = np.float32([0, -3e38, -3e38, 0])
    scores = Tensor(mask + np.float32([1, 2, 3, 4]))
    assert not scores.is_like(Tensor(mask), in_any_order=True)
    assert scores.is_like(Tensor(scores.array * np.float32(1 + 1e-6)), in_any_order=False)


def test_rounding_is_not_blamed(edited):
    def reassociated(text):
        return re.sub(
            r"(%\w+) = arith.maximumf (%\w+), (%\w+) : f32",
            r"%k = arith.constant 3.0 : f32\n%p = arith.mulf \2, %k : f32\n"
            r"%q = arith.divf %p, %k : f32\n\1 = arith.maximumf %q, \3 : f32",
            text,
        )

    status, printed = edited(input=reassociated)
    assert status == 0 and "input, the IR differs from the reference by rounding" in printed


def test_weights_that_dumps_leave_out_come_from_the_program(tmp_path, diff):
    weights = np.arange(1024, dtype=np.float32).tobytes().hex()
    text = f"""func.func @main(%x: tensor<1024xf32>) -> tensor<1024xf32> {{
      %w = arith.constant dense_resource<w> : tensor<1024xf32>
      %r = stablehlo.add %x, %w : tensor<1024xf32>
      return %r : tensor<1024xf32>
    }}
    {{-# dialect_resources: {{builtin: {{w: "0x04000000{weights}"}}}} #-}}"""
    (path := tmp_path / "program.mlir").write_text(text)
    (folder := tmp_path / "dumps").mkdir()
    dumps = write_dumps([*compile_command([], text), WITHOUT_WEIGHTS], text, folder, 300)
    assert not any(weights.upper() in dump.path.read_text() for dump in dumps)
    status, printed = diff(path, "--dumps", folder)
    assert (status, printed.count("the same results as the reference")) == (0, len(PHASES))


def sections_of(made):
    return re.split(r"(?m)^(?=// -----// IR Dump)", (made / "log").read_text())


@pytest.mark.parametrize(
    ("name", "holder"),
    [("SinkReshapesPass", "util.func"), ("EncodeDeviceTensorsPass", "stream.executable")],
)
def test_a_log_is_bisected_to_a_pass_that_prints_one_op(name, holder, made, tmp_path, diff):
    sections = sections_of(made)
    first = next(n for n, x in enumerate(sections) if name in x and "arith.maximumf" in x)
    assert sections[first].splitlines()[1].startswith(holder)
    later = (x.replace("arith.maximumf", "arith.minimumf") for x in sections[first:])
    (log := tmp_path / "log").write_text("".join([*sections[:first], *later]), newline="\r\n")
    status, printed = diff(made / "layers.mlir", "--dumps", log)
    assert status == 1 and re.search(BLAMED.format(rf"the pass {name} \S+"), printed)
    assert int(re.search(r"judged (\d+) of", printed)[1]) <= 12
    line = int(re.search(r"log:(\d+):\d+: the dispatch @layers_dispatch_1", printed)[1])
    assert "dispatch " in log.read_text().splitlines()[line - 1]


def test_the_ir_between_stream_passes_is_read(made, tmp_path, diff):
    passes = (
        "ConvertToStream|MaterializeEncodings|RefineUsage|PropagateTimepoints|ScheduleAllocation"
    )
    kept = [x for x in sections_of(made) if re.match(rf".*After ({passes})Pass", x)]
    (log := tmp_path / "log").write_text("".join(kept))
    status, printed = diff(made / "layers.mlir", "--dumps", log)
    assert (status, printed.count("the same results as the reference")) == (0, 5)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--engine", "cpu"], "takes only --engine iree"),
        (["--dumps", "nowhere"], "no such log or folder"),
        (["--dumps", "layers.mlir"], "no log of --mlir-print-ir-after-all"),
        (["--keep-dumps", "dumps"], "new or empty"),
    ],
)
def test_bad_flags_are_refused(words, cause, made, diff, monkeypatch):
    monkeypatch.chdir(made)
    status, printed = diff("layers.mlir", *words)
    assert status != 0 and cause in printed
