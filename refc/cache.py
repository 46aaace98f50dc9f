"""This module caches compiled code on disk, under the digest of all that it depends on.

An entry is a file: a seal, then the code. One that is missing, damaged, foreign or unwritable is
only slower. Entries appear by renaming, so any number of processes may share a folder.
"""

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from refc.errors import CompileError

DEFAULT_MEGABYTES = 256
_FORMAT = b"refc cache 2"
_BLOCK_BYTES = 4096  # A file takes at least so much of a disk.
_OWN_FILE = re.compile(r"[0-9a-f]{32}(\.\w+\.partial)?")
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)

# For each folder and bound, this process may add so many bytes before it measures again.
_room: dict[tuple[Path, int], int] = {}


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    if (code := lookup(key)) is None:
        store(key, code := build())
    return code


def lookup(key: str) -> bytes | None:
    """Returns the code under a key, if it is there and undamaged."""
    path = _folder() / key
    try:
        with open(path, "rb", opener=lambda name, _: os.open(name, _READ_FLAGS)) as file:
            status = os.fstat(file.fileno())
            if not _is_private(status) or status.st_size > _bound():
                return None
            seal, code = file.read(len(_seal(key, b""))), file.read()
    except OSError:
        return None
    if seal != _seal(key, code):
        return None
    with suppress(OSError):
        os.utime(path)  # Pruning spares what was used last.
    return code


def store(key: str, code: bytes) -> None:
    folder, bound, entry = _folder(), _bound(), _seal(key, code) + code
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Only its owner may read it.
        descriptor, partial = tempfile.mkstemp(".partial", f"{key}.", folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(entry)
            os.replace(partial, folder / key)
        finally:
            Path(partial).unlink(missing_ok=True)
        room = _room.get((folder, bound), 0) - _on_disk(len(entry))
        _room[folder, bound] = room if room >= 0 else _prune(folder, bound)


def _folder() -> Path:
    return Path(os.environ.get("REFC_CACHE_DIR") or user_cache_path("refc"))


def _bound() -> int:
    megabytes = os.environ.get("REFC_CACHE_MEGABYTES") or str(DEFAULT_MEGABYTES)
    if not re.fullmatch(r"[0-9]{1,12}", megabytes):
        raise CompileError(f"REFC_CACHE_MEGABYTES is a whole number, not {megabytes[:40]!a}")
    return int(megabytes) << 20


def _seal(key: str, code: bytes) -> bytes:
    """Returns an entry's checksum. It covers the key, so one entry cannot stand in for another."""
    return _FORMAT + hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """Returns whether only this user could have written the file. Windows has no such bits."""
    is_shared = hasattr(os, "geteuid") and (
        status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    )
    return stat.S_ISREG(status.st_mode) and not is_shared


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK_BYTES


def _prune(folder: Path, bound: int) -> int:
    """Drops the least recently used entries until an eighth of the bound is free, and returns that.

    Files with other names are not the cache's, and stay.
    """
    entries = []
    for name in filter(_OWN_FILE.fullmatch, os.listdir(folder)):
        with suppress(OSError):  # Another process may be pruning too.
            status = os.lstat(folder / name)
            entries.append((status.st_mtime_ns, _on_disk(status.st_size), name))
    room, total = bound // 8, 0
    for _, size, name in sorted(entries, reverse=True):
        total += size
        if total > bound - room:
            with suppress(OSError):
                os.unlink(folder / name)
    return room
