import functools

import jax
import numpy as np
import pytest

from refc.cli import main
from refc.conformance.engines import find
from refc.conformance.faults.program import Program
from refc.conformance.faults.verdict import judge
from refc.conformance.fuzzing import generate
from refc.conformance.fuzzing.large import narrow_sum
from refc.conformance.fuzzing.writer import Writer
from refc.elements import DTYPES
from refc.lowering.text import parse
from tests.support import lowered, op_names


def program_of(seed, large_share=0):
    text, arguments = generate(seed, large_share)
    return Program(parse(text), arguments)


def test_a_seed_gives_one_program():
    (text, arguments), (again, same_arguments) = generate(7), generate(7)
    assert text == again != generate(8)[0]
    np.testing.assert_equal(arguments, same_arguments)


def test_programs_are_valid_and_varied():
    programs = [program_of(seed, 0.2) for seed in range(60)]
    assert all(program.expected for program in programs)
    names = {name.partition(".")[2] for p in programs for name in op_names(p.module)}
    assert names >= {"while", "dot_general", "scatter", "sort", "dynamic_update_slice"}
    assert any("?x" in program.text for program in programs)


@pytest.mark.parametrize("engine", ["cpu", "xla"])
def test_engines_agree_with_the_reference(engine):
    assert not any(judge(program_of(seed), find(engine)).is_bad for seed in range(4))


def test_narrow_sums_agree_with_the_reference():
    for seed in range(8):
        narrow_sum(w := Writer(seed))
        text, arguments = w.finish()
        assert not judge(Program(parse(text), arguments), find("cpu")).is_bad


@pytest.mark.parametrize("element, length", [("bf16", 400), ("bf16", 30_000), ("f16", 3000)])
def test_the_judge_tells_a_stalled_sum_from_a_rounded_one(element, length):
    x = np.random.default_rng(0).normal(1, 0.01, length).astype(DTYPES[element])
    text = lowered(lambda x: jax.lax.reduce(x, np.zeros((), x.dtype), jax.lax.add, [0]), x)
    program, total = Program(parse(text), [x]), np.float64(x).sum().astype(x.dtype)
    stalled, beside = functools.reduce(np.add, x), np.nextafter(total, x[0])
    assert judge(program, lambda *_: [np.asarray(stalled)]).kind == "fault"
    assert judge(program, lambda *_: [np.asarray(beside)]).kind == "rounding"


def test_the_judge_follows_a_long_narrow_scatter():
    x = np.full(3000, 0.3, np.float16)
    program = Program(parse(lowered(lambda x: x[:1].at[np.zeros(3000, int)].add(x), x)), [x])
    beside = np.nextafter(program.expected[0], x[0])
    assert judge(program, lambda *_: [beside]).kind == "rounding"


def test_a_finding_is_reduced_and_can_be_run_again(tmp_path, monkeypatch, capsys):
    engine = "planted:takes_minimum_for_maximum"
    seed = next(seed for seed in range(99) if judge(program_of(seed), find(engine)).is_bad)
    monkeypatch.chdir(tmp_path)
    assert main(["fuzz", "--engine", engine, f"--seed={seed}", "--count=1", "--large=0"]) == 1
    finding, *summary = capsys.readouterr().out.splitlines()
    [folder] = (tmp_path / "findings").iterdir()
    assert finding.startswith(f"findings/{folder.name} (1 op)")
    assert summary == [
        f"{engine}: 0 the same, 0 rounded otherwise, 1 wrong, 0 failed",
        f"  {folder.name}: 1 program",
        f"1 program; go on with --seed {seed + 1}",
    ]
    assert main(["check", "findings", "--jobs=1", "--engine", engine]) == 1
    assert main(["check", "findings", "--jobs=1", "--engine", "reference"]) == 0
