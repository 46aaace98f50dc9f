"""Resources and timepoints: their types, and how the interpreter models them.

The model is strict, so that a wrong pass shows: fresh and freed bytes are poisoned, and bytes
cannot be touched by another device, or before the timepoint of the work that writes them.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import Data, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from refc.dialects.core.attributes import Bare
from refc.dialects.core.op import Op
from refc.elements import Array
from refc.errors import ExecutionError

__all__ = ["CONSTANT", "EXTERNAL", "TIMEPOINT", "TRANSIENT", "UNPLACED", "ResourceType"]

POISON = 0xFF  # a NaN in every float type


class ResourceType(Data[str], TypeAttribute):
    """Untyped bytes, with a lifetime."""

    name = "stream.resource"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            lifetimes = ("external", "constant", "transient")
            return parser.parse_optional_punctuation("*") or parser.parse_keyword_in(lifetimes)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class TimepointType(Bare, TypeAttribute):
    """The moment at which some work is complete."""

    name = "stream.timepoint"


UNPLACED = ResourceType("*")  # not decided yet
EXTERNAL = ResourceType("external")  # an argument or a result
CONSTANT = ResourceType("constant")  # lives as long as the module
TRANSIENT = ResourceType("transient")  # lives within one call
TIMEPOINT = TimepointType(None)


@dataclass(eq=False)
class Timepoint:
    after: list[Timepoint] = field(default_factory=list)
    is_reached: bool = False

    def history(self) -> set[Timepoint]:
        """Itself and what it waits for, as far as those are not yet reached."""
        found, stack = set[Timepoint](), [self]
        while stack:
            if not (point := stack.pop()).is_reached and point not in found:
                found.add(point)
                stack += point.after
        return found


@dataclass(eq=False)
class Storage:
    device: str | None = None  # in a program that has several
    pending: Timepoint | None = None  # of the last work that wrote it
    is_freed: bool = False


@dataclass(eq=False)
class Resource:
    bytes: Array
    storage: Storage = field(default_factory=Storage)

    @staticmethod
    def holding(array: Array, device: str | None = None) -> Resource:
        """A read-only resource."""
        contents = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        contents.flags.writeable = False
        return Resource(contents, Storage(device))

    @staticmethod
    def fresh(size: int, device: str | None = None) -> Resource:
        return Resource(np.full(size, POISON, np.uint8), Storage(device))

    def copy(self) -> Resource:
        return Resource(self.bytes.copy(), Storage(self.storage.device))

    def ready(self, op: Op, awaited: Iterable[Timepoint] = ()) -> Array:
        """The bytes, for an op on the host or for work that waits for `awaited`."""
        if self.storage.is_freed:
            raise ExecutionError(f"{op.name} uses a resource that is freed", op.where)
        pending = self.storage.pending
        if pending and not pending.is_reached and all(pending not in t.history() for t in awaited):
            raise ExecutionError(f"{op.name} uses a resource before its timepoint", op.where)
        return self.bytes
