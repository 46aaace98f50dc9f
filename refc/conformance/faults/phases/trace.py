"""Runs a program while it records each op's results, and compares two such traces.

Two dumps share no ops, but they compute mostly the same values, up to shapes and layouts. So the
op to suspect in a wrong dump is the first whose result the right dump never computes. It is
cleared if all that it leads to is right, as are the steps into which a pass has split an op.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from refc.conformance.faults.program import inputs_of, is_tensor
from refc.dialects import flow, stream
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op, Value
from refc.dialects.iree import tensor_ext
from refc.dialects.upstream.func import Call
from refc.elements import Array, info_of
from refc.host.comparison import is_inexact
from refc.lowering.traversal import CONTROL_FLOW

DISPATCHES = flow.Dispatch, flow.DispatchRegion, stream.Dispatch
_CONTAINERS = (*CONTROL_FLOW, Call, stream.WorkRegion)
_MOST_RUNS = 64  # The results of an op in a loop are recorded this many times.


@dataclass(eq=False)
class Tensor:
    array: Array

    def numbers(self) -> Array:
        """Returns the elements as flat real numbers, with the same few for what is not finite."""
        flat = self.array.reshape(-1)
        parts = np.stack([flat.real, flat.imag], -1).ravel() if flat.dtype.kind == "c" else flat
        if parts.dtype.kind == "u":  # IREE's integers have no sign.
            parts = parts.view(f"i{parts.itemsize}")
        return np.nan_to_num(parts.astype(np.float64), nan=3e30, posinf=2e30, neginf=-2e30)

    @cached_property
    def key(self) -> tuple[int, float, float]:
        """Stands for the elements, in any shape."""
        numbers = self.numbers()
        return self.array.size, float(np.abs(numbers).sum()), float(numbers.sum())

    def is_like(self, other: "Tensor", in_any_order: bool) -> bool:
        dtype = self.array.dtype
        tolerance = float(info_of(dtype).eps) ** 0.5 if is_inexact(dtype) else 0
        if abs(self.key[1] - other.key[1]) > 2 * tolerance * other.key[1]:
            return False
        mine, theirs = self.numbers(), other.numbers()
        if mine.size != theirs.size:
            return False
        typical = np.median(np.abs(theirs[theirs != 0])) if theirs.any() else 0
        if np.allclose(mine, theirs, tolerance, tolerance * typical):
            return True
        return in_any_order and np.allclose(
            np.sort(mine), np.sort(theirs), tolerance, tolerance * typical
        )


@dataclass
class Step:
    """A step is one run of a dispatch, or of an op outside any."""

    op: Op
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


class Tracer(Interpreter):
    """Interprets until a deadline. If it `records`, it keeps the values that it computes."""

    def __init__(self, seconds: float, records: bool) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.values: dict[int, list[Tensor]] = defaultdict(list)  # They are listed by their size.
        self.current: Step | None = None  # After an error, this is the step that has raised it.
        self._deadline, self._records = time.monotonic() + seconds, records
        self._runs = Counter[Op]()

    def step(self, op: Op) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError("it takes longer than --timeout")
        if isinstance(op, _CONTAINERS) or (
            self.current and not isinstance(self.current.op, DISPATCHES)
        ):
            return super().step(op)
        outer, step = self.current, self.current or Step(op)
        self.current = step
        self._runs[op] += 1
        records = self._records and self._runs[op] <= _MOST_RUNS
        inputs = self._tensors(inputs_of(op)) if records else []
        super().step(op)
        self.current = outer
        if not records:
            return None
        outputs = self._tensors(op.results)
        for tensor in outputs:
            self.values[tensor.array.size].append(tensor)
        if not outer:
            step.inputs += inputs
            step.outputs += outputs
            self.steps.append(step)
        elif isinstance(op, tensor_ext.Load):
            step.inputs += outputs
        elif isinstance(op, tensor_ext.Store):
            step.outputs += inputs
        return None

    def _tensors(self, values: Sequence[Value]) -> list[Tensor]:
        return [Tensor(x) for x in map(np.asarray, self.all(filter(is_tensor, values))) if x.size]

    def computes(self, tensor: Tensor, in_any_order: bool) -> bool:
        return any(tensor.is_like(x, in_any_order) for x in self.values[tensor.array.size])

    @property
    def has_dispatches(self) -> bool:
        return any(isinstance(step.op, DISPATCHES) for step in self.steps)


def first_stray_step(wrong: Tracer, right: Tracer, arguments: Sequence[Array]) -> Op | None:
    """Returns the first op or dispatch of `wrong` that strays from what `right` computes."""
    for argument in arguments:
        right.values[argument.size].append(Tensor(argument))
    # An op without operands only makes a constant, or room, and its user is more telling.
    steps = [x for x in wrong.steps if x.inputs or isinstance(x.op, DISPATCHES)]
    if wrong.has_dispatches:
        steps = [x for x in steps if isinstance(x.op, DISPATCHES)]
    # Passes choose layouts only until they have formed dispatches.
    for in_any_order in (False,) if right.has_dispatches else (True, False):
        if found := _first_suspect(steps, right, in_any_order):
            return found
    return None


def _first_suspect(steps: list[Step], right: Tracer, in_any_order: bool) -> Op | None:
    first, is_cleared = None, dict[object, bool]()
    for step in reversed(steps):
        strays = [x for x in step.outputs if not right.computes(x, in_any_order)]
        is_innocent = all(is_cleared.get(x.key, False) for x in strays)
        first = first if is_innocent else step.op
        for tensor in step.inputs:
            is_cleared[tensor.key] = is_innocent and is_cleared.get(tensor.key, True)
    return first
