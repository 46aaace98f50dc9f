"""This module keeps a program's weights out of the cache, since its own files hold them already.

An entry has a hole for each large weight. The hole says where the weight's elements lie in a
source, as bytes or as hexadecimal digits, and under which layout the artifact holds them:

    source:    ... W ...                     entry:  manifest, code, hole(source, offset, layout)
    artifact:  manifest, code, packed W

Weights are found as rsync finds blocks, so this needs to know nothing of a file's format.
"""

import binascii
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from refc.abi.processors import core_count
from refc.artifact_cache.keys import digest_of
from refc.files import Read, note_read, recording_reads
from refc.host.derivations import Derivation, derived, mark_of, recording_derivations
from refc.runtime.artifact import blob_spans

_LEAST_WEIGHT_BYTES = 1 << 14  # A smaller constant stays in the entry.
_ANCHOR_STRIDE = 1 << 12  # A short piece of a source is indexed at each multiple of this offset.
_ANCHOR_LENGTH = 32
_MOST_CANDIDATES = 8  # A weight of few distinct values matches many anchors by chance.

Contents = str | bytes


class _Span(NamedTuple):
    source: int
    start: int
    end: int
    is_hexadecimal: bool

    def read(self, contents: Contents) -> bytes | memoryview:
        if isinstance(contents, str):
            return _unhexed(contents[self.start : self.end])
        part = memoryview(contents)[self.start : self.end]
        return _unhexed(part) if self.is_hexadecimal else part


def _unhexed(digits: str | memoryview) -> bytes:
    with suppress(ValueError):
        return binascii.unhexlify(digits)
    return b""


class Sources:
    """Holds a program's text or bytes, which is source 0. The data files that it names follow."""

    def __init__(self, program: Contents = b"") -> None:
        self.program = program
        self._reads: list[Read] | None = None
        self._derivations: list[Derivation] = []
        self._files: list[tuple[str, str, str]] | None = []  # Each is a path, a role and a digest.
        self._spans: dict[int, _Span] = {}  # The key is the hash of a weight's bytes.

    @contextmanager
    def recording(self) -> Iterator[None]:
        with recording_reads() as self._reads, recording_derivations() as self._derivations:
            yield

    def locate(self, constants: Iterable[bytes]) -> None:
        """Looks for the `constants` of a program that has just been read, in it and its files.

        It then lets go of the program, whose text may be most of a large model.
        """
        program, self.program = self.program, b""
        if self._reads is None:
            return
        weights = [x for x in constants if len(x) >= _LEAST_WEIGHT_BYTES]
        self._search(0, program, weights)
        for number, read in enumerate(dict.fromkeys(self._reads), 1):
            contents = _contents_of(read.path)
            if contents is None or self._files is None or not read.is_unchanged():
                self._files = None
                return
            self._files.append((read.path, read.what, digest_of(contents)))
            self._search(number, contents, weights)

    def _search(self, source: int, contents: Contents, weights: Sequence[bytes]) -> None:
        if missing := [x for x in weights if hash(x) not in self._spans]:
            starts = range(0, len(contents), _ANCHOR_STRIDE)
            anchors = {contents[at : at + _ANCHOR_LENGTH]: at for at in starts}
            for weight in missing:
                if span := _find(weight, source, contents, anchors):
                    self._spans[hash(weight)] = span

    def cut_from(self, artifact: bytes) -> tuple[list[memoryview], dict[str, Any] | None]:
        """Returns the parts of an artifact around its holes, and what `restored` needs for those.

        The latter is None if a data file has changed, so that the artifact must not be kept.
        """
        whole, parts, holes, position = memoryview(artifact), [], [], 0
        blobs = blob_spans(artifact) if self._spans else []
        marks = [mark_of(whole[start:end]) for start, end, _ in blobs]
        counts, derivations = Counter(marks), {x.blob: x for x in self._derivations}
        for mark, (start, end, checksum) in zip(marks, blobs, strict=True):
            derivation = derivations.get(mark) if counts[mark] == 1 else None
            origin = derivation.origin if derivation else hash(artifact[start:end])
            if span := self._spans.get(origin):
                parts.append(whole[position:start])
                holes.append([start - position, span, derivation and derivation.recipe, checksum])
                position = end
        description = None if self._files is None else {"files": self._files, "holes": holes}
        return [*parts, whole[position:]], description


def _find(
    weight: bytes, source: int, contents: Contents, anchors: dict[Contents, int]
) -> _Span | None:
    """Slides a window over the middle of a weight, in each spelling, until it meets an anchor."""
    middle = len(weight) // 2
    sample = weight[middle : middle + _ANCHOR_STRIDE + _ANCHOR_LENGTH]
    digits = sample.hex().upper(), sample.hex()
    spellings = digits if isinstance(contents, str) else (sample, *map(str.encode, digits))
    for spelled in spellings:
        width, misses = len(spelled) // len(sample), 0
        for shift in range(_ANCHOR_STRIDE):
            at = anchors.get(spelled[shift : shift + _ANCHOR_LENGTH])
            if at is not None and (start := at - shift - width * middle) >= 0:
                span = _Span(source, start, start + width * len(weight), width == 2)
                if len(found := span.read(contents)) == len(weight) and weight.startswith(found):
                    return span
                if (misses := misses + 1) == _MOST_CANDIDATES:
                    break
    return None


def _contents_of(path: str) -> bytes | None:
    with suppress(OSError):
        return Path(path).read_bytes() if os.path.isfile(path) else None
    return None


def restored(rest: bytes, description: dict[str, Any], sources: Sources) -> bytes | None:
    """Fills the holes of an artifact. It returns None if a data file is not what it was."""
    contents = [sources.program]
    for path, what, digest in description["files"]:
        note_read(path, what)
        if (found := _contents_of(path)) is None or digest_of(found) != digest:
            return None
        contents.append(found)
    if not (holes := description["holes"]):
        return rest

    def blob_for(hole: Sequence[Any]) -> Any:
        _, place, recipe, checksum = hole
        span = _Span(*place)
        origin = span.read(contents[span.source])
        blob: Any = derived(recipe, origin) if recipe else origin
        return blob if zlib.crc32(blob) == checksum else None

    output, around, count = BytesIO(), BytesIO(rest), core_count()
    with ThreadPoolExecutor(count) as threads:
        # Only a few weights are made at a time, since each is then held twice.
        for first in range(0, len(holes), 4 * count):
            some = holes[first : first + 4 * count]
            for (gap, *_), blob in zip(some, threads.map(blob_for, some), strict=True):
                if blob is None:
                    return None
                output.write(around.read(gap))
                output.write(blob)
    output.write(around.read())
    return output.getvalue()
