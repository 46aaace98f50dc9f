"""Writes the page of `refc check --html`: a matrix of ops by engine, with no script."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element, tostring

from refc.conformance.cases import Case, Outcome
from refc.conformance.report import AnyCase, Results, add, totals

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif; }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; margin-top: 1rem; }
th, td { border: 1px solid #8885; padding: .2rem .8rem; vertical-align: top; }
th { max-width: 24rem; overflow-wrap: anywhere; }
thead { position: sticky; top: 0; background: Canvas; }
tbody th { text-align: left; font: 14px ui-monospace, monospace; }
td { min-width: 7rem; font-variant-numeric: tabular-nums; }
summary { cursor: pointer; }
dl { margin: .4rem 0; max-width: 36rem; overflow-wrap: anywhere; font-size: 13px; }
dt { font-family: ui-monospace, monospace; font-weight: bold; }
dd { margin: 0 0 .4rem 1rem; white-space: pre-wrap; }
.passed { background: #2a53; }
.mixed { background: #fb04; }
.failed { background: #e335; }
.skipped { background: #8883; }
body:has(#failing:checked) .clean { display: none; }
"""


def as_html(runs: Mapping[str, Results]) -> bytes:
    page = Element("html", lang="en")
    head, body = add(page, "head"), add(page, "body")
    add(head, "meta", charset="utf-8")
    add(head, "meta", name="viewport", content="width=device-width")
    add(head, "title", "refc check")
    add(head, "style", _STYLE)
    add(body, "h1", "refc check")
    add(body, "p", "Each cell counts the cases that pass. Open one to see why the others do not.")
    checkbox = add(add(body, "label"), "input", type="checkbox", id="failing")
    checkbox.tail = " Only rows with failures"
    table = add(body, "table")
    header = add(table, "thead")
    names, sums = add(header, "tr"), add(header, "tr")
    add(names, "th")
    add(sums, "th", "All cases", scope="row")
    for engine, results in runs.items():
        add(names, "th", engine, scope="col")
        add(sums, "td", f"{_count(results)} ({_percent(results)}%)")
    rows = add(table, "tbody")
    for name, cells in _rows(runs).items():
        is_clean = not any(totals(results)["failed"] for results in cells.values())
        row = add(rows, "tr", class_="clean" if is_clean else "")
        add(row, "th", name, scope="row")
        for engine in runs:
            _add_cell(row, cells[engine])
    return b"<!DOCTYPE html>\n" + tostring(page, "unicode", method="html").encode()


def _rows(runs: Mapping[str, Results]) -> dict[str, dict[str, list[tuple[AnyCase, Outcome]]]]:
    """Groups the results into a row for each op of the suite and for each test file."""
    rows: dict[str, dict[str, list[tuple[AnyCase, Outcome]]]] = {}
    for engine, results in runs.items():
        for case, outcome in results:
            name = str(case.path) if isinstance(case, Case) else case.op
            rows.setdefault(name, {}).setdefault(engine, []).append((case, outcome))
    return rows


def _count(results: Results) -> str:
    return f"{totals(results)['passed']:,} of {len(results):,}"


def _percent(results: Results) -> float:
    """Returns the share that passed, rounded down so that 100 means all."""
    return 1000 * totals(results)["passed"] // max(len(results), 1) / 10


def _add_cell(row: Element, results: Results) -> None:
    statuses = {outcome.status for _, outcome in results}
    if statuses == {"passed"}:
        add(row, "td", _count(results), class_="passed")
        return
    color = "mixed" if "passed" in statuses else "failed" if "failed" in statuses else "skipped"
    details = add(add(row, "td", class_=color), "details")
    add(details, "summary", _count(results))
    reasons = add(details, "dl")
    for case, outcome in results:
        if outcome.status != "passed":
            add(reasons, "dt", case.name)
            prefix = "skipped: " if outcome.status == "skipped" else ""
            add(reasons, "dd", prefix + outcome.message)
