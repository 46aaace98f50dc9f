"""Reads the entries of ops and passes: a row of a table each, with its example."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from refc.dialects.core.discovery import named_subclasses
from refc.dialects.core.op import Op
from refc.dialects.stablehlo.custom_call import CustomCall
from website.examples import Example, from_block, from_row

ROOT = Path(__file__).parent.parent
SOURCES = sorted(ROOT.glob("spec/ops/[a-z]*.md"))

_ROW_OR_BLOCK = re.compile(r"^\| (`.*) \|$|^```mlir\n((?s:.*?))^```", re.M)


class Entry(NamedTuple):
    name: str  # This names an op or a pass, or is `@` and the target of a custom call.
    meaning: str
    example: Example


def _spans(cell: str) -> list[str]:
    return re.findall(r"`([^`]*)`", cell)


def _read(page: Path) -> Iterator[Entry]:
    waiting: list[tuple[str, str]] = []  # The example of these rows is the next block.
    for row, block in _ROW_OR_BLOCK.findall(page.read_text()):
        if block:
            example = from_block(block)
            yield from (Entry(name, meaning, example) for name, meaning in waiting)
            waiting.clear()
            continue
        names, meaning, *cells = row.split(" | ")
        for name in _spans(names):
            if cells:
                yield Entry(name, meaning, from_row(name, *map(_spans, cells)))
            else:
                waiting.append((name, meaning))


@cache
def entries() -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for page in SOURCES:
        for entry in _read(page):
            if found.setdefault(entry.name, entry) is not entry:
                raise ValueError(f"{page} has a second entry for {entry.name}")
    return found


@cache
def ops() -> dict[str, type[Op]]:
    """Maps the names of entries to ops. A class of custom calls goes by its first target."""
    named = {op.name: op for op in named_subclasses(Op)}
    return named | {f"@{call.targets[0]}": call for call in CustomCall._classes.values()}
