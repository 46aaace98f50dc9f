from collections import Counter

import numpy as np
import pytest

import refc
from refc.conformance.engines import find
from refc.conformance.suite.case import CORNERS, IDENTICAL, Tolerance
from refc.conformance.suite.catalog import NOT_COVERED, Selection, generate
from refc.conformance.suite.program import programs_of
from refc.conformance.suite.writing import COVERED
from refc.dialects.core.discovery import all_ops
from refc.dialects.core.op import Terminator
from refc.elements import DTYPES


@pytest.fixture(scope="module")
def cases():
    return generate(Selection())


def objections(cases, engine):
    run = find(engine)
    found = (p.objections(run(p.text, p.arguments)) for p in programs_of(cases))
    return {case.name: why for pairs in found for case, why in pairs if why}


def test_every_op_is_covered_or_has_a_reason(cases):
    ops = [op for op in all_ops().values() if op.dialect_name() in ("stablehlo", "chlo")]
    covered = {case.op for case in cases if case.op in case.code}
    names = [op.name for op in ops if not issubclass(op, Terminator)]
    assert sorted([*covered, *NOT_COVERED]) == sorted(names)


def test_every_dtype_and_corner_has_cases_with_names_of_their_own(cases):
    assert {(case.op, case.dtype) for case in cases} == {
        (op, dtype) for op, coverage in COVERED.items() for dtype in coverage.dtypes
    }
    assert {case.dtype for case in cases} == set(DTYPES)
    assert {case.corner for case in cases} == set(CORNERS)
    assert max(Counter(case.name for case in cases).values()) == 1
    assert all(any(y.size for y in case.expected) for case in cases if case.corner != "empty")


def test_the_reference_passes(cases):
    assert objections(cases, "reference") == {}


def test_xla_passes_where_it_is_known_to_follow_the_spec():
    ops = ["divide", "remainder", "shift_*", "power", "convolution", "reduce_window", "digamma"]
    corners = ["ordinary", "nan", "infinity", "extremes", "empty"]
    assert objections(generate(Selection(ops, ["f32,i32"], corners)), "xla") == {}


def test_a_selection_gives_the_same_cases_as_the_whole(cases):
    chosen = generate(Selection(["gather", "chlo.top_?"], ["f32"], ["out-of-bounds,empty"]))
    assert {case.op for case in chosen} == {"stablehlo.gather", "chlo.top_k"}
    whole = {case.name: case for case in cases}
    for case in chosen:
        assert list(map(np.ndarray.tobytes, case.arguments)) == [
            x.tobytes() for x in whole[case.name].arguments
        ]


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        (Selection(["gahter"]), "no op 'gahter'; try gather"),
        (Selection(["infeed"]), "no case of stablehlo.infeed: its other end"),
        (Selection(dtypes=["float32"]), "no dtype 'float32'; try i1, "),
        (Selection(corners=["odd"]), "no corner 'odd'; try ordinary, "),
    ],
)
def test_an_unknown_name_is_refused(selection, message):
    with pytest.raises(refc.ArgumentError, match=message):
        generate(selection)


@pytest.mark.parametrize(
    ("op", "dtype", "is_open"),
    [
        ("add", "i8", lambda x, y: not -128 <= x + y <= 127),
        ("multiply", "ui8", lambda x, y: x * y > 255),
        ("divide", "i8", lambda x, y: y == 0 or (x, y) == (-128, -1)),
        ("remainder", "i8", lambda x, y: y == 0 or (x, y) == (-128, -1)),
        ("power", "i8", lambda x, y: y < 0 or abs(x**y) > 128),
        ("shift_right_logical", "i8", lambda x, n: not 0 <= n < 8),
        ("abs", "i8", lambda x: x == -128),
        ("negate", "i8", lambda x: x == -128),
    ],
)
def test_what_the_spec_leaves_open_is_never_tried(op, dtype, is_open):
    cases = generate(Selection([op], [dtype]))
    tried = [
        xs
        for case in cases
        for xs in zip(*(x.ravel().tolist() for x in case.arguments), strict=True)
    ]
    assert len(tried) > 10
    assert [xs for xs in tried if is_open(*xs)] == []


def test_only_exact_conversions_are_tried():
    for case in generate(Selection(["convert"], ["f32"])):
        [x], [y] = case.arguments, case.expected
        if y.dtype != bool:
            wanted = np.trunc(x) if "to-i" in case.name or "to-u" in case.name else x
            np.testing.assert_array_equal(y.real.astype(np.float64), wanted, case.name)


def test_a_tolerance_excuses_no_special_value():
    expected = np.array([1, 1, np.inf, np.nan, 1, -0.0, np.nan])
    actual = np.array([1.05, 1.2, 1e300, 1, np.nan, 0.0, -np.nan])
    assert Tolerance(rtol=0.1).agreement(actual, expected).tolist() == [1, 0, 0, 0, 0, 1, 1]
    assert IDENTICAL.agreement(actual, expected).tolist() == [0, 0, 0, 0, 0, 0, 1]
