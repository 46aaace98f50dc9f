"""Describes a finding in Markdown, for the engine's bug tracker."""

import os
import platform
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from refc.conformance.engines.recipes import Recipe, Step
from refc.conformance.findings.clauses import VALID, clause_of
from refc.conformance.findings.finding import Finding
from refc.elements import Array, describe

_MOST_LINES, _MOST_COLUMNS = 40, 300  # A block of output is cut to this size.
_MOST_ELEMENTS = 40  # A larger array is shown with gaps.
_MOST_CLAUSES = 4


class Ended(NamedTuple):
    step: Step
    problem: str  # This is empty if the step went well.
    stdout: str
    stderr: str


def report(finding: Finding, text: str, recipe: Recipe, endings: Sequence[Ended]) -> str:
    verdict, program = finding.verdict, finding.program
    what = "a wrong result" if verdict.kind == "fault" else "a failure"
    ops = ", ".join(f"`{name}`" for name in finding.ops[:_MOST_CLAUSES]) or "no op"
    system = f"{platform.system()} {platform.machine()}"
    arrays = [("arg", program.arguments), ("out", program.expected), ("actual", verdict.results)]
    clauses = [clause_of(name) for name in finding.ops[:_MOST_CLAUSES]]
    parts = [
        f"# {what.capitalize()} with {ops}",
        _stage(finding, endings),
        *[_block("text", verdict.message)] * (not endings[-1].problem),
        "Version:",
        _block("text", f"{recipe.version or 'not known'}, on {system}"),
        "## Program",
        _block("mlir", text, is_whole=True),
        "The arguments are `argN.npy`, the expected results `outN.npy`"
        + (", and the engine's `actualN.npy`." if verdict.results else "."),
        _block("text", "\n".join(line for pair in arrays for line in _shown(*pair))),
        "## Commands",
        "They run in this folder, and `stderr.txt` has all of their stderr.",
        _block("console", "\n".join(map(_transcript, endings)), is_whole=True),
        "## Specification",
        *[VALID] * (verdict.kind == "failure"),
        "\n".join(f"- {clause}" for clause in clauses),
    ]
    return "\n\n".join(parts).rstrip() + "\n"


def _stage(finding: Finding, endings: Sequence[Ended]) -> str:
    last = endings[-1]
    if last.problem:
        return f"**The {last.step.stage} fails** ({last.problem})."
    if finding.verdict.kind == "fault":
        return "**It compiles and runs, and a result is wrong.**"
    return "**The commands below end well,** but refc could not take the results from the engine."


def _shown(side: str, arrays: Sequence[Array]) -> Iterator[str]:
    for n, x in enumerate(arrays):
        elements = np.array2string(x, 120, threshold=_MOST_ELEMENTS, floatmode="unique")
        yield f"{side}{n}: {describe(x.shape, x.dtype)} = {' '.join(elements.split())}"


def _transcript(ended: Ended) -> str:
    tool, *rest = ended.step.words
    # A tool of this Python environment is named as its user would type it.
    is_installed = os.path.realpath(tool).startswith(os.path.realpath(sys.prefix))
    name = "python" if tool == sys.executable else Path(tool).name if is_installed else tool
    return f"$ {shlex.join([name, *rest])}\n{_cut(ended.stdout + ended.stderr)}".rstrip()


def _cut(text: str) -> str:
    lines = [line[:_MOST_COLUMNS] for line in text.splitlines()]
    half = _MOST_LINES // 2
    return "\n".join([*lines[:half], "...", *lines[-half:]] if len(lines) > _MOST_LINES else lines)


def _block(language: str, text: str, is_whole: bool = False) -> str:
    """Fences the text with more backticks than it holds, so that it stays text."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{(text if is_whole else _cut(text)).rstrip()}\n{fence}"
