"""Mapping a file, and writing one whole or not at all."""

import mmap
import os
import uuid
from collections.abc import Iterable
from pathlib import Path


def mapped(path: str) -> mmap.mmap | bytes:
    """For reading. What cannot be mapped, such as a pipe, is read."""
    with open(path, "rb") as file:
        is_mappable = os.fstat(file.fileno()).st_size > 0
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_mappable else file.read()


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
