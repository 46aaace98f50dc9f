"""Finds which file or stream a path stands for, however it is spelled."""

import os
from collections.abc import Hashable
from pathlib import Path

_MOST_LINKS = 40  # Linux follows no more symbolic links than this.


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` may raise for a loop of links.


def identity(path: Path) -> Hashable:
    """Returns a key that is equal for all links to one file, and for all its spellings."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.normcase(real(path))
    return status.st_dev, status.st_ino


def descriptor_of(path: Path) -> int | None:
    """Returns the descriptor that a path such as `/dev/stdout` names, whatever it is open on."""
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and real(path.parent) == real(Path("/dev/fd")):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def is_stream(path: Path) -> bool:
    """Returns whether the path is written to and not replaced, as a device or a pipe is."""
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or descriptor_of(path) is not None
