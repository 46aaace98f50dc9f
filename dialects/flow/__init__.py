"""This package defines the ops of the flow level, which says what is one kernel.

`spec/flow.md` describes the level.
"""

from refc.dialects.flow.dispatches import (
    DISPATCH_KIND,
    Dispatch,
    DispatchKind,
    DispatchRegion,
    Executable,
    Return,
    is_sequence,
)
from refc.dialects.flow.host import Assert, HostCall, with_sizes
from refc.dialects.flow.views import Barrier, Bitcast, Reshape, TieShape, Transfer

__all__ = [
    "DISPATCH_KIND",
    "Assert",
    "Barrier",
    "Bitcast",
    "Dispatch",
    "DispatchKind",
    "DispatchRegion",
    "Executable",
    "HostCall",
    "Reshape",
    "Return",
    "TieShape",
    "Transfer",
    "is_sequence",
    "with_sizes",
]
