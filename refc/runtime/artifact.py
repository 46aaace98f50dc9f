"""The artifact file: a header, a JSON manifest and aligned blobs. See `spec/artifact.md`."""

import json
import mmap
import os
import struct
import zlib
from typing import Any

import numpy as np

from refc.elements import Array
from refc.errors import ArtifactError

MAGIC = b"\x89refc\r\n\x1a"
VERSION = 1
ALIGNMENT = 64
_HEADER = struct.Struct("<8sIIQ")  # magic, version, the manifest's CRC-32, the manifest's length


def _padding(length: int) -> bytes:
    return bytes(-length % ALIGNMENT)


class ArtifactWriter:
    def __init__(self) -> None:
        self._blobs: dict[bytes, int] = {}

    def add_blob(self, contents: bytes) -> int:
        """Returns the number by which the manifest refers to it."""
        return self._blobs.setdefault(contents, len(self._blobs))

    def finish(self, functions: dict[str, Any], targets: dict[str, Any]) -> bytes:
        table, parts, offset = [], [], 0
        for blob in self._blobs:
            table.append({"offset": offset, "size": len(blob), "crc32": zlib.crc32(blob)})
            parts += [blob, _padding(len(blob))]
            offset += len(blob) + len(parts[-1])
        manifest = json.dumps({"functions": functions, "targets": targets, "blobs": table}).encode()
        start = _HEADER.pack(MAGIC, VERSION, zlib.crc32(manifest), len(manifest)) + manifest
        return b"".join([start, _padding(len(start)), *parts])


class Artifact:
    """A file is mapped, so its constants are read from disk only as they are used."""

    def __init__(self, source: bytes | bytearray | memoryview | str | os.PathLike[str]) -> None:
        if isinstance(source, str | os.PathLike):
            self._name: str | None = os.fspath(source)
            contents = np.frombuffer(_map(os.fspath(source)), np.uint8)
        elif isinstance(source, bytes | bytearray | memoryview):
            self._name, contents = None, np.frombuffer(bytes(source), np.uint8)
        else:
            raise ArtifactError(f"an artifact is bytes or a path, not {type(source).__name__}")
        if len(contents) < _HEADER.size or contents[: len(MAGIC)].tobytes() != MAGIC:
            raise ArtifactError("this is not a refc artifact; `refc compile` makes one", self._name)
        _, version, checksum, length = _HEADER.unpack_from(contents.data)
        if version != VERSION:
            raise ArtifactError(
                f"this artifact has format {version}, but this refc reads format {VERSION}",
                self._name,
            )
        end = _HEADER.size + length
        manifest = json.loads(self._checked(contents[_HEADER.size : end], checksum).tobytes())
        self.functions: dict[str, Any] = manifest["functions"]
        self.targets: dict[str, Any] = manifest["targets"]
        self._table, self._data = manifest["blobs"], contents[end + len(_padding(end)) :]
        if any(blob["offset"] + blob["size"] > len(self._data) for blob in self._table):
            raise ArtifactError("this artifact is truncated", self._name)

    def constant(self, number: int) -> Array:
        """A blob where it lies."""
        blob = self._table[number]
        return self._data[blob["offset"] :][: blob["size"]]

    def checked_constant(self, number: int) -> Array:
        """The same, for one that is about to be read whole anyway."""
        return self._checked(self.constant(number), self._table[number]["crc32"])

    def blob(self, number: int) -> bytes:
        return self.checked_constant(number).tobytes()

    def _checked(self, contents: Array, checksum: int) -> Array:
        if zlib.crc32(contents.data) != checksum:
            raise ArtifactError("this artifact is damaged or truncated", self._name)
        return contents


def _map(path: str) -> mmap.mmap | bytes:
    try:
        with open(path, "rb") as file:
            is_mappable = os.fstat(file.fileno()).st_size > 0
            return (
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_mappable else file.read()
            )
    except OSError as error:
        raise ArtifactError(f"cannot read {path[:200]}: {error.strerror}") from None
