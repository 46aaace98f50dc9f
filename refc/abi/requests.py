"""The requests that commands make of the host, for whatever native code cannot do by itself.

Unless a comment says otherwise, an integer field is the number of a register. In a program with
several devices, `device` names the logical device that holds some memory, and is empty for staging
memory. A new kind of request needs a type here, and a case in `refc/runtime/server.py`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_args


class Result(NamedTuple):
    """Allocates `size` bytes for one of the function's results, and sets `address`."""

    size: int
    address: int
    is_served: int  # A driver that sets `address` before the call sets this too, and is not asked.
    donor: int | None = None  # This is the position of an input whose bytes the result may take.
    device: str | None = None


class Arena(NamedTuple):
    """Replaces memory that lasts between calls by `size` bytes. Sets `address` and `capacity`."""

    size: int
    address: int
    capacity: int
    device: str | None = None


class Scratch(Arena):
    """Replaces the kernels' scratch memory. Each of the CPU's threads gets `size` bytes."""


class Fail(NamedTuple):
    """Ends the call with an error. `{0}` in the message stands for the first of the values."""

    message: str
    values: list[int]
    location: str | None


class Tensor(NamedTuple):
    address: int
    sizes: list[int]
    element: str


class Call(NamedTuple):
    """Makes a custom call, which reads `ins` and fills `outs`."""

    target: str
    config: Mapping[str, Any]
    ins: list[Tensor]
    outs: list[Tensor]
    location: str | None


class Lapack(NamedTuple):
    """Binds a LAPACK routine to the sizes of a call, which the CPU's native code then makes."""

    target: str
    config: Mapping[str, Any]
    ins: list[Tensor]
    outs: list[Tensor]
    location: str | None
    binding: int  # The host sets this to the address of the words that `bindings.py` describes.
    tasks: int  # It sets this to the number of tasks that share the batch.
    workspace: int  # It sets this to the bytes that those need together.


class Execute(NamedTuple):
    """Submits a region to its device, to run after the timepoints `awaits`. Sets `timepoint`."""

    region: int  # This is an index into the plan's regions.
    scalars: list[int]
    resources: list[int]
    awaits: list[int]
    timepoint: int


class Await(NamedTuple):
    timepoint: int


class Load(NamedTuple):
    """Reads an integer from a device into `value`, zero-extended."""

    device: str
    address: int
    width: int  # This is a number of bytes.
    value: int


class Hook(NamedTuple):
    """Shows the registers to a Python function. The runtime adds hooks, and none is stored."""

    notify: Callable[[Any], None]
    # A GPU's replay passes its device, and the submission of the work before the hook, to this.
    time_submission: Callable[[Any, Callable[[], None]], None] | None = None


Request = Result | Arena | Scratch | Fail | Call | Lapack | Execute | Await | Load | Hook

_BY_KIND = {type.__name__.lower(): type for type in get_args(Request) if type is not Hook}


def kind_of(request: Request) -> str:
    """Returns the name by which an artifact knows the request's type."""
    return type(request).__name__.lower()


def from_json(described: Mapping[str, Any]) -> Request:
    fields = dict(described)
    type = _BY_KIND[fields.pop("kind")]
    for side in fields.keys() & {"ins", "outs"}:
        fields[side] = [Tensor(**tensor) for tensor in fields[side]]
    request: Request = type(**fields)
    return request
