"""Reads `expected-error` comments, which mark the ops at which a program must be refused."""

import re

from refc.errors import CompileError

_EXPECTED = re.compile(r"//\s*expected-error(?:-re)?\s*(?:@\s*([-+]\d+|above|below))?")
_OP = re.compile(r'\s*(%[\w$.#:, %-]+=|"?\w+\.[\w.]+"?(?![\w.]|"?\s*=)|(return|module|call)\b)')
_UNSUPPORTED = re.compile(r"unsupported|not supported|unknown op")


def expected_lines(text: str) -> set[int]:
    """Returns the numbers of the lines at which an error is expected.

    These are all the lines of each op that a comment points at, up to any op nested in it.
    """
    lines = text.split("\n") if "expected-error" in text else []
    starts = [number for number, line in enumerate(lines, 1) if _OP.match(line)]
    found: set[int] = set()
    for number, line in enumerate(lines, 1):
        if match := _EXPECTED.search(line):
            target = _target(match[1], number, lines)
            first = max((start for start in starts if start <= target), default=target)
            end = min((start for start in starts if start > target), default=len(lines) + 1)
            found.update(range(first, end), [target])
    return found


def _target(offset: str | None, number: int, lines: list[str]) -> int:
    if offset not in ("above", "below"):
        return number + int(offset or 0)
    step = 1 if offset == "below" else -1
    while 0 < number <= len(lines) and _EXPECTED.search(lines[number - 1]):
        number += step
    return number


def objection(error: CompileError | None, lines: set[int]) -> str | None:
    """Says how `error` differs from the expected one, or returns None if it matches."""
    wanted = f"an error is expected at line {min(lines)}"
    if error is None:
        return f"{wanted}, but the program verifies"
    if _UNSUPPORTED.search(error.message):
        return f"{wanted}, but the program is only unsupported: {error}"
    position = re.search(r":(\d+):\d+$", error.location or "")
    return None if position and int(position[1]) in lines else f"{wanted}, but it is {error}"
