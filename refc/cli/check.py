"""`refc check`."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from refc import options
from refc.cli.values import read_value
from refc.codegen.cpu import processors
from refc.conformance import report
from refc.conformance.cases import Case, Outcome, find_cases, sample
from refc.conformance.workers import run_cases
from refc.errors import ArgumentError
from refc.files import write_atomically
from refc.options.parsing import count, number
from refc.progress import Progress

if TYPE_CHECKING:
    from refc.conformance.engines import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("paths", nargs="+", type=Path, metavar="PATH", help="a test file, or a folder of them")
    options.add_place_flags(parser)
    flag("--engine", metavar="NAME", help="in place of those: xla, iree, a plug-in or a command")
    flag("-j", "--jobs", type=count, metavar="N", help="processes (default: one for each core)")
    flag("--timeout", type=number, default=300, metavar="SECONDS", help="of a case (default: 300)")
    flag("--sample", type=count, metavar="N", help="run only N cases, drawn at random")
    flag("--seed", type=int, default=0, help="of that draw (default: 0)")
    flag("--strict", action="store_true", help="never apply the tolerance rule")
    flag("--rtol", type=number, default=1e-3, help="for results in .npz files (default: 1e-3)")
    flag("--atol", type=number, default=1e-4, help="for results in .npz files (default: 1e-4)")
    flag("--contradictions", type=Path, metavar="FILE", help="cases that contradict the spec")
    flag("--junit", type=Path, metavar="FILE", help="write the outcomes there as JUnit XML")
    flag("--json", type=Path, metavar="FILE", help="write the outcomes there as JSON")
    flag("-v", "--verbose", action="store_true", help="list the cases that pass, too")
    options.add_compiler_flags(parser)
    # With no budget, kernels compute the expressions of constants too, as the program loads.
    parser.set_defaults(compile_to=None, const_eval_budget=0)


def run(arguments: argparse.Namespace) -> int:
    target, engine = _subject(arguments)
    for path in (arguments.junit, arguments.json):
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise ArgumentError("a report cannot be written there", str(path))
    cases = find_cases(arguments.paths)
    if arguments.sample:
        cases = sample(cases, arguments.sample, arguments.seed)
    if not cases:
        print("refc: error: no test case was found", file=sys.stderr)
    results = _run_all(cases, target, engine, arguments)
    for path, spell in ((arguments.junit, report.as_junit), (arguments.json, report.as_json)):
        if path:
            write_atomically(path, spell(results, target))
    print(report.summary(results))
    return int(not cases or report.totals(results)["failed"] > 0)


def _subject(arguments: argparse.Namespace) -> tuple[str, "Run | None"]:
    """A target, or the name of another engine and that engine."""
    from refc.conformance.engines import find, own

    if arguments.engine is not None:
        if arguments.target or arguments.device:
            raise ArgumentError("--engine takes the place of --target and --device")
        if not own.is_device(arguments.engine):
            return arguments.engine, find(arguments.engine)
        arguments.device = arguments.engine
    return options.target_for(arguments.target, arguments.device), None


def _run_all(
    cases: list[Case], target: str, engine: "Run | None", arguments: argparse.Namespace
) -> report.Results:
    from refc.conformance.judge import Judge
    from refc.dialects.text import new_context

    listed = arguments.contradictions
    contradictions = report.read_contradictions(listed) if listed else {}
    new_context()  # loads the dialects once, for all workers
    tolerances = arguments.rtol, arguments.atol, arguments.strict
    judge = Judge(target, arguments, *tolerances, read_value, engine)
    ended = run_cases(cases, judge, arguments.jobs or processors.thread_count(), arguments.timeout)
    outcomes: dict[str, Outcome] = {}
    with Progress() as progress:
        for case, outcome in progress.track("case", ended, len(cases)):
            outcome = outcomes[case.name] = report.excused(case, outcome, contradictions)
            if outcome.status != "passed" or arguments.verbose:
                erase = "\r\x1b[K" * sys.stdout.isatty()  # the line of progress
                print(erase + report.line_for(case, outcome), flush=True)
    return [(case, outcomes[case.name]) for case in cases]
