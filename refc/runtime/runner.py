"""The contract between a loaded module and the driver that runs its functions."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from refc.abi import commands
from refc.abi.plan import Plan

# A driver gives one of these for each function. Its arguments are checked, contiguous and, except
# on `cpu`, aligned. It writes only the globals and donors among them. A GPU's runner also takes
# `DeviceArray`s of its own device, and gives those.
Runner = Callable[[Sequence[Any]], Sequence[Any]]


class Unprepared(Exception):
    """The `cpu` driver takes unchecked arguments too, and raises this if one needs converting."""


# This says where a failed call stopped, relative to its in-place writes of globals.
Stage = Literal["before", "midway", "after"]
_STAGE = "_refc_stage"  # It is kept on the exception, since nothing else reaches the module.


def note_stage(error: BaseException, plan: Plan, position: int) -> None:
    """`position` is that of the function's next command, or `commands.FINISHED`."""
    if plan.written_inputs:
        stage = "before" if position <= (plan.first_write or 0) else "midway"
        vars(error)[_STAGE] = "after" if position == commands.FINISHED else stage


def take_stage(error: BaseException) -> Stage | None:
    """Removes the note, since the exception may pass through another module's call next."""
    stage: Stage | None = vars(error).pop(_STAGE, None)
    return stage
