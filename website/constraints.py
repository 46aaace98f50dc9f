"""Lists an op's constraints in the verifier's own words, by verifying the op's example."""

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CodeType
from unittest.mock import patch

from refc.dialects.core.op import Op

Met = list[tuple[CodeType, str]]  # Each message is paired with the function that requires it.

_NUMBER = re.compile(r"\([CI](\d+)\) ")
_SHAPE_OR_TYPE = re.compile(r"\[[\d?, ]*\]|\w+<\S+>|\b(?:u?i|b?f)\d+\b")
# A message is written for the case that it fails, and some say little otherwise.
_REWORDINGS = {
    r", (not|unlike|but have) .*": "",
    r"^(\w+) and \1 are the same element type": "",
    r".* broadcast together": "its inputs broadcast together",
    r"\w+ is promotable to \w+": "the operands' elements are promotable to the result's",
    r"(\(C\d+\) .*)None": r"\1the body merges two elements of each input, perhaps of a wider type",
    r".*None.*": "",
    r"\b1 (operand|result|in|size|integer)s": r"1 \1",
}


@contextmanager
def watching(op: type[Op]) -> Iterator[Met]:
    """Records the constraints that ops of this class require within the block."""
    met: Met = []
    require = Op.require

    def recording(self: Op, holds: object, constraint: str) -> None:
        if type(self) is op or self.name == vars(op).get("name"):
            met.append((sys._getframe(1).f_code, constraint))
        require(self, holds, constraint)

    with patch.object(Op, "require", recording):
        yield met


@cache
def _fixed_messages(file: str) -> dict[int, str]:
    """Returns, by line, the messages that a file spells out in full."""
    return {
        node.lineno: node.args[-1].value
        for node in ast.walk(ast.parse(Path(file).read_text()))
        if isinstance(node, ast.Call)
        and getattr(node.func, "attr", "") == "require"
        and isinstance(node.args[-1], ast.Constant)
    }


def _numbered(code: CodeType) -> list[str]:
    """Returns a function's numbered constraints, some of which an example may never check."""
    lines = {line for _, _, line in code.co_lines()}
    messages = _fixed_messages(code.co_filename)
    return [text for line, text in messages.items() if line in lines and _NUMBER.match(text)]


def _as_markdown(code: CodeType, message: str) -> str:
    is_fixed = message in _fixed_messages(code.co_filename).values()
    for particular, general in _REWORDINGS.items():
        message = re.sub(particular, general, message)
    marked = _SHAPE_OR_TYPE.sub(r"`\g<0>`", message)
    is_particular = not is_fixed and re.search(r"`$|`\[", marked)
    return f"{marked}, in the example" if is_particular else marked


def constraints(met: Met) -> list[str]:
    """Returns the constraints as Markdown, with the numbered ones first."""
    unmet = [(code, text) for code in dict(met) for text in _numbered(code)]
    found = dict.fromkeys(_as_markdown(*pair) for pair in (*met, *unmet))

    def number(message: str) -> int:
        return int(match[1]) if (match := _NUMBER.match(message)) else sys.maxsize

    return sorted(filter(None, found), key=number)
