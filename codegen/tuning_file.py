"""This module reads and writes the files of `refc tune`. `docs/tuning.md` has their format."""

import json
import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from refc.errors import CompileError
from refc.files import all_or_none, write_atomically

FORMAT, VERSION = "refc tuning", 1

Wishes = dict[str, int]  # These are the wanted values of a schedule's choices, by name.


@dataclass
class Entry:
    """The result of tuning for one dispatch on one target."""

    target: str
    dispatch: str  # This is the key that `overrides.key_of` gives.
    choices: Wishes | None = None  # It is None if nothing has won, and empty if the defaults did.
    description: str = ""
    device: str = ""
    speedup: float = 1.0
    tried: list[Wishes] = field(default_factory=list)


def _are_wishes(value: Any) -> bool:
    return isinstance(value, dict) and all(type(x) is int for x in value.values())


def _is_entry(value: Any) -> bool:
    if not isinstance(value, dict) or not {"target", "dispatch"} <= value.keys():
        return False
    if not value.keys() <= {known.name for known in fields(Entry)}:
        return False
    entry = Entry(**value)
    texts = entry.target, entry.dispatch, entry.description, entry.device
    return (
        all(isinstance(text, str) for text in texts)
        and (entry.choices is None or _are_wishes(entry.choices))
        and type(entry.speedup) in (int, float)
        and 0 < entry.speedup < 1e9
        and isinstance(entry.tried, list)
        and all(map(_are_wishes, entry.tried))
    )


def read(path: str | os.PathLike[str]) -> list[Entry]:
    name = os.fspath(path)
    try:
        contents = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise CompileError(f"cannot read the tuning file: {error.strerror}", name) from None
    except (ValueError, RecursionError) as error:
        raise CompileError(f"this is not a tuning file, which is JSON: {error}", name) from None
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise CompileError("this is not a tuning file; `refc tune` makes one", name)
    if (version := contents.get("version")) != VERSION:
        cause = f"this tuning file has version {version!a:.20}, but this refc reads {VERSION}"
        raise CompileError(cause, name)
    if not isinstance(entries := contents.get("entries"), list):
        raise CompileError("this tuning file has no list of entries", name)
    for number, entry in enumerate(entries, 1):
        if not _is_entry(entry):
            raise CompileError(f"entry {number} of this tuning file is malformed", name)
    return [Entry(**entry) for entry in entries]


def write(path: Path, entries: list[Entry]) -> None:
    """Writes a line for each field, so that the file reads and diffs well."""

    def spelled(entry: Entry) -> str:
        lines = (f'    "{key}": {json.dumps(value)}' for key, value in asdict(entry).items())
        return "  {\n" + ",\n".join(lines) + "\n  }"

    listed = ",\n".join(map(spelled, entries))
    text = f'{{"format": "{FORMAT}", "version": {VERSION}, "entries": [\n{listed}\n]}}\n'
    try:
        with all_or_none(at_once=True):  # An interrupted search keeps what it has found.
            write_atomically(path, text.encode())
    except OSError as error:
        raise CompileError(f"cannot write the tuning file: {error.strerror}", str(path)) from None
