"""Mapping a file, and writing one whole or not at all."""

import mmap
import os
import uuid
from collections.abc import Iterable
from pathlib import Path

from refc.errors import Error


def mapped(path: str, error: type[Error]) -> mmap.mmap | bytes:
    """For reading. What cannot be mapped, such as a pipe, is read."""
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size == 0:
                return file.read()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError) as cause:
        raise error(f"cannot read {path[:200]}: {getattr(cause, 'strerror', cause)}") from None


def write_atomically(path: Path, *parts: bytes | memoryview) -> None:
    if path.exists() and not path.is_file():  # such as /dev/null, which must not be replaced
        _write(path, parts)
        return
    target = Path(os.path.realpath(path))  # `resolve` may raise for a loop of links
    temporary = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        _write(temporary, parts)
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def _write(path: Path, parts: Iterable[bytes | memoryview]) -> None:
    with path.open("wb") as file:
        file.writelines(parts)
