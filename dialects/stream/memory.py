"""The interpreter's model of memory, which serves refc's stream IR and IREE's alike.

The model is strict, so that a wrong pass shows even where a real device would get away with it.
Each storage knows which of its bytes are written, whether it is freed, and which ops may still be
using which bytes. An op that breaks a rule raises a `Hazard`, which names the other op too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from refc.dialects.core.op import Op
from refc.dialects.stream.timeline import HOST, Moment, now
from refc.elements import Array
from refc.errors import ExecutionError

POISON = 0xFF  # Bytes of this value are a NaN in every float type.


class Hazard(ExecutionError):
    """An op uses memory in a way that leaves the program's results to chance."""

    @staticmethod
    def of(op: Op, cause: str) -> Hazard:
        return Hazard(f"{_named(op)} {cause}", op.where)


def _named(op: Op) -> str:
    callee = op.properties.get("callee")
    return f"{op.name} {callee}" if callee else op.name


def placed(op: Op) -> str:
    return f"{_named(op)} at {op.where}" if op.where else _named(op)


class Access(NamedTuple):
    """Says that an op uses some bytes. They lie between two addresses, maybe with gaps."""

    op: Op
    moment: Moment
    bytes: Array
    start: int
    end: int

    @staticmethod
    def of(op: Op, bytes: Array) -> Access:
        return Access(op, now(), bytes, *byte_bounds(bytes))

    def overlaps(self, other: Access) -> bool:
        may_overlap = self.start < other.end and other.start < self.end
        return may_overlap and np.shares_memory(self.bytes, other.bytes)

    def covers(self, other: Access) -> bool:
        is_dense = self.bytes.size == self.end - self.start
        return is_dense and self.start <= other.start and other.end <= self.end


@dataclass(eq=False)
class Storage:
    maker: Op
    device: str | None = None  # It is None if any device may use the bytes.
    freed_by: Op | None = None
    # These are the accesses that the host has not waited for.
    reads: list[Access] = field(default_factory=list)
    writes: list[Access] = field(default_factory=list)

    def note_read(self, access: Access) -> None:
        self.writes = self._ordered_before(access, self.writes, "writes")
        if access.moment is not HOST:
            # A write must wait for this read, and so for the like reads that this one follows.
            pending = (x for x in self.reads if not x.moment.done.is_reached)
            self.reads = [
                x for x in pending if not (access.covers(x) and access.moment.follows(x.moment))
            ]
            self.reads.append(access)

    def note_write(self, access: Access) -> None:
        writes = self._ordered_before(access, self.writes, "writes")
        reads = self._ordered_before(access, self.reads, "reads")
        self.reads = [x for x in reads if not access.covers(x)]
        self.writes = [x for x in writes if not access.covers(x)] + [access]

    def _ordered_before(self, access: Access, earlier: list[Access], verb: str) -> list[Access]:
        """Checks that `access` follows those that it overlaps. Returns those still under way."""
        pending = [x for x in earlier if not x.moment.done.is_reached]
        for other in pending:
            if access.overlaps(other) and not access.moment.follows(other.moment):
                if access.moment.done is other.moment.done:
                    cause = f"races with {placed(other.op)}, which {verb} the same bytes"
                    raise Hazard.of(access.op, f"{cause} in the same concurrent region")
                what = "allocates it" if other.op is self.maker else f"{verb} the same bytes"
                cause = f"it does not wait for {placed(other.op)}, which {what}"
                raise Hazard.of(access.op, f"uses a resource before its timepoint: {cause}")
        return pending


@dataclass(eq=False)
class Resource:
    """A resource views some bytes of a storage. It is flat, unless it stands for a tensor."""

    bytes: Array
    unwritten: Array  # This has a flag for each byte.
    storage: Storage

    @staticmethod
    def holding(op: Op, array: Array, device: str | None = None) -> Resource:
        """Makes a read-only resource from an array."""
        contents = as_bytes(array)
        contents.flags.writeable = False
        return Resource(contents, np.broadcast_to(False, contents.shape), Storage(op, device))

    @staticmethod
    def fresh(op: Op, size: int, device: str | None = None) -> Resource:
        return Resource(np.full(size, POISON, np.uint8), np.ones(size, bool), Storage(op, device))

    def clone(self, op: Op, device: str | None = None) -> Resource:
        """Returns a flat copy, in storage of its own."""
        clone = Resource.fresh(op, self.bytes.size, device)
        clone.view(lambda x: x.reshape(self.bytes.shape)).copy_from(op, self)
        return clone

    def view(self, pick: Callable[[Array], Array]) -> Resource:
        return Resource(pick(self.bytes), pick(self.unwritten), self.storage)

    def as_tensor(self, shape: Sequence[int], element_bytes: int) -> Resource:
        """Views the bytes in a tensor's shape, with one more dimension for those of an element."""
        return self.view(lambda x: x.reshape(*shape, element_bytes))

    def range(self, op: Op, offset: int, length: int, whole: str = "a resource") -> Resource:
        if not 0 <= offset <= offset + length <= len(self.bytes):
            found = f"the bytes from {offset} to {offset + length}"
            raise Hazard.of(op, f"uses {found} of {whole} that has {len(self.bytes)}")
        return self.view(lambda x: x[offset : offset + length])

    def note(self, op: Op, *, writes: bool) -> None:
        """Checks that `op` may use these bytes now, and notes that it does."""
        storage = self.storage
        if storage.freed_by:
            raise Hazard.of(op, f"uses a resource that is freed by {placed(storage.freed_by)}")
        if self.bytes.size:
            (storage.note_write if writes else storage.note_read)(Access.of(op, self.bytes))

    @property
    def is_written(self) -> bool:
        return not (self.bytes.flags.writeable and self.unwritten.any())

    def unwritten_read(self, op: Op) -> Hazard:
        cause = (
            f"reads bytes that nothing has written, in a resource from {placed(self.storage.maker)}"
        )
        return Hazard.of(op, cause)

    def read(self, op: Op) -> Array:
        self.note(op, writes=False)
        if not self.is_written:
            raise self.unwritten_read(op)
        return self.bytes

    def write(self, op: Op, contents: Array, unwritten: Array | bool = False) -> None:
        self.note(op, writes=True)
        if self.bytes.size:
            if not self.bytes.flags.writeable:
                raise Hazard.of(op, f"writes the read-only bytes of {placed(self.storage.maker)}")
            self.bytes[...], self.unwritten[...] = contents, unwritten

    def copy_from(self, op: Op, source: Resource) -> None:
        """Copies bytes. Unwritten ones may be copied, and then count as unwritten here too."""
        source.note(op, writes=False)
        self.write(op, source.bytes, source.unwritten)

    def fill(self, op: Op, pattern: Array) -> None:
        self.as_tensor([self.bytes.size // pattern.size], pattern.size).write(op, pattern)

    def free(self, op: Op) -> None:
        self.note(op, writes=True)
        self.storage.freed_by = op


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
