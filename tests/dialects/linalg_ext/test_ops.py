"""The ops of `iree_linalg_ext` give NumPy's results at every level."""

import numpy as np
import pytest

import refc
from refc.dialects.core.interpreter import Interpreter
from refc.lowering.text import parse
from tests.dialects.linalg_ext.examples import BUILDERS, example_named
from tests.lowering.linalg.programs import assert_lowering_gives
from tests.support import assert_close, assert_gives, assert_parses_back, run


@pytest.mark.parametrize("name", BUILDERS)
def test_an_op_gives_numpys_results(name):
    assert_parses_back(parse(example_named(name).text))
    for seed in range(4):
        assert_lowering_gives(*example_named(name, seed, is_dynamic=seed % 2 == 1))


@pytest.mark.parametrize("name", ["scatter_with_batches_and_a_mask", "map_store_with_a_mask"])
def test_a_masked_update_compiles(name):
    assert_gives(*example_named(name, is_dynamic=True))


def test_a_stray_update_is_dropped_unless_the_interpreter_is_strict(monkeypatch):
    text, (updates, _, original), _ = example_named("scatter_of_unique_rows")
    arguments, expected = [updates, np.int64([-1, 7, 2, 2**40]), original], original.copy()
    expected[2] *= updates[2]
    assert_lowering_gives(text, arguments, [expected])
    monkeypatch.setattr(Interpreter, "refuses_undefined", True)
    with pytest.raises(refc.ExecutionError, match=r":5:1: iree_linalg_ext.scatter has an index"):
        run(text, *arguments, target="reference")


def test_a_stray_gather_fails_unless_it_is_masked():
    text, (source, _, _, out), _ = example_named("gather_with_a_mask")
    indices = np.int32([0, 1, 6, 2, 3])
    [result] = run(text, source, indices, indices < 6, out, target="reference")
    assert_close([result[1:3]], [np.stack([source[1], out[2]])])
    with pytest.raises(refc.ExecutionError, match=r"iree_linalg_ext\.gather has an index out"):
        run(text, source, indices, indices < 7, out, target="reference")


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        ("scatter_of_unique_rows", "= [0]", "= [2]", "has its own dimension"),
        ("gather_with_a_mask", "tensor<5xi1>", "tensor<4xi1>", "its sizes agree"),
        ("online_attention", "-> (b, l, n)", "-> (b, c, n)", "those of two products"),
        ("arg_compare_from_a_base", "dimension(0)", "dimension(2)", "dimension is in range"),
    ],
)
def test_a_malformed_op_is_refused(name, old, new, complaint):
    with pytest.raises(refc.CompileError, match=complaint):
        parse(example_named(name).text.replace(old, new))
