"""The stream level says where, when and in which bytes. `spec/stream.md` describes it.

The ops have IREE's syntax, and run on one model of memory whether refc or IREE has made them.
refc's passes make no op of `files.py` or `tensors.py`, and few of `values.py`.
"""

from refc.dialects.stream.async_dispatch import AsyncDispatch
from refc.dialects.stream.dispatches import (
    ACCESSES,
    READ,
    UPDATE,
    WRITE,
    CmdDispatch,
    Dispatch,
)
from refc.dialects.stream.executables import Executable
from refc.dialects.stream.execution import AsyncExecute, CmdExecute, Execute, WorkRegion, Yield
from refc.dialects.stream.memory import Hazard
from refc.dialects.stream.resources import (
    Alloc,
    Alloca,
    AsyncAlloca,
    Borrow,
    Constant,
    Dealloca,
    Export,
    Import,
    Load,
    Reuse,
    Source,
    Subview,
    WriteBack,
)
from refc.dialects.stream.timepoints import Await
from refc.dialects.stream.types import (
    CONSTANT,
    EXTERNAL,
    TIMEPOINT,
    TRANSIENT,
    UNPLACED,
    ResourceType,
)
from refc.dialects.stream.values import AsyncClone, AsyncTransfer
from refc.dialects.stream.work import AsyncCall, AsyncCopy, CmdCall, CmdCopy, Work

__all__ = [
    "ACCESSES",
    "CONSTANT",
    "EXTERNAL",
    "READ",
    "TIMEPOINT",
    "TRANSIENT",
    "UNPLACED",
    "UPDATE",
    "WRITE",
    "Alloc",
    "Alloca",
    "AsyncAlloca",
    "AsyncCall",
    "AsyncClone",
    "AsyncCopy",
    "AsyncDispatch",
    "AsyncExecute",
    "AsyncTransfer",
    "Await",
    "Borrow",
    "CmdCall",
    "CmdCopy",
    "CmdDispatch",
    "CmdExecute",
    "Constant",
    "Dealloca",
    "Dispatch",
    "Executable",
    "Execute",
    "Export",
    "Hazard",
    "Import",
    "Load",
    "ResourceType",
    "Reuse",
    "Source",
    "Subview",
    "Work",
    "WorkRegion",
    "WriteBack",
    "Yield",
]
