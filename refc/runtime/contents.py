"""Reads or maps the bytes of a file, aligned as a loaded module needs them."""

import mmap
import os
import stat

import numpy as np

from refc import files
from refc.elements import Array
from refc.errors import Error
from refc.host.layouts import aligned_empty

_BYTE = np.dtype(np.uint8)


def aligned_copy(source: Array) -> Array:
    copy = aligned_empty(source.shape, source.dtype)
    copy[...] = source
    return copy


class Contents:
    """Each part that is asked for is read into memory of its own, and no file stays open.

    With `is_mapped`, parts lie in the file, which then must not change while they are in use.
    """

    def __init__(self, path: str, what: str, error: type[Error], is_mapped: bool = False) -> None:
        self.path, self._error, self._place = path, error, files.staged(path)
        self._whole: mmap.mmap | bytes | None = None
        try:
            files.note_read(self._place, what)
            with open(self._place, "rb") as file:
                self._status = os.fstat(file.fileno())
                if not (stat.S_ISREG(self._status.st_mode) and self._status.st_size):
                    self._whole = file.read()  # A pipe can be read only once.
                elif is_mapped:
                    self._whole = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError) as cause:
            raise self._unreadable(cause) from None
        self.size = self._status.st_size if self._whole is None else len(self._whole)

    def _unreadable(self, cause: object) -> Error:
        return self._error(f"cannot read {self.path[:200]}: {getattr(cause, 'strerror', cause)}")

    def part(self, start: int, end: int) -> Array:
        """Returns as much of that range as the file has."""
        if self._whole is not None:
            part = np.frombuffer(self._whole, _BYTE)[start:end]
            return part if isinstance(self._whole, mmap.mmap) else aligned_copy(part)
        try:
            part = aligned_empty([max(min(end, self.size) - start, 0)], _BYTE)
            with open(self._place, "rb") as file:
                file.seek(start)
                count, status = file.readinto(part.data), os.fstat(file.fileno())
        except (OSError, MemoryError) as cause:
            raise self._unreadable(cause) from None
        if count != part.size or _version(status) != _version(self._status):
            raise self._unreadable("it has changed since the load began")
        return part

    def release(self) -> None:
        """Lets go of the mapped pages that have been read. They are read again if needed."""
        if isinstance(self._whole, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self._whole.madvise(mmap.MADV_DONTNEED)


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
