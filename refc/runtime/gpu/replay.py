"""Replays a function's commands for a GPU. Work gathers until the host needs a result.

Each such batch is recorded once, and submitted again whenever a call comes to the same work.
"""

import math
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from refc.codegen import abi
from refc.elements import DTYPES, Array
from refc.errors import ExecutionError, failed_assertion
from refc.host import calls, streams
from refc.runtime.arrays import DeviceArray
from refc.runtime.artifact import Artifact
from refc.runtime.gpu.device import Address, Copy, Device, Launch, Memory

_MOST_GATHERED = 4096  # launches, before they are submitted anyway
_MOST_RECORDINGS = 64  # of one call


def _wrapped(value: int, bits: int = 64) -> int:
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def _quotient(x: int, y: int) -> int:
    return -1 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    abi.ADD: operator.add,
    abi.SUB: operator.sub,
    abi.MUL: operator.mul,
    abi.DIV: _quotient,
    abi.REM: lambda x, y: x - _quotient(x, y) * y,
    abi.MIN: min,
    abi.MAX: max,
    abi.AND: operator.and_,
    abi.OR: operator.or_,
    abi.XOR: operator.xor,
    abi.EQ: operator.eq,
    abi.LT: operator.lt,
    abi.WRAP: _wrapped,
}


class Replay:
    def __init__(
        self,
        artifact: Artifact,
        signature: dict[str, Any],
        plan: dict[str, Any],
        device: Device,
        kernels: Mapping[str, Any],
        constants: Mapping[int, Memory],
    ) -> None:
        self.signature, self.plan, self.device = signature, plan, device
        self.commands: list[int] = np.frombuffer(artifact.blob(plan["commands"]), np.int64).tolist()
        self.initial: list[Any] = np.frombuffer(artifact.blob(plan["registers"]), np.int64).tolist()
        for symbol, register in plan["symbols"].items():
            self.initial[register] = None if symbol == abi.COPY_SYMBOL else kernels[symbol]
        for register, blob in plan["constants"]:
            self.initial[register] = Address(constants[blob], 0)
        self._idle_frames: list[_Frame] = []

    def __call__(self, arguments: Sequence[Array | DeviceArray]) -> list[DeviceArray]:
        with self.device.lock, streams.for_one_call():
            frame = self._idle_frames.pop() if self._idle_frames else _Frame(self)
            results = frame.run(arguments)
            self._idle_frames.append(frame)
        return results


