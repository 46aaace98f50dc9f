import numpy as np
import pytest

from refc.cli import main
from refc.conformance.engines import find
from refc.conformance.faults.program import Program
from refc.conformance.faults.verdict import judge
from refc.conformance.fuzzing import generate
from refc.dialects.text import parse
from tests.support import op_names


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


def test_a_finding_is_reduced_and_can_be_run_again(tmp_path, monkeypatch, capsys):
    engine = "planted:takes_minimum_for_maximum"
    seed = next(seed for seed in range(99) if judge(program_of(seed), find(engine)).is_bad)
    monkeypatch.chdir(tmp_path)
    assert main(["fuzz", "--engine", engine, f"--seed={seed}", "--count=1", "--large=0"]) == 1
    finding, *summary = capsys.readouterr().out.splitlines()
    assert finding.startswith(f"findings/{seed}-reduced.mlir (1 op)")
    assert summary == [
        f"{engine}: 0 the same, 0 rounded otherwise, 1 wrong, 0 failed",
        f"1 program; go on with --seed {seed + 1}",
    ]
    assert main(["check", "findings", "--jobs=1", "--engine", engine]) == 1
    assert main(["check", "findings", "--jobs=1", "--engine", "reference"]) == 0
