"""Runs on each mutant the suite's cases of its op, until one catches it."""

from collections.abc import Iterator

from refc.conformance.mutants import (  # noqa: F401 (each registers its mutants)
    arithmetic,
    precision,
    structure,
    tiling,
)
from refc.conformance.mutants.mutant import MUTANTS, Mutant
from refc.conformance.suite.case import Case
from refc.conformance.suite.catalog import Selection, generate
from refc.conformance.suite.program import Program, programs_of


def catches(selection: Selection) -> Iterator[tuple[Mutant, Case | None]]:
    """Yields each mutant of the selected ops, with the first selected case that it fails."""
    ops = {mutant.op for mutant in MUTANTS.values()}
    for op in filter(ops.__contains__, selection.resolved().ops):
        programs = programs_of(generate(selection._replace(ops=[op])))
        for mutant in MUTANTS.values():
            if mutant.op == op:
                yield mutant, next(_failed(mutant, programs), None)


def _failed(mutant: Mutant, programs: list[Program]) -> Iterator[Case]:
    """Only a wrong result counts. An exception is a mistake in the mutant, and so is raised."""
    for program in programs:
        objections = program.objections(mutant(program.text, program.arguments))
        yield from (case for case, objection in objections if objection)
