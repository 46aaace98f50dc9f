"""Where subcommands read and write: a path, or `-` for a standard stream."""

import sys
from pathlib import Path

from refc.files import write_atomically


def read(path: str) -> tuple[bytes, str]:
    """The contents, and their name in messages."""
    return (sys.stdin.buffer.read(), "<stdin>") if path == "-" else (Path(path).read_bytes(), path)


def write(path: str, contents: bytes) -> None:
    if path == "-":
        sys.stdout.buffer.write(contents)
    else:
        write_atomically(Path(path), contents)
