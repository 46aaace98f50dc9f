"""`refc check` runs the conformance suite or test files, on a target or on other engines."""

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from refc import options
from refc.abi import processors
from refc.cli import stdio
from refc.cli.values import read_value
from refc.conformance import matrix, report
from refc.conformance.cases import Case, Outcome, find_cases, sample
from refc.conformance.workers import run_cases
from refc.errors import ArgumentError
from refc.files import note_read, write_atomically
from refc.options.parsing import REPEATED, count, flags_of, number
from refc.progress import Progress

if TYPE_CHECKING:
    from refc.conformance.engines import Run

_LEVELS = ("input", "linalg", "flow", "stream")
_REPORTS = {"junit": report.as_junit, "json": report.as_json, "html": matrix.as_html}
_SUBJECT_FLAGS = ("paths", "engine", "target", "device", *_REPORTS)


class _Subject(NamedTuple):
    """Names what is under test: a target with the flags to compile for it, or another engine."""

    name: str
    flags: argparse.Namespace
    engine: "Run | None" = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag = flags_of(parser)
    flag("paths PATH", "test files (default: refc's suite)", nargs="*", type=Path)
    options.add_place_flags(parser)
    flag("--engine NAME", "test xla, iree, a plug-in or a command instead; repeatable", **REPEATED)
    for what in ("op", "dtype", "corner"):
        flag(f"--{what} NAME", f"only the suite's cases of this {what}; repeatable", **REPEATED)
    flag("--export FOLDER", "write the suite there, and run nothing", type=Path)
    flag("--mutants", "count the faulty engines that the suite catches, and test no other")
    flag("--level", "the level of IR to export (default: input)", choices=_LEVELS)
    flag("-j --jobs N", "processes (default: one for each core)", type=count)
    flag("--timeout SECONDS", "per case (default: 300)", type=number, default=300)
    flag("--sample N", "run only N cases, drawn at random", type=count)
    flag("--seed SEED", "the seed for --sample (default: 0)", type=int, default=0)
    flag("--strict", "never apply the tolerance rule")
    flag("--rtol RTOL", "for results in .npz files (default: 1e-3)", type=number, default=1e-3)
    flag("--atol ATOL", "for results in .npz files (default: 1e-4)", type=number, default=1e-4)
    flag("--contradictions FILE", "cases that contradict the spec", type=Path)
    flag("--junit FILE", "write the outcomes there as JUnit XML", type=Path)
    flag("--json FILE", "write the outcomes there as JSON", type=Path)
    flag("--html FILE", "write a matrix of ops by engine there", type=Path)
    flag("-v --verbose", "list the cases that pass, too")
    options.add_compiler_flags(parser)
    # With no budget, kernels compute the expressions of constants too, as the program loads.
    parser.set_defaults(const_eval_budget=0)


def run(arguments: argparse.Namespace) -> int:
    if arguments.export or arguments.level:
        return _export(arguments)
    if arguments.mutants:
        return _score(arguments)
    subjects = _subjects(arguments)
    reports = {key: path for key in _REPORTS if (path := getattr(arguments, key))}
    stdio.require_apart(arguments, *((f"{key} report", path) for key, path in reports.items()))
    for path in reports.values():
        stdio.require_folder_for(path, "a report")
    listed = arguments.contradictions
    contradictions = report.read_contradictions(listed) if listed else {}
    cases = _cases(arguments)
    if listed:
        note_read(listed, "list of contradictions")
    if not cases:
        print("refc: error: no test case was found", file=sys.stderr)
    runs = {}
    for label, subject in subjects.items():
        if len(subjects) > 1:
            print(f"{label}:", flush=True)
        runs[label] = _run_all(cases, subject, contradictions)
        print(report.summary(runs[label]), flush=True)
    for key, path in reports.items():
        write_atomically(path, _REPORTS[key](runs))
    return int(not cases or any(report.totals(results)["failed"] for results in runs.values()))


