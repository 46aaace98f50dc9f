"""Runs a function's commands in native code, which returns to Python only to make a request."""

import operator
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from refc.abi import commands, requests
from refc.abi.plan import Plan
from refc.elements import Array
from refc.errors import ExecutionError
from refc.runtime.artifact import Artifact
from refc.runtime.cpu.buffers import HOST_CACHE
from refc.runtime.cpu.frames import Frame
from refc.runtime.cpu.native import NativeCode, runnable_instruction_set
from refc.runtime.cpu.pool import Pool, pool_for
from refc.runtime.cpu.prologue import ArrayPrologue, Prologue
from refc.runtime.runner import Runner, Unprepared, note_stage

K = TypeVar("K")


def load(artifact: Artifact, plans: Mapping[K, Plan]) -> dict[K, Runner]:
    code, pool = load_code(artifact)
    return {key: NativeFunction(artifact, plan, code, pool).run for key, plan in plans.items()}


def load_code(artifact: Artifact) -> tuple[NativeCode, Pool]:
    manifest = artifact.targets["cpu"]
    instruction_set = runnable_instruction_set(manifest)
    code = NativeCode(instruction_set, list(map(artifact.blob, manifest["objects"])))
    return code, pool_for(instruction_set, artifact.blob(manifest["replay"]))


class NativeFunction:
    prologue_type: type[Prologue] = ArrayPrologue

    def __init__(self, artifact: Artifact, plan: Plan, code: NativeCode, pool: Pool) -> None:
        self._plan, self._code, self._pool = plan, code, pool
        for symbol, register in plan.symbols.items():
            plan.registers[register] = pool.kernels.get(symbol) or code.address(symbol)
        self._constants = artifact.constants([blob for _, blob in plan.constants])
        for (register, _), constant in zip(plan.constants, self._constants, strict=True):
            plan.registers[register] = constant.ctypes.data
        prologue = self.prologue_type(plan)
        self._start, self._arrays = prologue.start, prologue.arrays
        self._preallocated, self._commands = prologue.preallocated, np.array(plan.commands, "i8")
        self.idle_frames: list[Frame] = []

    def run(self, arguments: Sequence[Any]) -> list[Array]:
        try:
            frame = self.idle_frames.pop()
        except IndexError:
            frame = self._new_frame()
        results = list(map(operator.call, frame.makers))
        arrays, registers = (*arguments, *results), frame.registers
        registers[commands.POSITION], registers[self._arrays] = self._start, id(arrays)
        try:
            status = commands.PAUSED if self._plan.is_parallel else frame.replay_alone()
            if status != commands.FINISHED:
                frame.arguments = arguments
                self._resume(frame, status)
                frame.finish(results)
        except BaseException as error:
            note_stage(error, self._plan, self._own_position(registers[commands.POSITION]))
            if isinstance(error, Unprepared):
                frame.arguments = ()
                self.idle_frames.append(frame)
            raise
        if frame.has_grown:
            HOST_CACHE.account(frame)
        frame.is_used = True
        self.idle_frames.append(frame)
        return results

    def _new_frame(self) -> Frame:
        frame = Frame(self._plan, self._pool, self._commands, self._preallocated)
        frame.function = weakref.ref(self)
        return frame

    def _own_position(self, position: int) -> int:
        """Counts the prologue as position 0: it lies behind the other commands, but runs first."""
        if position == self._start and self._plan.first_write is None:
            return position  # The native loop of refc 0.1.0 does not note that it has finished.
        return 0 if position >= self._start else position

    def _resume(self, frame: Frame, status: int) -> None:
        """Serves requests until the call is finished."""
        plan, pool, has_threads = self._plan, self._pool, [False]
        try:
            while status != commands.FINISHED:
                if status == commands.OVERFLOWED:
                    raise ExecutionError(commands.OVERFLOW_MESSAGE)
                if status != commands.PAUSED:
                    if type(plan.requests[status]) is requests.Call:
                        pool.release(has_threads)  # Its workers would spin while the host works.
                    frame.serve(status)
                if plan.is_parallel and not has_threads[0]:
                    pool.acquire(has_threads)
                status = frame.replay_shared() if has_threads[0] else frame.replay_alone()
            pool.release(has_threads)
        except BaseException:  # `finally` would not do, since an interrupt may come as it starts.
            pool.release(has_threads)
            raise
