"""Where subcommands read and write: a path, or `-` for a standard stream."""

import argparse
import sys
from os.path import realpath, splitext
from pathlib import Path

from refc.errors import ArgumentError
from refc.files import write_atomically


def read(path: str) -> tuple[bytes, str]:
    """The contents, and their name in messages."""
    return (sys.stdin.buffer.read(), "<stdin>") if path == "-" else (Path(path).read_bytes(), path)


def write(path: str, contents: bytes) -> None:
    if path == "-":
        sys.stdout.buffer.write(contents)
    else:
        write_atomically(Path(path), contents)


def named_after(program: str, suffix: str) -> str:
    """The default name of an output."""
    if program == "-":
        raise ArgumentError("a program on standard input needs -o FILE")
    return splitext(program)[0] + suffix


def require_folder_for(path: Path, what: str) -> None:
    """To be called before long work, whose result would else be lost."""
    if path.is_dir() or not path.parent.is_dir():
        raise ArgumentError(f"{what} cannot be written there", str(path))


def require_apart(arguments: argparse.Namespace, *outputs: tuple[str, str | Path | None]) -> None:
    """Refuses to write over a file that the command reads, or to write one twice.

    Each of `outputs` says what it is, and where it goes. Those of the compiler's flags are added.
    """
    from refc.runtime.parameters import scope_and_path  # NumPy would slow `--help`

    library, exported = arguments.static_library, arguments.export_parameters
    exported = exported and scope_and_path(exported)[1]
    weights = (scope_and_path(flag)[1] for flag in vars(arguments).get("parameters") or ())
    read = [
        ("program", vars(arguments).get("program")),
        ("tuning file", arguments.tuning),
        *(("parameters", path) for path in weights if path != exported),  # which `run` reads back
    ]
    taken = {realpath(path): what for what, path in read if path and path != "-"}
    for what, path in (
        *outputs,
        ("exported parameters", exported),
        ("static library", library),
        ("header", library and splitext(library)[0] + ".h"),
    ):
        if path and path != "-" and not Path(path).is_char_device():
            if other := taken.get(realpath(path)):
                cause = f"the {what} would replace the {other}; name another file"
                raise ArgumentError(cause, str(path))
            taken[realpath(path)] = what
