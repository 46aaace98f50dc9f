"""Writes the reports of `refc check`, and reads its list of known contradictions."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from refc.conformance.cases import Case, Outcome
from refc.conformance.suite.case import Case as SuiteCase
from refc.errors import ArgumentError

AnyCase = Case | SuiteCase
Results = Sequence[tuple[AnyCase, Outcome]]

_NOT_IN_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def read_contradictions(path: Path) -> dict[str, str]:
    """Reads lines that each hold the end of a case's name, and the clause that it contradicts."""
    clauses = {}
    for number, line in enumerate(path.read_text("utf-8", "replace").splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            name, *clause = line.split(maxsplit=1)
            if not clause:
                raise ArgumentError(f"{name} needs the clause it contradicts", f"{path}:{number}:1")
            clauses[name] = clause[0].strip()
    return clauses


def excused(case: AnyCase, outcome: Outcome, contradictions: Mapping[str, str]) -> Outcome:
    """Turns the failure of a case that is listed in `contradictions` into a skip."""
    absolute = case._replace(path=case.path.absolute()) if isinstance(case, Case) else case
    full_name = "/" + absolute.name.replace("\\", "/")
    for name, clause in contradictions.items():
        if outcome.status == "failed" and full_name.endswith(f"/{name}"):
            message = f"contradicts the specification: {clause} ({outcome.message})"
            return outcome._replace(status="skipped", message=message)
    return outcome


def totals(results: Results) -> dict[str, int]:
    counts = Counter(outcome.status for _, outcome in results)
    by_rule = sum(outcome.by_rule for _, outcome in results)
    return {
        "passed": counts["passed"],
        "passed_strictly": counts["passed"] - by_rule,
        "passed_by_rule": by_rule,
        "failed": counts["failed"],
        "skipped": counts["skipped"],
    }


def line_for(case: AnyCase, outcome: Outcome) -> str:
    message = "by the tolerance rule" if outcome.by_rule else outcome.message
    return f"{outcome.status.upper()} {case.name}" + (f": {message}" if message else "")


def summary(results: Results) -> str:
    return (
        "{passed_strictly} passed strictly, {passed_by_rule} by the tolerance rule\n"
        "{passed} passed, {failed} failed, {skipped} skipped"
    ).format_map(totals(results))


def as_json(runs: Mapping[str, Results]) -> bytes:
    """Returns a JSON object for one engine, or a list of such objects for several."""
    objects = [
        {
            "target": target,
            **totals(results),
            "cases": [{"name": case.name, **outcome._asdict()} for case, outcome in results],
        }
        for target, results in runs.items()
    ]
    return json.dumps(objects if len(objects) > 1 else objects[0], indent=1).encode()


def add(
    parent: ElementTree.Element, tag: str, text: str = "", /, **values: object
) -> ElementTree.Element:
    """Adds a child element. Its text and its attributes stay text, whatever they hold."""
    texts = {key.rstrip("_"): _NOT_IN_XML.sub("?", str(value)) for key, value in values.items()}
    child = ElementTree.SubElement(parent, tag, texts)
    child.text = _NOT_IN_XML.sub("?", text) or None
    return child


def as_junit(runs: Mapping[str, Results]) -> bytes:
    root = ElementTree.Element("testsuites")
    for target, results in runs.items():
        _add_test_suite(root, target, results)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _add_test_suite(root: ElementTree.Element, target: str, results: Results) -> None:
    counts = totals(results)
    suite = add(
        root,
        "testsuite",
        name=f"refc check --target {target}",
        tests=len(results),
        failures=counts["failed"],
        errors=0,
        skipped=counts["skipped"],
        time=f"{sum(outcome.seconds for _, outcome in results):.3f}",
    )
    for case, outcome in results:
        seconds = f"{outcome.seconds:.3f}"
        test = add(suite, "testcase", classname=target, name=case.name, time=seconds)
        if outcome.status != "passed":
            tag = "failure" if outcome.status == "failed" else "skipped"
            add(test, tag, message=outcome.message)
        elif outcome.by_rule:
            add(add(test, "properties"), "property", name="by_rule", value="true")
