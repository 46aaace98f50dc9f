"""Runs a program while it records the tensors that each op or dispatch takes and gives."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from refc.conformance.faults.program import inputs_of, is_tensor
from refc.dialects import flow, stream
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op, Value
from refc.dialects.iree import tensor_ext
from refc.dialects.upstream.func import Call
from refc.dialects.upstream.tensor import Empty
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
    def key(self) -> int:
        """Stands for the elements, in any shape."""
        return hash(self.array.tobytes())

    @cached_property
    def norm(self) -> float:
        return float(np.abs(self.numbers()).sum())

    def is_like(self, other: "Tensor", in_any_order: bool) -> bool:
        dtype = self.array.dtype
        tolerance = float(info_of(dtype).eps) ** 0.5 if is_inexact(dtype) else 0
        if abs(self.norm - other.norm) > 2 * tolerance * other.norm:
            return False
        mine, theirs = self.numbers(), other.numbers()
        if mine.size != theirs.size:
            return False
        # A low quantile gives the scale, since most of the scores under a mask may be huge.
        typical = min(np.quantile(np.abs(x[x != 0]), 0.1) if x.any() else 0 for x in (mine, theirs))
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
        records = self._records and self._runs[op] <= _MOST_RUNS and not isinstance(op, Empty)
        inputs = self._tensors(inputs_of(op)) if records else []
        super().step(op)
        self.current = outer
        if not records:
            return None
        outputs = self._tensors(op.results)
        self.learn(outputs)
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

    def learn(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self.values[tensor.array.size].append(tensor)

    @property
    def has_dispatches(self) -> bool:
        return any(isinstance(step.op, DISPATCHES) for step in self.steps)
