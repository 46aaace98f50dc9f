"""Runs a function's commands natively, and serves the few requests that they make of the host."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refc.codegen import abi
from refc.codegen.cpu import processors
from refc.elements import DTYPES, Array
from refc.errors import ArtifactError, ExecutionError, failed_assertion
from refc.host import calls, streams
from refc.runtime.artifact import Artifact
from refc.runtime.cpu.buffers import Buffer, ResultBuffers
from refc.runtime.cpu.native import NativeCode
from refc.runtime.cpu.pool import Pool, pool_for
from refc.runtime.signatures import Runner


def load(artifact: Artifact) -> dict[str, Runner]:
    manifest = artifact.targets["cpu"]
    name, runnable = manifest["instruction_set"], processors.host_instruction_sets()
    if name not in runnable or manifest["triple"] != processors.triple(name):
        held = f"{name} code for {manifest['triple']}"
        raise ArtifactError(f"this artifact holds {held}, which this machine cannot run")
    code = NativeCode(name, map(artifact.blob, manifest["objects"]))
    pool = pool_for(name, artifact.blob(manifest["replay"]))
    runners: dict[str, Runner] = {}
    for name, plan in manifest["functions"].items():
        runners[name] = _Function(artifact, name, code, pool)
        is_whole_call = "device" not in plan  # and not one device's part of it
        if is_whole_call and any(
            request.get("target") in streams.TARGETS for request in plan["requests"]
        ):
            runners[name] = streams.for_one_call()(runners[name])
    return runners


class _Frame:
    """The registers and the memory of one call. Later calls reuse it, one at a time."""

    def __init__(self, initial: bytes, most_arguments: int, results: Sequence[int]) -> None:
        self.registers = (ctypes.c_int64 * (len(initial) // 8)).from_buffer_copy(initial)
        self.address = ctypes.addressof(self.registers)
        self.kept = {abi.ARGUMENTS: Buffer(8 * most_arguments)}  # by the register of its address
        self.registers[abi.ARGUMENTS] = self.kept[abi.ARGUMENTS].address
        self.results = {request: ResultBuffers() for request in results}


class _Function:
    def __init__(self, artifact: Artifact, name: str, code: NativeCode, pool: Pool) -> None:
        plan = self._plan = artifact.targets["cpu"]["functions"][name]
        self._code, self._pool = code, pool
        self._commands = np.frombuffer(artifact.blob(plan["commands"]), np.int64).copy()
        self._commands_address = self._commands.ctypes.data
        registers = np.frombuffer(artifact.blob(plan["registers"]), np.int64).copy()
        for symbol, register in plan["symbols"].items():
            registers[register] = (
                pool.copy_kernel if symbol == abi.COPY_SYMBOL else code.address(symbol)
            )
        self._constants = [
            (register, artifact.constant(blob)) for register, blob in plan["constants"]
        ]
        for register, constant in self._constants:
            registers[register] = constant.ctypes.data
        self._initial = registers.tobytes()
        self._inputs = [(tensor["address"], tensor["sizes"]) for tensor in plan["inputs"]]
        self._outputs = [
            (place["request"], tuple(tensor["shape"]), DTYPES[tensor["element"]], place["sizes"])
            for place, tensor in zip(
                plan["outputs"], artifact.functions[name]["outputs"], strict=True
            )
        ]
        self._idle_frames: list[_Frame] = []

    def __call__(self, arguments: Sequence[Array]) -> list[Array]:
        try:
            frame = self._idle_frames.pop()
        except IndexError:
            frame = _Frame(
                self._initial, self._plan["most_arguments"], [o[0] for o in self._outputs]
            )
        registers = frame.registers
        registers[abi.POSITION] = 0
        for (address, sizes), array in zip(self._inputs, arguments, strict=True):
            registers[address] = array.ctypes.data
            for dimension, register in sizes:
                registers[register] = array.shape[dimension]
        buffers = self._replay(frame)
        results = []
        for request, shape, dtype, sizes in self._outputs:
            if sizes:
                dynamic = iter(sizes)
                shape = tuple(registers[next(dynamic)] if size is None else size for size in shape)
            results.append(buffers[request].lend(shape, dtype))
        self._idle_frames.append(frame)
        return results

    def _replay(self, frame: _Frame) -> dict[int, Buffer]:
        """Returns the results' buffers, by the request that asked for each."""
        pool, requests, registers = self._pool, self._plan["requests"], frame.registers
        buffers = {}
        has_threads = self._plan["is_parallel"] and pool.acquire()
        try:
            threads = pool.shared if has_threads else pool.alone
            while (
                status := pool.replay(self._commands_address, frame.address, threads)
            ) != abi.FINISHED:
                if status in frame.results:
                    request = requests[status]
                    buffer = buffers[status] = frame.results[status].take(
                        registers[request["size"]]
                    )
                    registers[request["address"]] = buffer.address
                elif status == abi.OVERFLOWED:
                    raise ExecutionError("a tensor's size does not fit in 64 bits")
                elif status != abi.PAUSED and has_threads and requests[status]["kind"] == "call":
                    has_threads = False
                    pool.release()  # or its workers would spin while the host works or waits
                    self._serve(requests[status], frame)
                    has_threads = pool.acquire()
                    threads = pool.shared if has_threads else pool.alone
                elif status != abi.PAUSED:
                    self._serve(requests[status], frame)
        finally:
            if has_threads:
                pool.release()
        return buffers

    def _serve(self, request: dict[str, Any], frame: _Frame) -> None:
        registers = frame.registers
        if request["kind"] == "fail":
            values = [registers[register] for register in request["values"]]
            raise failed_assertion(request["message"], values, request["location"])
        if request["kind"] == "call":
            _call(request, registers)
            return
        size = registers[request["size"]]
        buffer = Buffer(size * self._pool.threads if request["kind"] == "scratch" else size)
        frame.kept[request["address"]] = buffer
        registers[request["address"]], registers[request["capacity"]] = buffer.address, size


def _call(request: dict[str, Any], registers: Any) -> None:
    def view(tensor: dict[str, Any]) -> Array:
        shape, dtype = [registers[size] for size in tensor["sizes"]], DTYPES[tensor["element"]]
        contents: Any = ctypes.c_char * (math.prod(shape) * dtype.itemsize)
        return np.ndarray(shape, dtype, contents.from_address(registers[tensor["address"]]))

    ins, outs = (list(map(view, request[side])) for side in ("ins", "outs"))
    wanted = [calls.Wanted(out.shape, out.dtype) for out in outs]
    results = calls.call(request["target"], ins, request["config"], wanted, request["location"])
    for out, result in zip(outs, results, strict=True):
        out[...] = result
