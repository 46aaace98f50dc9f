"""Stages new contents in hidden files, until all of them can be renamed into place.

A writer holds a lock on `.refc-ID.partial` for as long as its `.refc-ID.N.partial` files wait. The
system frees that lock if the writer is killed, and the next one in the folder then clears them.
"""

import errno
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from refc.files.paths import descriptor_of, is_stream, real

try:
    import fcntl
except ImportError:  # Windows has no `fcntl`, but locks any open file.
    fcntl = None  # type: ignore[assignment]

Part = bytes | memoryview
_LOCK_FILE = re.compile(r"\.refc-[0-9a-f]{32}\.partial")


class Staging:
    def __init__(self) -> None:
        self._waiting: dict[Path, Path] = {}  # This maps each target to its staged file.
        self._streams: list[tuple[Path, Sequence[Part]]] = []
        self._locks: dict[Path, Path] = {}  # This maps each folder to its lock file.
        self._cleanup, self._numbers = ExitStack(), count()

    def add(self, path: Path, parts: Sequence[Part], within: Path | None) -> None:
        if is_stream(path):
            self._streams.append((path, parts))
            return
        with _about(path):
            if (target := real(path)).is_dir():
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            folder = within or target.parent
            if folder not in self._locks:
                _clear_abandoned(folder)
                self._locks[folder] = self._cleanup.enter_context(_locked_file_in(folder))
            waiting = self._locks[folder].with_suffix(f".{next(self._numbers)}.partial")
            self._cleanup.callback(waiting.unlink, missing_ok=True)
            _write_like(target, waiting, parts)
            self._waiting[target] = waiting

    def waiting_for(self, path: Path) -> Path:
        return self._waiting.get(real(path), path)

    def commit(self) -> None:
        """Writes the streams, which are the likelier to fail, and then renames the files."""
        for path, parts in self._streams:
            with _about(path), _opened(path) as stream:
                stream.writelines(parts)
        for target, waiting in self._waiting.items():
            with _about(target):
                os.replace(waiting, target)

    def clear(self) -> None:
        self._cleanup.close()


@contextmanager
def _about(path: Path) -> Iterator[None]:
    """Makes an `OSError` name the user's file, and not a hidden one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _opened(stream: Path) -> BinaryIO:
    if (descriptor := descriptor_of(stream)) is None:
        return stream.open("wb")
    sys.stdout.flush()
    # Opening the descriptor's file anew would truncate a log.
    return open(descriptor, "wb", closefd=False)


def _write_like(target: Path, path: Path, parts: Sequence[Part]) -> None:
    """Writes `path`, and first gives it the permissions of `target`, if that exists."""
    replaces = target.exists()
    mode = 0o600 if replaces else 0o666
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if replaces:
            _copy_permissions(target, path)
        file.writelines(parts)
        # Without a sync, a power cut could leave neither the old contents nor the new.
        if replaces:
            file.flush()
            os.fsync(file.fileno())


def _copy_permissions(source: Path, target: Path) -> None:
    status = source.stat()
    if hasattr(os, "chown"):
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # Only root may give a file away.
                os.chown(target, *owner)
    with suppress(OSError):  # Some file systems have no permissions.
        shutil.copystat(source, target)  # This also copies access control lists.
        os.utime(target)


@contextmanager
def _locked_file_in(folder: Path) -> Iterator[Path]:
    while True:
        path = folder / f".refc-{uuid.uuid4().hex}.partial"
        try:
            with path.open("xb") as file:
                if fcntl:
                    with suppress(OSError):  # Where nobody can lock, nobody clears either.
                        fcntl.flock(file, fcntl.LOCK_EX)
                if path.exists():  # Another writer may have cleared the file before it was locked.
                    yield path
                    return
        finally:
            with suppress(OSError):
                path.unlink()


def _clear_abandoned(folder: Path) -> None:
    with suppress(PermissionError):  # A folder may be writable and yet not readable.
        names = [name for name in os.listdir(folder) if name.startswith(".refc-")]
        for lock in filter(_LOCK_FILE.fullmatch, names):
            with suppress(OSError), _taken_over(folder / lock):
                own = (name for name in names if name.startswith(lock.removesuffix("partial")))
                for name in sorted(own):  # The lock file sorts last.
                    (folder / name).unlink(missing_ok=True)


@contextmanager
def _taken_over(lock: Path) -> Iterator[None]:
    """Takes over the lock of a dead writer, or raises `OSError` if the writer is alive."""
    if not fcntl:
        os.rename(lock, lock)
        yield
        return
    with lock.open("rb+") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
