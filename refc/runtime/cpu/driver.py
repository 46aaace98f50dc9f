"""Runs a function's commands natively, and serves the few requests that they make of the host."""

import ctypes
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from refc.abi import commands
from refc.abi.signatures import Runner, TensorSpec, Unprepared
from refc.elements import DTYPES, Array
from refc.errors import ExecutionError, failed_assertion
from refc.host import calls, feeds
from refc.runtime.artifact import Artifact
from refc.runtime.cpu.buffers import KEEPER
from refc.runtime.cpu.frames import Commands, Frame
from refc.runtime.cpu.native import NativeCode, runnable_instruction_set
from refc.runtime.cpu.pool import Pool, pool_for
from refc.runtime.cpu.prologue import Prologue
from refc.runtime.cpu.results import LateResults
from refc.runtime.partial_writes import note_stop


def load(artifact: Artifact) -> dict[str, Runner]:
    manifest = artifact.targets["cpu"]
    instruction_set = runnable_instruction_set(manifest)
    code = NativeCode(instruction_set, list(map(artifact.blob, manifest["objects"])))
    pool = pool_for(instruction_set, artifact.blob(manifest["replay"]))
    runners: dict[str, Runner] = {}
    for name, plan in manifest["functions"].items():
        runners[name] = _Function(artifact, name, code, pool).run
        is_region = "device" in plan  # and so only a part of a call
        has_streams = any(request.get("target") in feeds.TARGETS for request in plan["requests"])
        if has_streams and not is_region:
            runners[name] = feeds.for_one_call()(runners[name])
    return runners


class _Function(Commands):
    def __init__(self, artifact: Artifact, name: str, code: NativeCode, pool: Pool) -> None:
        plan = self.plan = artifact.targets["cpu"]["functions"][name]
        signature = artifact.functions[name]
        self._code, self.pool, self._is_parallel = code, pool, plan["is_parallel"]
        self._requests: list[dict[str, Any]] = [*plan["requests"], {"kind": "prepare"}]
        self.outputs = list(map(TensorSpec.of, signature["outputs"]))
        self.asked_for = {}
        words, registers = artifact.words(plan["commands"]), artifact.words(plan["registers"])
        for symbol, register in plan["symbols"].items():
            registers[register] = (
                pool.copy_kernel if symbol == commands.COPY_SYMBOL else code.address(symbol)
            )
        self._constants = [
            (register, artifact.constant(blob)) for register, blob in plan["constants"]
        ]
        for register, constant in self._constants:
            registers[register] = constant.ctypes.data
        self._add_prologue(words, registers, signature["inputs"])
        self.commands, self.initial = np.array(words, np.int64), np.array(registers, np.int64)
        self.idle_frames = []

    def _add_prologue(self, words: list[int], registers: list[int], inputs: list[Any]) -> None:
        """It is given the arguments, and then the results that can be made before the call."""
        prologue = Prologue(words, registers, refusal=len(self._requests) - 1)
        for position, place in enumerate(self.plan["inputs"]):
            prologue.select(position)
            if inputs and "global" not in inputs[position]:  # a region has no signature
                prologue.check(TensorSpec.of(inputs[position]))
            prologue.find(place["address"], place["sizes"])
        for position, place in enumerate(self.plan["outputs"]):
            request = self._requests[place["request"]]
            shape, dtype = self.outputs[position]
            # Even with a static shape, the size may be computed, and checked only later.
            size = math.prod(n or 0 for n in shape) * dtype.itemsize
            is_known = 0 < size == registers[request["size"]]
            if not is_known or "donor" in request or "is_served" not in request:
                self.asked_for[place["request"]] = position
            else:
                prologue.select(len(self.plan["inputs"]) + position)
                prologue.find(request["address"])
                registers[request["is_served"]] = 1
        prologue.finish()
        self._start, self._arrays = prologue.start, prologue.arrays

    def run(self, arguments: Sequence[Any]) -> list[Array]:
        try:
            frame = self.idle_frames.pop()
        except IndexError:
            frame = Frame(self)
        results = list(map(operator.call, frame.makers))
        arrays, registers = (*arguments, *results), frame.registers
        registers[commands.POSITION], registers[self._arrays] = self._start, id(arrays)
        try:
            status = commands.PAUSED if self._is_parallel else frame.replay_alone()
            if status != commands.FINISHED:
                late = LateResults(self.plan, frame.results, registers, arguments)
                self._resume(frame, status, late)
                late.fill(results)
        except BaseException as error:
            note_stop(error, self.plan, self._position(registers[commands.POSITION]))
            if isinstance(error, Unprepared):
                self.idle_frames.append(frame)
            raise
        if frame.taken:
            frame.taken.clear()
            KEEPER.settle(frame)
        frame.is_used = True
        self.idle_frames.append(frame)
        return results

    def _position(self, position: int) -> int:
        """Among the function's own commands. The prologue lies behind them, but runs first."""
        if position == self._start and "first_write" not in self.plan:
            return position  # such an artifact's commands do not note that they have finished
        return 0 if position >= self._start else position

    def _resume(self, frame: Frame, status: int, late: LateResults) -> None:
        """Serves requests until the call is finished."""
        pool, turn = self.pool, [False]
        try:
            while status != commands.FINISHED:
                if status in self.asked_for:
                    late.serve(self.asked_for[status], self._requests[status])
                elif status == commands.OVERFLOWED:
                    raise ExecutionError("a tensor's size does not fit in 64 bits")
                elif status != commands.PAUSED:
                    if self._requests[status]["kind"] == "call":
                        pool.release(turn)  # or its workers would spin while the host works
                    self._serve(self._requests[status], frame)
                if self._is_parallel and not turn[0]:
                    pool.acquire(turn)
                status = frame.replay_shared() if turn[0] else frame.replay_alone()
            pool.release(turn)
        except BaseException:  # `finally` would not do, since an interrupt may come as it starts
            pool.release(turn)
            raise

    def _serve(self, request: dict[str, Any], frame: Frame) -> None:
        registers, kind = frame.registers, request["kind"]
        if kind == "watch":
            request["notify"](registers)
            return
        if kind == "prepare":
            raise Unprepared
        if kind == "fail":
            values = [registers[register] for register in request["values"]]
            raise failed_assertion(request["message"], values, request["location"])
        if kind == "call":
            _call(request, registers)
            return
        frame.reserve(request, self.pool.threads if kind == "scratch" else 1)


def _call(request: dict[str, Any], registers: Any) -> None:
    def view(tensor: dict[str, Any]) -> Array:
        shape, dtype = [registers[size] for size in tensor["sizes"]], DTYPES[tensor["element"]]
        contents: Any = ctypes.c_char * (math.prod(shape) * dtype.itemsize)
        return np.ndarray(shape, dtype, contents.from_address(registers[tensor["address"]]))

    ins, outs = (list(map(view, request[side])) for side in ("ins", "outs"))
    wanted = [TensorSpec(out.shape, out.dtype) for out in outs]
    results = calls.call(request["target"], ins, request["config"], wanted, request["location"])
    for out, result in zip(outs, results, strict=True):
        out[...] = result
