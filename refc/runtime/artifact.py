"""The artifact file: a header, a JSON manifest and aligned blobs. See `spec/artifact.md`."""

import json
import os
import struct
import zlib
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from typing import Any

import numpy as np

from refc.abi.commands import LAPACK_SYMBOL
from refc.abi.plan import Plan
from refc.abi.signatures import Signature
from refc.elements import Array
from refc.errors import ArtifactError, refuse_vmfb
from refc.host.layouts import ALIGNMENT as ALIGNMENT
from refc.host.layouts import Recipe
from refc.runtime.contents import Contents, aligned_copy
from refc.runtime.manifest import first_fault
from refc.runtime.parameters import Parameters, Sources

MAGIC = b"\x89refc\r\n\x1a"
OLDEST_VERSION, VERSION = 2, 3
_HEADER = struct.Struct("<8sIIQ")  # The fields are the magic, the version, a CRC and a length.
_MOST_BYTES_FOR_ONE_THREAD = 16 << 20  # The checksums of more are worth starting threads for.
_MOST_BYTES_TO_ALIGN = 256 << 20  # A copy of more would take much time and memory.

Source = bytes | bytearray | memoryview | str | os.PathLike[str]  # An artifact is read from this.


def _padding(length: int) -> bytes:
    return bytes(-length % ALIGNMENT)


def _version_for(targets: Mapping[str, Any]) -> int:
    """Returns the oldest version that can hold the targets, so that older runtimes can run them."""
    plans = [plan for target in targets.values() for plan in target.get("functions", {}).values()]
    parts = (part for plan in plans for part in (plan, *plan.get("regions", ())))
    binds_lapack = any(LAPACK_SYMBOL in part["symbols"] for part in parts)
    return VERSION if binds_lapack or "extensions" in targets.get("cpu", ()) else OLDEST_VERSION


def _manifest_checksum(manifest: bytes, version: int) -> int:
    """The CRC starts from the version, so that it shows a damaged version too."""
    return zlib.crc32(manifest, version - 1)


class ArtifactWriter:
    def __init__(self) -> None:
        self._blobs: dict[tuple[bytes, bool], int] = {}

    def add_blob(self, contents: bytes) -> int:
        """Returns the number by which the manifest refers to the blob."""
        return self._blobs.setdefault((contents, isinstance(contents, Recipe)), len(self._blobs))

    def finish(self, functions: dict[str, Any], targets: dict[str, Any]) -> bytes:
        """Empties the writer, and frees each blob once it is copied, so none is held twice."""
        table, offset = [], 0
        for blob, is_recipe in self._blobs:
            entry = {"offset": offset, "size": len(blob), "crc32": zlib.crc32(blob)}
            table.append(entry | {"is_recipe": True} if is_recipe else entry)
            offset += len(blob) + len(_padding(len(blob)))
        manifest = json.dumps({"functions": functions, "targets": targets, "blobs": table}).encode()
        version = _version_for(targets)
        checksum = _manifest_checksum(manifest, version)
        start = _HEADER.pack(MAGIC, version, checksum, len(manifest)) + manifest
        parts, output = deque([start, *(blob for blob, _ in self._blobs)]), BytesIO()
        self._blobs.clear()
        while parts:
            length = output.write(parts.popleft())
            output.write(_padding(length))
        return output.getvalue()


