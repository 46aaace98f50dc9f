"""The suite under `refc check`: running, exporting and the page."""

import json
from importlib.util import find_spec

import numpy as np
import pytest

import refc
from refc.cli import main
from tests.browser import opened
from tests.gpus import missing
from tests.refc.conformance.faulty import MARKUP

# Other tests leave JAX's threads in this process. No worker here uses JAX.
pytestmark = pytest.mark.filterwarnings("ignore:os.fork")


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Gives the exit status, the message of each case that fails, and the rest of the output."""
    monkeypatch.chdir(tmp_path)

    def run(flags):
        status = main(["check", "-j1", *flags.split()])
        lines = "".join(capsys.readouterr()).splitlines()
        failed = [line.removeprefix("FAILED ") for line in lines if line.startswith("FAILED")]
        return status, dict(line.split(": ", 1) for line in failed), lines[-1]

    return run


def test_with_no_path_the_suite_runs_on_the_cpu(check):
    assert check("--op=maximum --dtype=f32") == (0, {}, "8 passed, 0 failed, 0 skipped")


def test_a_wrong_result_fails_only_its_case_and_names_its_operands(check):
    status, failed, _ = check("--engine=faulty:adds_booleans_as_bits --op=add")
    why = "wrong result in 1 of 4 elements: for (True, True) it is False, not True"
    assert (status, failed) == (1, {"stablehlo.add/i1/ordinary": why})


def test_a_dtype_that_stops_an_engine_hides_no_other(check):
    _, failed, last = check("--engine=faulty:lacks_some_dtypes --op=reverse")
    assert failed == {
        "stablehlo.reverse/ui8/ordinary": MARKUP,
        "stablehlo.reverse/f16/ordinary": "crashed: exit status 3",
    }
    assert last == "18 passed, 2 failed, 0 skipped"


@pytest.mark.parametrize(
    ("engine", "why"),
    [("drops_an_element", "wrong result: it is"), ("drops_a_result", "wrong count")],
)
def test_results_of_another_form_fail(check, engine, why):
    _, failed, last = check(f"--engine=faulty:{engine} --op=not --dtype=i8,i16")
    assert last == "0 passed, 6 failed, 0 skipped"
    assert all(message.startswith(why) for message in failed.values())


def test_it_finds_the_known_faults_of_iree(check):
    if not find_spec("iree"):
        missing("it needs iree-base-compiler and iree-base-runtime")
    _, failed, _ = check("--engine=iree --op=add,power --dtype=i1,f32 --corner=ordinary")
    assert "for (True, True) it is False" in failed.pop("stablehlo.add/i1/ordinary")
    assert list(failed) == ["stablehlo.power/f32/ordinary"]
    _, failed, _ = check("--engine=iree --op=gather --dtype=f32 --corner=out-of-bounds")
    assert "stablehlo.gather/f32/out-of-bounds/rows" in failed


@pytest.mark.parametrize(
    ("level", "mark"),
    [("input", "stablehlo."), ("linalg", "linalg."), ("flow", "flow."), ("stream", "stream.")],
)
def test_an_export_is_plain_files_that_run(check, tmp_path, level, mark):
    selection = "--op=sqrt,sort,composite --dtype=bf16,complex<f64> --corner=ordinary,nan"
    assert check(f"--export=out --level={level} {selection}") == (0, {}, "6 cases written to out")
    folder = tmp_path / "out/stablehlo.sqrt/complex-f64.ordinary"
    text = (folder / "program.mlir").read_text()
    assert mark in text
    result = refc.load(refc.compile_str(text, ["reference"])).main(np.load(folder / "arg0.npy"))
    np.testing.assert_allclose(result, np.load(folder / "out0.npy"), 1e-12)
    assert check("out --target=reference") == (0, {}, "6 passed, 0 failed, 0 skipped")
    np.save(folder / "out0.npy", result + 1e-6)
    assert list(check("out --target=reference --op=sqrt")[1]) == [
        "stablehlo.sqrt/complex<f64>/ordinary"
    ]


@pytest.mark.parametrize(
    ("listing", "cause"),
    [("{", "Expecting"), ('{"version": 2}', "is 2"), ("{}", "lacks 'version'")],
)
def test_a_damaged_export_is_refused(check, tmp_path, listing, cause):
    (tmp_path / "suite.json").write_text(listing)
    status, _, message = check(".")
    assert status == 1
    assert message.startswith("suite.json: error: cannot read the exported suite")
    assert cause in message


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--level=flow", "--level needs --export"),
        ("--export=out --engine=xla", "takes no path, engine or report"),
        ("--export=out --op=not --dtype=f32", "no test case was found"),
        (". --op=add", "select from refc's suite"),
        ("--html=nowhere/page.html", "cannot be written there"),
    ],
)
def test_flags_that_do_not_go_together(check, flags, message):
    status, _, last = check(flags)
    assert (status, message in last) == (1, True)


def test_a_listed_contradiction_is_skipped(check, tmp_path):
    (tmp_path / "known").write_text("stablehlo.add/i1/ordinary  we differ")
    flags = "--engine=faulty:adds_booleans_as_bits --op=add --dtype=i1 --contradictions=known"
    assert check(flags) == (0, {}, "0 passed, 0 failed, 1 skipped")


def test_the_page_is_a_matrix_in_which_messages_stay_text(check, tmp_path):
    engines = ["reference", "faulty:lacks_some_dtypes"]
    flags = "--op=not,floor --dtype=ui8,i1,f32 --corner=ordinary --html=page.html --json=all.json"
    assert check(f"--engine={engines[0]} --engine={engines[1]} {flags}")[0] == 1
    runs = json.loads((tmp_path / "all.json").read_text())
    assert [(run["target"], run["failed"]) for run in runs] == [(engines[0], 0), (engines[1], 1)]
    with opened(tmp_path / "page.html") as page:
        rows = [row.split() for row in page.locator("tr").all_inner_texts()]
        assert list(map(" ".join, rows)) == [
            " ".join(engines),
            "All cases 3 of 3 (100.0%) 2 of 3 (66.6%)",
            "stablehlo.floor 1 of 1 1 of 1",
            "stablehlo.not 2 of 2 1 of 2",
        ]
        page.click("summary")
        assert page.inner_text("dd") == MARKUP
        assert page.locator("img, script").count() == 0
        page.check("#failing")
        assert page.locator("tbody th:visible").all_inner_texts() == ["stablehlo.not"]
