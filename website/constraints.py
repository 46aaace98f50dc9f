"""An op's constraints, in the verifier's own words, as it meets them on the op's example."""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CodeType
from unittest.mock import patch

from refc.dialects.core.op import Op

Met = dict[tuple[CodeType, int, str], None]  # in order: the function, the line and the message

_FINDING = re.compile(r", (not|unlike|but have) .*")  # what a message says was found instead
_NUMBER = re.compile(r"\([CI](\d+)\) ")


@contextmanager
def watching(op: type[Op]) -> Iterator[Met]:
    """Gathers what ops of that class require in the meantime."""
    met: Met = {}
    require = Op.require

    def recording(self: Op, holds: object, constraint: str) -> None:
        if type(self) is op or self.name == vars(op).get("name"):
            caller = sys._getframe(1)
            met[caller.f_code, caller.f_lineno, constraint] = None
        require(self, holds, constraint)

    with patch.object(Op, "require", recording):
        yield met


@cache
def _requirements(file: str) -> list[ast.Call]:
    return [
        node
        for node in ast.walk(ast.parse(Path(file).read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "require"
    ]


def _marked(code: CodeType, line: int, message: str) -> str:
    """As Markdown, with the parts that the verifier fills in for this example as code."""
    calls = _requirements(code.co_filename)
    template = next(x.args[-1] for x in calls if x.lineno <= line <= (x.end_lineno or 0))
    parts = template.values if isinstance(template, ast.JoinedStr) else []
    pattern = "".join(
        re.escape(str(part.value)) if isinstance(part, ast.Constant) else "(.*)" for part in parts
    )
    match = re.fullmatch(pattern, message)
    for group in range(len(match.groups()) if match else 0, 0, -1):
        assert match
        if not re.fullmatch(r"[CI]\d+|[a-z_ ,]*", match[group]):
            start, end = match.span(group)
            message = f"{message[:start]}`{match[group]}`{message[end:]}"
    return re.sub(r"(?<!\S)(\w+<\w+>)", r"`\1`", _FINDING.sub("", message))


def _passed_by(code: CodeType) -> Iterator[str]:
    """The numbered constraints of a function, which this example may give no cause to check."""
    lines, first = inspect.getsourcelines(code)
    for call in _requirements(code.co_filename):
        message = call.args[-1]
        is_inside = first <= call.lineno < first + len(lines)
        if is_inside and isinstance(message, ast.Constant) and _NUMBER.match(str(message.value)):
            yield _marked(code, call.lineno, str(message.value))


def constraints(met: Met) -> list[str]:
    """The numbered ones come first."""
    found = [_marked(*requirement) for requirement in met]
    for code in dict.fromkeys(code for code, _, _ in met):
        found += _passed_by(code)

    def number(message: str) -> int:
        return int(match[1]) if (match := _NUMBER.match(message)) else sys.maxsize

    return sorted(dict.fromkeys(found), key=number)