class Artifact:
    """Every byte is checked before any is used. Without `copy`, the bytes stay where they lie."""

    def __init__(self, source: Source, parameters: Sources = None, copy: bool = True) -> None:
        self._name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        contents = _contents_of(source, copy)
        manifest, end = self._read_manifest(contents)
        self.functions = _signatures(manifest["functions"])
        self.targets: dict[str, Any] = manifest["targets"]
        self._table = manifest["blobs"]
        self._blobs = self._read_blobs(contents, end)
        self.parameters = Parameters(parameters, copy)

    def constant(self, number: int) -> Array:
        """Returns the bytes of a blob where it lies, or of the weight that its recipe describes."""
        if self._table[number].get("is_recipe"):
            return self.parameters.weight(self.blob(number))
        return self._blobs[number]

    def constants(self, numbers: Sequence[int]) -> list[Array]:
        """Returns constants that are used together, and stay in the host's memory."""
        recipes = [n for n in numbers if self._table[n].get("is_recipe")]
        made = dict(
            zip(recipes, self.parameters.weights(list(map(self.blob, recipes))), strict=True)
        )
        return [made.get(number, self._blobs[number]) for number in numbers]

    def blob(self, number: int) -> bytes:
        return self._blobs[number].tobytes()

    def signatures(self, target: Mapping[str, Any]) -> dict[str, Signature]:
        """Takes a target's part of the manifest. Only `reference` has signatures of its own."""
        return _signatures(target["signatures"]) if "signatures" in target else self.functions

    def plans(self, target: Mapping[str, Any]) -> dict[str, Plan]:
        """Reads a target's plans anew, so a driver may change them. `reference` has none."""
        try:
            return {
                name: Plan.from_json(described, self.blob, self.functions[name])
                for name, described in target.get("functions", {}).items()
            }
        except (KeyError, TypeError) as error:
            cause = f"this artifact is malformed, or from a later refc: a plan fails at {error}"
            raise ArtifactError(cause, self._name) from None

    def _require(self, holds: object, fault: str = "damaged") -> None:
        if not holds:
            raise ArtifactError(f"this artifact is {fault}", self._name)

    def _read_manifest(self, contents: Array) -> tuple[dict[str, Any], int]:
        """Returns the manifest, and the offset at which it ends."""
        if contents[: len(MAGIC)].tobytes() != MAGIC:
            refuse_vmfb(contents[:64].tobytes(), ArtifactError, self._name)
            raise ArtifactError("this is not a refc artifact; `refc compile` makes one", self._name)
        self._require(len(contents) >= _HEADER.size, "truncated")
        _, version, checksum, length = _HEADER.unpack_from(contents.data)
        if not OLDEST_VERSION <= version <= VERSION:
            advice = "compile it again" if version < VERSION else "upgrade refc"
            known = f"{OLDEST_VERSION} and {VERSION}"
            self._require(False, f"of format {version}, but this refc reads {known}; {advice}")
        end = _HEADER.size + length
        self._require(end <= len(contents), "damaged or truncated")
        text = contents[_HEADER.size : end].tobytes()
        self._require(_manifest_checksum(text, version) == checksum)
        try:
            manifest = json.loads(text)
        except (ValueError, RecursionError):
            manifest = None
        fault = first_fault(manifest)
        self._require(fault is None, f"malformed: {fault!a:.200} is missing or wrong")
        return manifest, end

    def _read_blobs(self, contents: Array, end: int) -> list[Array]:
        """The blobs follow the manifest and each other, with only zeros between them."""
        first = end + len(_padding(end))
        blobs, gaps, start = [], [contents[end:first]], first
        for entry in self._table:
            self._require(first + entry["offset"] == start)
            end = start + entry["size"]
            blobs.append(contents[start:end])
            start = end + len(_padding(end))
            gaps.append(contents[end:start])
        self._require(len(contents) >= start, "truncated")
        self._require(len(contents) == start and not np.concatenate(gaps).any())
        self._require(_checksums(blobs) == [entry["crc32"] for entry in self._table])
        return blobs


def blob_spans(artifact: bytes) -> list[tuple[int, int, int]]:
    """Returns where each blob of a sound artifact starts and ends, and its checksum."""
    end = _HEADER.size + _HEADER.unpack_from(artifact)[-1]
    first, table = end + len(_padding(end)), json.loads(artifact[_HEADER.size : end])["blobs"]
    return [(at := first + x["offset"], at + x["size"], x["crc32"]) for x in table]


def _signatures(described: Mapping[str, Any]) -> dict[str, Signature]:
    return {name: Signature.of(signature) for name, signature in described.items()}


def _checksums(blobs: Sequence[Array]) -> list[int]:
    views = [blob.data for blob in blobs]
    if sum(map(len, views)) <= _MOST_BYTES_FOR_ONE_THREAD:
        return list(map(zlib.crc32, views))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(zlib.crc32, views))


def _contents_of(source: object, copy: bool) -> Array:
    if isinstance(source, str | os.PathLike):
        file = Contents(os.fspath(source), "program", ArtifactError, is_mapped=not copy)
        return file.part(0, file.size)
    if not isinstance(source, bytes | bytearray | memoryview):
        raise ArtifactError(f"an artifact is bytes or a path, not {type(source).__name__}")
    # Python does not align bytes, and a vector that straddles two cache lines is slower to load.
    contents = np.frombuffer(bytes(source), np.uint8)
    is_ready = contents.ctypes.data % ALIGNMENT == 0 or contents.size > _MOST_BYTES_TO_ALIGN
    return contents if is_ready else aligned_copy(contents)
