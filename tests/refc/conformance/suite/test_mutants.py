import numpy as np
import pytest

from refc.cli import main
from refc.conformance.engines import find
from refc.conformance.mutants.mutant import MUTANTS, Mutant
from refc.conformance.mutants.scoring import catches
from refc.conformance.suite.catalog import Selection, generate
from refc.conformance.suite.program import programs_of


def test_the_suite_catches_each_mutant_that_breaks_a_rule():
    caught = {mutant.name: case for mutant, case in catches(Selection())}
    assert len(caught) == len(MUTANTS) > 150
    # `einsum` has no attribute to ask for full precision with.
    assert [name for name, case in caught.items() if not case] == ["einsum:multiplies-in-tf32"]


@pytest.mark.parametrize("op", ["convolution", "scatter", "while"])
def test_a_mutant_without_a_fault_passes(op):
    engine = Mutant("none", f"stablehlo.{op}", ["*"], lambda site, *_: site.results())
    for program in programs_of(generate(Selection([op], ["f32"]))):
        assert not any(dict(program.objections(engine(program.text, program.arguments))).values())


def test_the_command(capsys):
    assert main(["check", "--mutants", "--op=transpose", "--corner=ordinary"]) == 0
    *missed, total = capsys.readouterr().out.splitlines()
    assert "MISSED transpose:drops-an-edge-tile" in missed
    assert total == "1 of 3 mutants caught (33.3%)"


def test_a_sum_may_be_taken_in_any_order():
    for case in generate(Selection(["dot"], ["f32,f64,complex<f32>"], ["precision,large"])):
        x, y = case.arguments
        products = x[:, :, None] * y
        for terms in (products, products[:, ::-1], np.sort(products, 1)):
            assert case.objection([np.add.accumulate(terms, 1)[:, -1]]) is None


def test_one_wrong_element_fails_a_large_case():
    ops = "add,exponential,dot_general,convolution,reduce,reduce_window,scatter,transpose,fft"
    for case in generate(Selection([ops], corners=["large"])):
        [result] = (x.copy() for x in case.expected)
        result.flat[-1] = 0
        assert "in 1 of" in case.objection([result]), case.name


def test_winograd_passes_and_still_no_term_may_be_lost():
    cases = generate(Selection(["convolution"], ["f32"], ["large"]))
    assert all(0 < case.tolerance.atol < 0.1 for case in cases)
    [program] = programs_of(cases[:1])
    assert not any(dict(program.objections(find("cpu")(program.text, program.arguments))).values())
