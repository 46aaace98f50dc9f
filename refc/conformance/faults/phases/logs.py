"""Splits a log of `--mlir-print-ir-after-all` into dumps of the whole program.

A pass on a module prints the module. A pass on a function or an executable prints only that op, so
its dump is the last module with the ops that were printed since then in place of their old selves.
The log ends for refc where the executables go to code generation.
"""

import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from refc.conformance.faults.phases.dumps import Dump
from refc.errors import ArgumentError

_HEADER = re.compile(rb"// -----// IR Dump (\w+) ([^\n]*)\n")
_PASS = re.compile(r"(?:\S*::)?(\w+)(?:: | \()?([a-z][\w-]*)?")
_MODULE = re.compile(rb"(?:\A|\n)(?:builtin\.)?module\b")
_PAST_STREAM = re.compile(rb"\n *hal\.executable (?:private|public)")
# This matches the first line of an op that a pass can run on, with the op's name and its symbol.
_SYMBOL_OP = re.compile(rb"( *)(\w+\.(?:func|executable|initializer))\b(?:[a-z ]* (@[^\s(]+))?")
_STORED = re.compile(rb"util\.global\.store [^@\n]*(@\S+)")
_DIAGNOSTIC = re.compile(rb"\S+:\d+:\d+: (?:error|warning|remark|note):")


class _Section(NamedTuple):
    """A section is the text under one header."""

    start: int
    end: int
    line: int


class _Line(NamedTuple):
    text: bytes
    number: int  # This is its line in the log.
    shift: int = 0  # It is indented by this much more than in the log.


@dataclass(frozen=True)
class LoggedDump(Dump):
    sections: tuple[_Section, ...]  # The first is a module, and the others are ops of it.

    @property
    def place(self) -> str:
        return f"{self.path}:{self.sections[-1].line - 1}"

    def _lines(self) -> list[_Line]:
        with self.path.open("rb") as log:
            parts = []
            for start, end, first in self.sections:
                log.seek(start)
                parts.append(_without_diagnostics(log.read(end - start).splitlines(), first))
        for part in parts[1:]:
            _splice(parts[0], part)
        return parts[0]

    def contents(self) -> bytes:
        return b"\n".join(line.text for line in self._lines())

    @cached_property
    def _places(self) -> list[tuple[int, int]]:
        return [(line.number, line.shift) for line in self._lines()]

    def located(self, message: str) -> str:
        def in_log(place: re.Match[str]) -> str:
            number, shift = self._places[min(int(place[1]), len(self._places)) - 1]
            return f"{self.path}:{number}:{int(place[2]) - shift}"

        return re.sub(rf"{re.escape(str(self.path))}:(\d+):(\d+)", in_log, message)


def _without_diagnostics(texts: list[bytes], first: int) -> list[_Line]:
    """Drops the compiler's warnings, which go to the same stream as its dumps."""
    end = next((n for n, text in enumerate(texts) if _DIAGNOSTIC.match(text)), len(texts))
    return [_Line(text, first + n) for n, text in enumerate(texts[:end]) if text]


def _splice(module: list[_Line], op: list[_Line]) -> None:
    """Puts `op` in the place of the op of its name. An initializer is known by what it stores."""
    if not (op and (new := _SYMBOL_OP.match(op[0].text))):
        return
    places = []
    for start, line in enumerate(module):
        if (old := _SYMBOL_OP.match(line.text)) and old.group(2, 3) == new.group(2, 3):
            closing = (
                n for n in range(start, len(module)) if module[n].text.startswith(old[1] + b"}")
            )
            end = next(closing, len(module)) if line.text.endswith(b"{") else start
            places.append((slice(start, end + 1), old[1]))
    if places:
        stored = _stored(op)
        place, indent = max(places, key=lambda x: len(stored & _stored(module[x[0]])))
        module[place] = [_Line(indent + line.text, line.number, len(indent)) for line in op]


def _stored(lines: list[_Line]) -> set[bytes]:
    return {name for line in lines for name in _STORED.findall(line.text)}


def in_log(path: Path, function: str) -> list[Dump]:
    """Lists the dumps of the program that has `function`, but for those that change nothing."""
    has_function = re.compile(rb"func [a-z ]*@" + re.escape(function.encode()) + rb"\(")
    dumps, sections, hashes = list[Dump](), tuple[_Section, ...](), dict[object, int]()
    for step, section, text in _sections(path):
        if _MODULE.search(text):
            # IREE also compiles modules of its own, to evaluate constants.
            if not has_function.search(text):
                sections = ()
                continue
            if _PAST_STREAM.search(text):
                break
            is_same = bool(sections) and hashes == {None: hash(text)}
            sections, hashes = (section,), {None: hash(text)}
        elif sections and (op := _SYMBOL_OP.match(text)):
            key = op.group(2, 3)
            is_same, hashes[key] = hashes.get(key) == hash(text), hash(text)
            sections += () if is_same else (section,)
        else:
            continue
        if not is_same:
            dumps.append(LoggedDump(f"the pass {step}", path, sections))
    if not dumps:
        cause = f"this is no log of --mlir-print-ir-after-all with a module that has @{function}"
        raise ArgumentError(cause, str(path))
    return dumps


def _sections(path: Path) -> Iterator[tuple[str, _Section, bytes]]:
    """Yields each dump after a pass that has succeeded, with the name of the pass."""
    if not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
        header = _HEADER.search(log)
        line = 1 + log[: header.start()].count(b"\n") if header else 0
        while header:
            start, when, title = header.end(), header[1], header[2].decode(errors="replace")
            header = _HEADER.search(log, start)
            text = log[start : header.start() if header else len(log)]
            if when == b"After" and " Failed" not in title and (name := _PASS.match(title)):
                step = f"{name[1]} ({name[2]})" if name[2] else name[1]
                yield step, _Section(start, start + len(text), line + 1), text
            line += 1 + text.count(b"\n")