class _Frame:
    """The registers, memory and recordings of one call. Later calls reuse them."""

    def __init__(self, replay: Replay) -> None:
        self._plan, self._device = replay.plan, replay.device
        self._commands, self._outputs = replay.commands, replay.signature["outputs"]
        self._registers = list(replay.initial)
        # Memory that never needs a byte is never asked for, but a kernel still takes an address.
        nothing = Address(self._device.allocate(1), 0)
        for register in (
            abi.SCRATCH,
            *(r["address"] for r in self._plan["requests"] if "size" in r),
        ):
            self._registers[register] = nothing
        self._staged: dict[int, Memory] = {}  # for arguments that come from the host
        self._results: dict[int, list[Memory]] = {}  # the latest of each, by its request
        self._lent = weakref.WeakValueDictionary[Memory, DeviceArray]()
        self._gathered: list[Launch | Copy] = []
        # Those of this call and the two before, as a caller's loop holds one result at a time.
        self._recordings: list[dict[tuple[Launch | Copy, ...], Callable[[], None]]] = [{}, {}, {}]

    def run(self, arguments: Sequence[Array | DeviceArray]) -> list[DeviceArray]:
        registers, self._recordings = self._registers, [{}, *self._recordings[:-1]]
        for place, array in zip(self._plan["inputs"], arguments, strict=True):
            registers[place["address"]] = self._placed(place["address"], array)
            for dimension, register in place["sizes"]:
                registers[register] = array.shape[dimension]
        self._replay()
        self._submit()
        return list(map(self._result, self._plan["outputs"], self._outputs))

    def _placed(self, register: int, array: Array | DeviceArray) -> Address:
        self._require_room(math.prod(array.shape) * array.dtype.itemsize)
        if isinstance(array, DeviceArray):
            return Address(array.memory, 0)
        if register not in self._staged or self._staged[register].size < array.nbytes:
            self._staged[register] = self._device.allocate(max(array.nbytes, 1))
        address = Address(self._staged[register], 0)
        address.write(array)
        return address

    def _require_room(self, size: int) -> None:
        if size > self._plan["most_bytes"]:
            raise ExecutionError(f"{size} bytes are too many for this program's narrow indices")

    def _result(self, place: dict[str, Any], tensor: dict[str, Any]) -> DeviceArray:
        dynamic = (self._registers[register] for register in place["sizes"])
        shape = tuple(next(dynamic) if size is None else size for size in tensor["shape"])
        memory = self._results[place["request"]][-1]
        array = self._lent[memory] = DeviceArray(
            self._device, memory, shape, DTYPES[tensor["element"]]
        )
        return array

    def _replay(self) -> None:
        commands, registers, at = self._commands, self._registers, 0
        while (command := commands[at]) != abi.RETURN:
            first, second = commands[at + 1 : at + 3]
            if command <= abi.LOAD:
                registers[first] = self._compute(command, *self._all(commands[at + 2 : at + 5]))
                at += 5
            elif command == abi.DISPATCH:
                at, start = at + 4 + commands[at + 3], at + 4
                self._gather(registers[first], registers[second], *self._all(commands[start:at]))
            elif registers[first]:
                at += 3
            elif command == abi.ASK_UNLESS:
                self._serve(second, self._plan["requests"][second])
                at += 3
            else:
                at = second

    def _all(self, registers: Sequence[int]) -> list[Any]:
        return [self._registers[register] for register in registers]

    def _compute(self, command: int, x: Any, y: int, z: int) -> Any:
        if command == abi.SELECT:
            return y if x else z
        if command == abi.LOAD:
            self._submit()
            return _wrapped(int(x.read((), np.dtype(f"<u{y}"))))
        if isinstance(x, Address):
            return Address(x.memory, x.offset + y)
        if command == abi.MUL and z and abs(x * y) > 2**62:
            raise ExecutionError("a tensor's size does not fit in 64 bits")
        return _wrapped(_ARITHMETIC[command](x, y))

    def _gather(self, kernel: Any, tasks: int, first: int, *rest: Any) -> None:
        if kernel is not None:  # `first` is the number of rounds
            scratch = self._registers[abi.SCRATCH]
            self._gathered += (Launch(kernel, tasks, (scratch, n, *rest)) for n in range(first))
        elif first > 0 and rest[0] != rest[1]:  # `first` is the size of a copy
            self._gathered.append(Copy(rest[0], rest[1], first))
        if len(self._gathered) > _MOST_GATHERED:
            self._submit()

    def _submit(self) -> None:
        work, self._gathered = tuple(self._gathered), []
        if not work:
            return
        known = (recordings[work] for recordings in self._recordings if work in recordings)
        submit = next(known, None) or self._device.record(work)
        if len(self._recordings[0]) < _MOST_RECORDINGS:
            self._recordings[0][work] = submit
        submit()

    def _serve(self, number: int, request: dict[str, Any]) -> None:
        registers = self._registers
        if request["kind"] == "fail":
            values = self._all(request["values"])
            raise failed_assertion(request["message"], values, request["location"])
        if request["kind"] == "call":
            self._call(request)
            return
        size = max(registers[request["size"]], 1)
        self._require_room(size)
        if request["kind"] == "result":
            registers[request["address"]] = Address(self._result_memory(number, size), 0)
        else:
            registers[request["address"]] = Address(self._device.allocate(size), 0)
            registers[request["capacity"]] = size

    def _result_memory(self, request: int, size: int) -> Memory:
        """Reuses what the caller has dropped, so that recordings stay valid."""
        kept = self._results.get(request, [])
        free = (old for old in kept if size <= old.size <= 2 * size and old not in self._lent)
        memory = next(free, None) or self._device.allocate(size)
        self._results[request] = [*[old for old in kept if old is not memory][-1:], memory]
        return memory

    def _call(self, request: dict[str, Any]) -> None:
        def wanted(tensor: dict[str, Any]) -> calls.Wanted:
            return calls.Wanted(tuple(self._all(tensor["sizes"])), DTYPES[tensor["element"]])

        self._submit()
        ins = [self._registers[x["address"]].read(*wanted(x)) for x in request["ins"]]
        outs, config = list(map(wanted, request["outs"])), request["config"]
        self._device.lock.release()  # the call may wait for another rank on this device
        try:
            results = calls.call(request["target"], ins, config, outs, request["location"])
        finally:
            self._device.lock.acquire()
        for tensor, result in zip(request["outs"], results, strict=True):
            self._registers[tensor["address"]].write(result)
