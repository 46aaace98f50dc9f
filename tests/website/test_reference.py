"""Every op, lowering and pass has its entry under `spec/`, and each example is right."""

import re

import numpy as np
import pytest

import refc
from refc.lowering.pipeline import LEVELS, PIPELINE
from refc.lowering.text import parse
from website import reference
from website.entries import entries, ops
from website.stages import change_by_lowering, change_by_pass, first_holding, is_written, lowerings

EXAMPLES = {entry.example: entry.name for entry in reversed(entries().values())}

PASSES = {x.name: x for x in PIPELINE if x.phase in ("read", *LEVELS) or x.name in entries()}


def assert_is_right(example, program=None):
    if example.failure:
        with pytest.raises(refc.Error, match=re.escape(example.failure)):
            example.run(program)
        return
    for result, value in zip(example.run(program), example.results, strict=True):
        assert (result.shape, result.dtype) == (value.array.shape, value.array.dtype)
        if result.dtype.kind in "biu":
            np.testing.assert_array_equal(result, value.array)
            continue
        found, written = (x.astype(np.complex128) for x in (result, value.array))
        noise = np.where(written == 0, 1e-6, 0)
        assert np.isclose(found, written, rtol=5e-4, atol=noise, equal_nan=True).all(), result


def test_the_entries_are_those_of_the_ops_and_the_passes():
    assert set(entries()) == {*ops(), *PASSES}


def test_the_overview_has_each_dialect():
    assert set(reference.dialects()) == {op.dialect_name() for op in ops().values()}


@pytest.mark.parametrize("example", EXAMPLES, ids=EXAMPLES.get)
def test_an_example_gives_what_its_entry_says(example):
    if example.runs:
        assert_is_right(example)
    else:
        parse(example.program)


@pytest.mark.parametrize("lowering", lowerings(), ids=lambda lowering: lowering.__name__)
def test_a_lowering_has_a_rule_and_keeps_the_meaning_of_its_example(lowering):
    assert lowering.__doc__
    example, _, after = change_by_lowering(lowering)
    if after.startswith("//"):
        assert example.failure in after
    else:
        assert_is_right(example, after)


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_changes_its_example_and_keeps_the_meaning(name):
    example, before, after = change_by_pass(PASSES[name])
    assert before.partition("\n")[2] != after.partition("\n")[2]  # which names the last pass
    assert_is_right(example, after)


def test_an_example_that_does_not_spell_out_its_op_comes_to_hold_it():
    made = {name: first_holding(name) for name in ops() if not is_written(name)}
    assert [name for name, stage in made.items() if stage and name not in stage[1]] == []
    assert made["stream.cmd.dispatch"][0] == "name-storage"


def test_a_section_shows_what_the_code_says():
    text = "\n\n".join(reference.section("stablehlo.transpose"))
    assert "`permutation` (an integer array)" in text
    assert re.findall(r"^- \((C\d)\)", text, re.M) == ["C1", "C2", "C3", "C4"]
    assert "// %r = [1 4][2 5][3 6]" in text
    assert "(lowerings.md#stablehlo-movement-transpose)" in text