def _export(arguments: argparse.Namespace) -> int:
    from refc.conformance.suite.exported import export

    if not arguments.export:
        raise ArgumentError("--level needs --export")
    if any(getattr(arguments, name) for name in (*_SUBJECT_FLAGS, "mutants")):
        raise ArgumentError("--export only writes the suite: it takes no path, engine or report")
    cases = [case for case in _cases(arguments) if not isinstance(case, Case)]
    if not cases:
        raise ArgumentError("no test case was found")
    with Progress() as progress:
        tracked = progress.track("case", cases, len(cases))
        export(tracked, arguments.export, arguments.level or "input")
    print(f"{len(cases)} cases written to {arguments.export}")
    return 0


def _score(arguments: argparse.Namespace) -> int:
    from refc.conformance.mutants.scoring import catches
    from refc.conformance.suite.catalog import Selection

    if any(getattr(arguments, name) for name in (*_SUBJECT_FLAGS, "sample")):
        raise ArgumentError("--mutants has its own engines: it takes no path, engine or report")
    outcomes = []
    for mutant, case in catches(Selection(arguments.op, arguments.dtype, arguments.corner)):
        outcomes.append(case is not None)
        if not case or arguments.verbose:
            print(f"CAUGHT {mutant.name}: {case.name}" if case else f"MISSED {mutant.name}")
    if not outcomes:
        raise ArgumentError("no mutant changes such an op")
    print(
        f"{sum(outcomes)} of {len(outcomes)} mutants caught ({sum(outcomes) / len(outcomes):.1%})"
    )
    return 0


def _cases(arguments: argparse.Namespace) -> list[report.AnyCase]:
    from refc.conformance.suite import catalog, exported

    selection = catalog.Selection(arguments.op, arguments.dtype, arguments.corner)
    folders = [path for path in dict.fromkeys(arguments.paths) if (path / exported.LIST).is_file()]
    files = [path for path in arguments.paths if path not in folders]
    if files and any(selection):
        raise ArgumentError("--op, --dtype and --corner select from refc's suite, not from files")
    cases: list[report.AnyCase] = [*find_cases(files)]
    for path in {case.path for case in cases if isinstance(case, Case)}:
        note_read(path, "test")
        note_read(path.with_suffix(".npz"), "test's arrays")
    for folder in folders:
        cases += catalog.selected(exported.read(folder), selection)
    if not arguments.paths:
        cases += catalog.generate(selection)
    return sample(cases, arguments.sample, arguments.seed) if arguments.sample else cases


def _subjects(arguments: argparse.Namespace) -> dict[str, _Subject]:
    from refc.conformance.engines import find, own

    if not arguments.engine:
        target = options.target_for(arguments.target, arguments.device)
        return {target: _Subject(target, arguments)}
    if arguments.target or arguments.device:
        raise ArgumentError("--engine takes the place of --target and --device")
    subjects = {}
    for name in arguments.engine:
        if own.is_device(name):
            flags = copy(arguments)
            flags.device = name
            subjects[name] = _Subject(options.target_for(None, name), flags)
        else:
            subjects[name] = _Subject(name, arguments, find(name))
    return subjects


def _run_all(
    cases: Sequence[report.AnyCase], subject: _Subject, contradictions: Mapping[str, str]
) -> report.Results:
    outcomes: dict[int, Outcome] = {}
    finished = _outcomes(cases, subject)
    with Progress() as progress:
        for case, outcome in progress.track("case", finished, len(cases)):
            outcome = outcomes[id(case)] = report.excused(case, outcome, contradictions)
            if outcome.status != "passed" or subject.flags.verbose:
                stdio.print_over_progress(report.line_for(case, outcome))
    return [(case, outcomes[id(case)]) for case in cases]


def _outcomes(
    cases: Sequence[report.AnyCase], subject: _Subject
) -> Iterator[tuple[report.AnyCase, Outcome]]:
    from refc.conformance.judge import Judge
    from refc.conformance.suite.running import run_in_workers
    from refc.lowering.read.context import new_context

    name, flags, engine = subject
    new_context()  # This loads the dialects once, for all workers.
    judge = Judge(name, flags, flags.rtol, flags.atol, flags.strict, read_value, engine)
    limits = flags.jobs or processors.thread_count(), flags.timeout
    from_files = [case for case in cases if isinstance(case, Case)]
    from_suite = [case for case in cases if not isinstance(case, Case)]
    yield from run_cases(from_files, judge, *limits)
    yield from run_in_workers(from_suite, engine or judge.run_on_target, *limits)
