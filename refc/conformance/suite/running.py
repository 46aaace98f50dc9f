"""Runs the suite's programs on an engine. A program that stops it is split and tried again."""

from collections.abc import Iterator, Sequence
from functools import partial

from refc.conformance.cases import Outcome
from refc.conformance.engines import Run
from refc.conformance.processes import Failure
from refc.conformance.suite.case import Case
from refc.conformance.suite.program import Program, programs_of
from refc.conformance.workers import run_tasks
from refc.errors import Error


def _attempt(engine: Run, program: Program) -> list[str | None]:
    """Returns what is wrong in each case, or raises an error if the engine gives no results."""
    found = dict(program.objections(engine(program.text, program.arguments)))
    return [found[case] for case in program.cases]


def run_in_workers(
    cases: Sequence[Case], engine: Run, jobs: int, timeout: float
) -> Iterator[tuple[Case, Outcome]]:
    """Yields each case as it ends. The cases of a program share its time equally."""
    waiting = programs_of(cases)[::-1]
    for program, answer, seconds in run_tasks(waiting, partial(_attempt, engine), jobs, timeout):
        if isinstance(answer, Failure):
            if parts := program.parts():
                waiting += reversed(parts)
                continue
            answer = [answer.message] * len(program.cases)
        for case, objection in zip(program.cases, answer, strict=True):
            status = Outcome("passed") if objection is None else Outcome("failed", objection)
            yield case, status._replace(seconds=seconds / len(answer))


class Verdicts:
    """Runs an engine in this process, on only the programs that each question needs."""

    def __init__(self, engine: Run) -> None:
        self._engine = engine
        self._objections: dict[Case, str | None] = {}
        # These are the parts of the programs that stopped the engine.
        self._parts: dict[Program, list[Program]] = {}

    def objection(self, case: Case, program: Program) -> str | None:
        """Says what is wrong in one case of the program. A crash on a single op is raised."""
        if case not in self._objections and program not in self._parts:
            try:
                found = _attempt(self._engine, program)
            except Exception as error:
                if parts := program.parts():
                    self._parts[program] = parts
                    found = []
                elif isinstance(error, Error):
                    found = [error.message] * len(program.cases)
                else:
                    raise
            self._objections.update(zip(program.cases, found, strict=False))
        if case in self._objections:
            return self._objections[case]
        return self.objection(case, next(p for p in self._parts[program] if case in p.cases))
