"""Finds which bytes of a function's arena are live at each of its commands."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refc.dialects import flow, stream
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op
from refc.dialects.core.types import type_of
from refc.dialects.iree import hal
from refc.dialects.upstream.func import Func
from refc.explore.origins import Origins
from refc.lowering.analysis.early_ops import early_ops
from refc.lowering.analysis.live_ranges import LiveRanges

ASSUMED_SIZE = 8  # A dynamic dimension is drawn with this size if no input gives it one.


@dataclass
class Buffer:
    offset: int
    size: int
    first: int  # The buffer is live from the command with this number to the one numbered `last`.
    last: int
    writers: list[int | None]  # These are the origins of the commands that write the buffer.
    readers: list[int | None]


@dataclass
class Arena:
    device: str | None
    size: int
    buffers: list[Buffer]


@dataclass
class Memory:
    commands: int
    arenas: list[Arena]
    # This counts the buffers outside any arena: those whose size depends on data, and those that
    # two devices use.
    outside: int
    assumed_size: int | None


def memory_of(function: Func, origins: Origins, shapes: Sequence[Sequence[int]]) -> Memory:
    """Returns the function's memory plan, given the `shapes` of as many arguments as are known."""
    ranges = LiveRanges(function.body)
    ops, steps = ranges.ops, ranges.steps
    commands = [steps[op] for op in ops if isinstance(op, stream.Work)]
    env, is_assumed = _evaluate_sizes(function, shapes)

    def buffer(view: stream.Subview) -> Buffer:
        first, last = ranges[view.result]
        users = [x.operation for x in view.result.uses if isinstance(x.operation, stream.Work)]
        return Buffer(
            offset=int(env[view.offset]),
            size=int(env[view.size]),
            first=bisect_left(commands, first),
            last=bisect_right(commands, last) - 1,
            writers=[origins.of(op) for op in users if view.result in op.written],
            readers=[origins.of(op) for op in users if view.result not in op.written],
        )

    allocations = [op for op in ops if isinstance(op, stream.Alloca)]
    arenas = [
        Arena(hal.device_of(op), int(env[op.size]), list(map(buffer, views)))
        for op in allocations
        if (views := _views_of(op, steps))
    ]
    outside = len(allocations) - len(arenas)
    return Memory(len(commands), arenas, outside, ASSUMED_SIZE if is_assumed else None)


def _views_of(allocation: Op, steps: dict[Op, int]) -> list[stream.Subview]:
    users = (use.operation for use in allocation.result.uses)
    views = (op for op in users if isinstance(op, stream.Subview) and op.result.uses)
    return sorted(views, key=steps.__getitem__)


def _evaluate_sizes(function: Func, shapes: Sequence[Sequence[int]]) -> tuple[Interpreter, bool]:
    """Evaluates the sizes that follow from the arguments' shapes, and says if any was assumed."""
    env, is_assumed = Interpreter(), False
    for number, argument in enumerate(function.body.args):
        declared = type_of(argument).shape
        is_assumed |= number >= len(shapes) and None in declared
        assumed = [ASSUMED_SIZE if size is None else size for size in declared]
        env[argument] = np.broadcast_to(False, shapes[number] if number < len(shapes) else assumed)
    with np.errstate(all="ignore"):
        for op in early_ops(function):
            if not isinstance(op, flow.Assert):
                env.step(op)
    return env, is_assumed
