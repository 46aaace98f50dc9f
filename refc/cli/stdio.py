"""Reads and writes for the subcommands, at a path or, for `-`, on a standard stream."""

import argparse
import sys
from os.path import splitext
from pathlib import Path

from refc.errors import ArgumentError
from refc.files import note_read, write_atomically
from refc.options.files import declare_files

# `_INPUTS` says what a file with each suffix is, and `_MAY_BE` which outputs may replace one.
_INPUTS = {
    **dict.fromkeys((".mlir", ".mlirbc", ".tflite", ".onnx"), "a program"),
    **dict.fromkeys((".npy", ".npz"), "arrays"),
    ".safetensors": "a checkpoint",
    ".refc": "an artifact",
}
_MAY_BE = {"a program": ["IR"], "arrays": ["result"], "a checkpoint": [], "an artifact": ["output"]}


def read(path: str) -> tuple[bytes, str]:
    """Returns a program's contents, and its name for messages."""
    _note_program(path)
    return (sys.stdin.buffer.read(), "<stdin>") if path == "-" else (Path(path).read_bytes(), path)


def write(path: str, contents: bytes) -> None:
    if path == "-":
        sys.stdout.buffer.write(contents)
    else:
        write_atomically(Path(path), contents)


def print_over_progress(line: str) -> None:
    """Prints a line, which on a terminal first erases the line of progress."""
    print(f"\r\x1b[K{line}" if sys.stdout.isatty() else line, flush=True)


def named_after(program: str, suffix: str) -> str:
    """Returns the default name of an output: the program's, with another suffix."""
    if program == "-":
        raise ArgumentError("a program on standard input needs -o FILE")
    return splitext(program)[0] + suffix


def require_folder_for(path: Path, what: str) -> None:
    """Refuses a path that cannot be written.

    Call it before long work, whose result would be lost.
    """
    if path.is_dir() or not path.parent.is_dir():
        raise ArgumentError(f"{what} cannot be written there", str(path))


def require_apart(arguments: argparse.Namespace, *outputs: tuple[str, str | Path | None]) -> None:
    """Refuses to write over a file that the command reads, or to write one twice.

    Each of `outputs` says what it is, and where it goes. The outputs that the compiler's flags name
    are checked too.
    """
    if program := vars(arguments).get("program"):
        _note_program(program)
    named = [(what, Path(path)) for what, path in outputs if path and path != "-"]
    declare_files(arguments, *named)
    for what, path in named:
        _require_no_input(path, what)


def _note_program(path: str) -> None:
    note_read("/dev/stdin" if path == "-" else path, "program")


def _require_no_input(path: Path, what: str) -> None:
    """Refuses to replace a likely input, as `--json *.mlir` would when its value is forgotten."""
    kind = _INPUTS.get(path.suffix.lower())
    if kind and what not in _MAY_BE[kind] and path.is_file() and path.stat().st_size:
        raise ArgumentError(f"the {what} would replace {kind}; name another file", str(path))
