"""Finds the test cases in files and folders, and defines the outcome of a case."""

import codecs
import errno
import os
import random
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from refc.frontends.onnx import is_onnx

T = TypeVar("T")

_SUFFIXES = (".mlir", ".mlirbc", ".onnx")
_BYTECODE_MAGIC = b"ML\xefR"
_SEPARATOR = re.compile(rb"^[ \t]*// -----[ \t]*\r?$", re.MULTILINE)
_CODE = re.compile(rb"^[ \t]*(?!//)\S", re.MULTILINE)


class Case(NamedTuple):
    """A case is a whole file, or one of the chunks between its `// -----` lines."""

    path: Path
    line: int = 0  # The chunk's code starts on this line, which is 0 for a whole file.
    span: slice = slice(None)

    @property
    def name(self) -> str:
        return f"{self.path}:{self.line}" if self.line else str(self.path)

    def source(self, contents: bytes) -> bytes:
        """Returns the case's part of the file, after blank lines that keep its line numbers."""
        return b"\n" * contents.count(b"\n", 0, self.span.start or 0) + contents[self.span]


class Outcome(NamedTuple):
    status: Literal["passed", "failed", "skipped"]
    message: str = ""  # This says why the case failed or was skipped, or how much a pass shows.
    by_rule: bool = False  # This is set if the case passed only by the tolerance rule.
    seconds: float = 0


def find_cases(paths: Sequence[Path]) -> list[Case]:
    files = dict.fromkeys(file for path in paths for file in _files_in(path))
    return [case for file in files for case in _cases_in(file)]


def _files_in(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    if not path.is_dir():
        return [path.with_suffix(".mlir") if path.suffix == ".npz" else path]
    return sorted(
        file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and file.is_file()
    )


def is_binary(contents: bytes) -> bool:
    return contents.startswith(_BYTECODE_MAGIC) or is_onnx(contents)


def contents_of(path: Path) -> bytes:
    """Reads a file. Text is turned into plain UTF-8, so that its comments can be searched."""
    contents = path.read_bytes()
    if contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return contents.decode("utf-16", errors="replace").encode()
    return contents.removeprefix(codecs.BOM_UTF8)


def _cases_in(path: Path) -> Iterator[Case]:
    contents = contents_of(path)
    if is_binary(contents):
        yield Case(path)
        return
    cuts = [0, *(match.start() for match in _SEPARATOR.finditer(contents)), len(contents)]
    for start, end in pairwise(cuts):
        if code := _CODE.search(contents, start, end):
            line = contents.count(b"\n", 0, code.start()) + 1 if len(cuts) > 2 else 0
            yield Case(path, line, slice(start, end))


def sample(cases: Sequence[T], count: int, seed: int) -> list[T]:
    chosen = random.Random(seed).sample(range(len(cases)), min(count, len(cases)))
    return [cases[position] for position in sorted(chosen)]
