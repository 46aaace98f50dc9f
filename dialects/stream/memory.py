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

POISON = 0xFF  # Bytes of this value are a NaN in every float type.


class ResourceType(Data[str], TypeAttribute):
    """The type of a range of untyped bytes. Its parameter is their lifetime."""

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


UNPLACED = ResourceType("*")  # `assign-lifetimes` has yet to decide.
EXTERNAL = ResourceType("external")  # It is an argument or a result.
CONSTANT = ResourceType("constant")  # It lives as long as the module.
TRANSIENT = ResourceType("transient")  # It lives within one call.
TIMEPOINT = TimepointType(None)


@dataclass(eq=False)
class Timepoint:
    after: list[Timepoint] = field(default_factory=list)
    is_reached: bool = False

    def history(self) -> set[Timepoint]:
        """Returns this timepoint and all that it waits for, unless they are reached already."""
        found, stack = set[Timepoint](), [self]
        while stack:
            if not (point := stack.pop()).is_reached and point not in found:
                found.add(point)
                stack += point.after
        return found


@dataclass(eq=False)
class Storage:
    device: str | None = None  # It is None in a program of one device.
    pending: Timepoint | None = None  # This is when the last work that wrote it is complete.
    is_freed: bool = False


@dataclass(eq=False)
class Resource:
    bytes: Array
    storage: Storage = field(default_factory=Storage)

    @staticmethod
    def holding(array: Array, device: str | None = None) -> Resource:
        """Makes a read-only resource from an array."""
        contents = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        contents.flags.writeable = False
        return Resource(contents, Storage(device))

    @staticmethod
    def fresh(size: int, device: str | None = None) -> Resource:
        return Resource(np.full(size, POISON, np.uint8), Storage(device))

    def copy(self) -> Resource:
        return Resource(self.bytes.copy(), Storage(self.storage.device))

    def ready(self, op: Op, awaited: Iterable[Timepoint] = ()) -> Array:
        """Returns the bytes, if `op` may touch them once it has waited for `awaited`."""
        if self.storage.is_freed:
            raise op.runtime_error("uses a resource that is freed")
        pending = self.storage.pending
        if pending and not pending.is_reached and all(pending not in t.history() for t in awaited):
            raise op.runtime_error("uses a resource before its timepoint")
        return self.bytes
