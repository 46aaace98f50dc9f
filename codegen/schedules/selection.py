"""This module defines the shape that every schedule has, and chooses a dispatch's schedule.

A schedule is one file with two functions, and an entry in its target's ordered list:

    def match(dispatch) -> Plan | None: ...   # decides whether it applies, and emits nothing
    def emit(dispatch, plan) -> None: ...     # writes the kernel's body
    SCHEDULE = Schedule(DispatchKind.NEST, match, emit, switch=its_name)

A list runs from the most specialised schedule to the most general one of each kind.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from refc.codegen.schedules.dispatch import Dispatch
from refc.dialects.flow import DispatchKind

DispatchT = TypeVar("DispatchT", bound=Dispatch)
Plan = TypeVar("Plan")


@dataclass(frozen=True)
class Schedule(Generic[DispatchT, Plan]):
    """One way to turn dispatches of one kind into kernels.

    `switch` names the schedule in `--disable` and in tuning files. The last schedule of a kind
    has none, since nothing could take its place. `inner_switches` lists the optimisations that
    `emit` itself asks `Choices.uses` about. A match that is not `is_profitable` is passed over,
    unless the tuner turns its switch on.
    """

    kind: DispatchKind
    match: Callable[[DispatchT], Plan | None]
    emit: Callable[[DispatchT, Plan], None]
    switch: str | None = None
    inner_switches: tuple[str, ...] = ()
    is_profitable: Callable[[DispatchT, Plan], bool] = lambda dispatch, plan: True


def emit_first_match(dispatch: DispatchT, schedules: Iterable[Schedule[DispatchT, Any]]) -> None:
    """Writes the kernel's body with the first schedule that matches and is switched on."""
    for schedule in schedules:
        if dispatch.kind not in schedule.kind or (plan := schedule.match(dispatch)) is None:
            continue
        switch = schedule.switch
        if switch is None or dispatch.choices.uses(switch, schedule.is_profitable(dispatch, plan)):
            schedule.emit(dispatch, plan)
            return
    raise dispatch.executable.error(f"has no schedule for this {dispatch.kind} dispatch")


def switches_of(schedules: Iterable[Schedule[Any, Any]]) -> list[str]:
    """Returns the names that `--disable` takes for these schedules."""
    return sorted({name for x in schedules for name in (x.switch, *x.inner_switches) if name})
