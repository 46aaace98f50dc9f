"""How a driver tells the state of a module whether a call that stopped had begun to write it."""

from collections.abc import Mapping
from typing import Any, Literal

from refc.abi import commands

Stage = Literal["before", "midway", "after"]  # the writes to globals
_STAGE = "_refc_stage"  # on the exception, which is all that reaches the state from a driver


def note_stop(error: BaseException, plan: Mapping[str, Any], position: int) -> None:
    """`position` is that of the function's next command, or `abi.FINISHED`."""
    if "device" in plan or not plan.get("written_inputs", True):  # a region, or nothing to damage
        return
    # An artifact from before `first_write` was recorded may write with any command.
    stage = "before" if position <= plan.get("first_write", 0) else "midway"
    vars(error)[_STAGE] = "after" if position == commands.FINISHED else stage


def stage_of(error: BaseException) -> Stage | None:
    """It is taken off, as the exception may pass through another module's call next."""
    stage: Stage | None = vars(error).pop(_STAGE, None)
    return stage
