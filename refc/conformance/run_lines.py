"""Reads IREE's lit tests, whose inputs are in `RUN` comments and results in `CHECK` comments."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refc.elements import Array, describe
from refc.errors import ExecutionError
from refc.host.comparison import is_inexact

_RUN = re.compile(r"^\s*// RUN:(.*)", re.MULTILINE)
_INPUT = re.compile(r"""--input=(?:"([^"]*)"|'([^']*)'|(\S+))""")
_CHECK = re.compile(r"//\s*CHECK(?:-LABEL|-SAME|-NEXT)?:(.*)")
_MOST_PRINTED = 1024  # A transcript shows this many elements along each dimension.


class Script(NamedTuple):
    """Holds what a file's `RUN` lines ask for."""

    only_verifies: bool
    inputs: list[str]
    checks_output: bool

    @staticmethod
    def of(text: str) -> "Script":
        commands = "\n".join(_RUN.findall(text)).replace("\\\n", " ").split("\n")
        run = next((command for command in commands if "iree-run-mlir" in command), "")
        return Script(
            only_verifies="expected-error" in text or "-verify-diagnostics" in commands[0],
            inputs=["".join(spellings) for spellings in _INPUT.findall(run)],
            # With `2>&1`, the `CHECK` comments are about IREE's own traces.
            checks_output=bool(run) and "2>&1" not in run,
        )


def transcript(name: str, results: Sequence[Array]) -> str:
    """Returns what `iree-run-mlir` prints for a call."""
    return "".join([f"EXEC @{name}\n", *(f"{_spelled(result)}\n" for result in results)])


def _spelled(array: Array) -> str:
    def nested(x: Array) -> str:
        if x.ndim > 1:
            return "".join(f"[{nested(row)}]" for row in x[:_MOST_PRINTED])
        items = np.atleast_1d(x)[:_MOST_PRINTED]
        return " ".join(f"{i.item():G}" if is_inexact(x.dtype) else str(int(i)) for i in items)

    return f"{describe(array.shape, array.dtype)}={nested(array)}"


def match_check_lines(text: str, output: str) -> int:
    """Matches the `CHECK` patterns in order, as FileCheck does, and returns how many there are."""
    patterns, position = [" ".join(line.split()) for line in _CHECK.findall(text)], 0
    for pattern in patterns:
        pieces = re.split(r"\{\{(.*?)\}\}", pattern)
        regex = "".join(f"(?:{p})" if n % 2 else re.escape(p) for n, p in enumerate(pieces))
        try:
            found = re.compile(regex).search(output, position)
        except re.error as error:
            raise ExecutionError(f"'CHECK: {pattern}' is malformed: {error}") from None
        if not found:
            raise ExecutionError(f"'CHECK: {pattern}' is not in {output[position:][:200]!r}")
        position = found.end()
    return len(patterns)
