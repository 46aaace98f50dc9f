"""Judges an engine on many programs, and keeps one folder for each distinct fault."""

from collections import Counter
from pathlib import Path

from refc.conformance.engines import Engine
from refc.conformance.faults.locate import conclusion, locate
from refc.conformance.faults.program import Program, takes_steps
from refc.conformance.faults.reducer import reduce
from refc.conformance.faults.verdict import judge
from refc.conformance.findings import folder
from refc.conformance.findings.finding import Finding

_SEEDS = "seeds.txt"  # This file has a line for each program that showed the fault.


class Campaign:
    def __init__(self, engine: Engine, root: Path, reduce_seconds: float) -> None:
        self.engine, self._root, self._seconds = engine, root, reduce_seconds
        self.tally = Counter[str]()  # This counts the programs by their kind of verdict.
        self.groups = Counter[str]()  # This counts them by the name of their finding.

    def examine(self, program: Program, origin: str) -> Finding | None:
        """Returns the program's finding, unless it has none or this run has seen that fault.

        `origin` says how to make the program again.
        """
        program = program.judged_for(self.engine)
        verdict, found = judge(program, self.engine), None
        if verdict.kind in ("fault", "ill-conditioned") or any(map(takes_steps, verdict.unstable)):
            found = locate(program, self.engine, verdict)
        self.tally[kind := conclusion(verdict, found)] += 1
        if kind not in ("fault", "failure"):
            return None
        finding = Finding(self.engine.name, program, verdict)
        if found and found.is_alone:
            finding = Finding(self.engine.name, found.witness, found.verdict)
        # Reducing takes long, so it is skipped if the fault is plainly a known one.
        if not self._is_stored(finding):
            reduced = reduce(program, self.engine, verdict, found, self._seconds)
            finding = Finding(self.engine.name, *reduced)
        if not self._is_stored(finding):
            folder.write(finding, self.engine, self._root / finding.name)
        with (self._root / finding.name / _SEEDS).open("a") as seeds:
            seeds.write(f"{origin}\n")
        self.groups[finding.name] += 1
        return finding if self.groups[finding.name] == 1 else None

    def _is_stored(self, finding: Finding) -> bool:
        return (self._root / finding.name / folder.REPORT).is_file()
