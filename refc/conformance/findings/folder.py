"""Writes a finding as a folder, after running the engine's own commands on it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from refc.conformance.engines import Engine
from refc.conformance.engines.recipes import PROGRAM, Step, npy_files, write_files
from refc.conformance.faults.files import text_for
from refc.conformance.findings.finding import Finding
from refc.conformance.findings.report import Ended, report
from refc.conformance.processes import crash
from refc.files import all_or_none, write_atomically

REPORT = "report.md"


def write(finding: Finding, engine: Engine, folder: Path) -> None:
    program = finding.program
    text = text_for(program, engine, finding.verdict)
    recipe = engine.runner.recipe(text, program.arguments)
    files = {PROGRAM: text.encode(), **npy_files("arg", program.arguments), **recipe.files}
    with tempfile.TemporaryDirectory() as scratch:
        write_files(Path(scratch), files)
        endings = list(_run(recipe.steps, Path(scratch), engine.timeout))
    files |= npy_files("out", program.expected)
    if finding.verdict.results:
        files |= npy_files("actual", finding.verdict.results)
    files["stderr.txt"] = "".join(ended.stderr for ended in endings).encode()
    files[REPORT] = report(finding, text, recipe, endings).encode()
    folder.mkdir(parents=True, exist_ok=True)
    # The files are committed now, so that an interrupted run keeps its findings.
    with all_or_none(at_once=True):
        for name, contents in files.items():
            write_atomically(folder / name, contents)
    # An earlier finding in this folder may have had more arrays.
    for side in ("arg", "out", "actual"):
        for path in folder.glob(f"{side}[0-9]*.npy"):
            if path.name not in files:
                path.unlink()


def _run(steps: Sequence[Step], folder: Path, timeout: float) -> Iterator[Ended]:
    """Runs the steps until one fails."""
    # A plug-in is found as it was in this process, though the working directory is another.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    for step in steps:
        try:
            done = subprocess.run(
                step.words,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            yield Ended(step, f"timed out after {timeout:g} s", "", "")
            return
        code = done.returncode
        problem = crash(code).message if code < 0 else f"exits with {code}" if code else ""
        yield Ended(step, problem, done.stdout, done.stderr)
        if problem:
            return
