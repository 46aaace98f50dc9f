import shlex
import subprocess
import sys
from importlib.util import find_spec

import jax
import numpy as np
import pytest

from refc.cli import main
from refc.conformance.engines import Engine, find
from refc.conformance.faults.program import Program
from refc.conformance.faults.reducer import reduce
from refc.conformance.faults.static_sizes import with_static_sizes
from refc.conformance.faults.verdict import are_same, judge
from refc.conformance.findings.campaign import Campaign
from refc.conformance.fuzzing import generate
from refc.errors import Error
from refc.lowering.text import parse, to_text
from tests.gpus import missing
from tests.support import lowered

FAULTY = "planted:takes_minimum_for_maximum"
X, Y = np.float32([1, 5, 2]), np.float32([4, 3, 7])


def program_of(lines, *arguments, type="tensor<3xf32>"):
    body = "\n".join(f"{line} : {type}" for line in lines)
    text = f"func.func @main(%x: {type}, %y: {type}) -> {type} {{\n{body}\nreturn %r : {type}\n}}"
    return Program(parse(text), arguments or [X, Y])


def report_on(engine, program, root):
    with Engine(engine) as running:
        finding = Campaign(running, root, 0).examine(program, "a test")
    return root / finding.name, (root / finding.name / "report.md").read_text()


def test_duplicates_share_a_folder_that_other_commands_read(tmp_path):
    first = program_of(["%a = stablehlo.negate %x", "%r = stablehlo.maximum %a, %y"])
    second = program_of(["%a = stablehlo.maximum %y, %x", "%r = stablehlo.sine %a"])
    with Engine(FAULTY) as engine:
        campaign = Campaign(engine, tmp_path, 60)
        assert campaign.examine(first, "first").program.size == 1
        assert campaign.examine(second, "second") is None
    [folder] = tmp_path.iterdir()
    assert (folder / "seeds.txt").read_text() == "first\nsecond\n"
    assert "= stablehlo.maximum %" in (folder / "program.mlir").read_text()
    x, y, expected, actual = (
        np.load(folder / f"{n}.npy") for n in ("arg0", "arg1", "out0", "actual0")
    )
    assert (expected, actual) == (max(x, y), min(x, y))
    report = (folder / "report.md").read_text()
    assert "spec.md#maximum" in report
    assert repr(actual) in report.partition("$ python run.py\n")[2]
    assert main(["check", str(tmp_path), "--jobs=1", "--engine", FAULTY]) == 1
    assert main(["check", str(tmp_path), "--jobs=1", "--engine", "reference"]) == 0


def test_the_message_of_a_crash_stays_text(tmp_path):
    script = "import os, sys; print('Assertion ```x``` failed', file=sys.stderr); os.abort()"
    engine = shlex.join([sys.executable, "-c", script])
    folder, report = report_on(engine, program_of(["%r = stablehlo.add %x, %y"]), tmp_path)
    assert "**The engine fails** (crashed: Aborted)" in report
    assert "````console" in report
    assert (folder / "stderr.txt").read_text() == "Assertion ```x``` failed\n"


def test_iree_s_own_commands_show_the_stage(tmp_path):
    if not find_spec("iree"):
        missing("IREE is not installed")
    text = """func.func @main() -> tensor<ui32> {
      %r = stablehlo.replica_id : tensor<ui32>
      return %r : tensor<ui32>
    }"""
    program = Program(parse(text), [])
    _, report = report_on("iree", program, tmp_path)
    assert "**The runtime fails**" in report
    assert "IREE compiler version" in report
    assert "\n$ iree-run-module --module=program.vmfb" in report
    folder, report = report_on("iree --no-such-flag", program, tmp_path)
    assert "**The compiler fails**" in report
    assert "no-such-flag" in (folder / "stderr.txt").read_text()


def test_xla_s_script_needs_no_refc(tmp_path):
    x = X.astype("bfloat16")
    program = program_of(["%r = stablehlo.add %x, %y"], x, x, type="tensor<?xbf16>")
    recipe = find("xla").recipe(program.text, program.arguments)
    (tmp_path / "program.mlir").write_text(program.text)
    (tmp_path / "run.py").write_bytes(recipe.files["run.py"])
    for name in ("arg0", "arg1"):
        np.save(tmp_path / name, x.view("V2"))
    assert b"refc" not in recipe.files["run.py"]
    printed = subprocess.check_output(recipe.steps[-1].words, cwd=tmp_path, text=True)
    assert printed == f"{x + x!r}\n"


def test_static_sizes_keep_the_results():
    texts = (generate(seed, 0) for seed in range(120))
    programs = [Program(parse(text), x) for text, x in texts if "?" in text]
    assert len(programs) > 10
    for program in programs:
        static = with_static_sizes(program)
        assert not any(word in static.text for word in ("?", "dynamic_broadcast", "dynamic_iota"))
        assert are_same(Program(parse(static.text), static.arguments).expected, program.expected)


def test_reducing_makes_sizes_static_and_merges_equal_ops():
    def engine(text, arguments):
        if "stablehlo.sine" in text and "stablehlo.add" in text and len(arguments) == 1:
            raise Error("sine and add")
        return find("reference")(text, arguments)

    lines = ["%a = stablehlo.sine %x", "%b = stablehlo.sine %x", "%r = stablehlo.add %a, %b"]
    whole = program_of(lines, type="tensor<?xf32>")
    program = whole.part(whole.ops)
    small, _ = reduce(program, engine, judge(program, engine), None, 60)
    assert small.size == 2
    assert "?" not in small.text


@pytest.mark.parametrize("seed", [s for s in range(60) if "dynamic_b" in generate(s, 0)[0]][:3])
def test_no_part_of_a_program_takes_its_sizes_as_arguments(seed):
    program = Program(parse(generate(seed, 0)[0]), generate(seed, 0)[1])
    op = next(op for op in program.ops if "dynamic_broadcast" in op.name)
    assert judge(program.part([op], op.results), find("xla")).kind == "same"


def test_a_loop_loses_what_it_need_not_carry_and_xla_reads_its_pretty_syntax():
    def engine(text, arguments):
        if "while" in text:
            raise Error("a loop")
        return find("reference")(text, arguments)

    text = lowered(lambda *xs: jax.lax.fori_loop(0, 3, lambda _, xs: xs[::-1], xs)[0], X, Y)
    program = Program(parse(text), [X, Y])
    pretty = to_text(program.module)
    assert "stablehlo.while(" in pretty
    assert are_same(find("xla")(pretty, [X, Y]), [Y])
    small, _ = reduce(program, engine, judge(program, engine), None, 60)
    assert len(small.ops[-1].results) == 1
