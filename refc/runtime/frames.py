"""Follows a function's commands in Python. `codegen/abi.py` has their format."""

import operator
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refc.codegen import abi
from refc.elements import DTYPES, Array
from refc.errors import ExecutionError, failed_assertion
from refc.runtime.arrays import DeviceArray, HostMemory, allocate, locked
from refc.runtime.artifact import Artifact
from refc.runtime.donation import can_hold, unshared
from refc.runtime.gpu.device import Address, Device, Memory

Argument = Array | DeviceArray | Address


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


def loaded(address: Address, width: int) -> int:
    return _wrapped(int(address.read((), np.dtype(f"<u{width}"))))


class Commands:
    """What all calls of a function share. A register holds a number, an `Address` or a kernel."""

    def __init__(self, artifact: Artifact, signature: dict[str, Any], plan: dict[str, Any]) -> None:
        self.signature, self.plan = signature, plan
        self.words = artifact.words(plan["commands"])
        self.initial: list[Any] = artifact.words(plan["registers"])


class Frame(ABC):
    """The registers and the memory of one call. Later calls reuse them."""

    def __init__(self, commands: Commands) -> None:
        self._plan, self._words = commands.plan, commands.words
        outputs = zip(self._plan["outputs"], commands.signature["outputs"], strict=True)
        self._outputs = {place["request"]: (place, tensor) for place, tensor in outputs}
        self._registers = list(commands.initial)
        for request in self._plan["requests"]:
            if "size" in request:  # memory that needs no byte is not asked for, but has an address
                nothing = allocate(self._device_for(request), 1)
                self._registers[request["address"]] = Address(nothing, 0)
        self._donor_devices = {
            request["donor"]: self._device_for(request)
            for request in self._plan["requests"]
            if "donor" in request
        }
        self._staged: dict[int, Memory] = {}  # for arguments that come from the host
        self._results: dict[int, list[Memory]] = {}  # the latest of each, by its request
        self._lent = weakref.WeakValueDictionary[Memory, DeviceArray]()
        self._donors: dict[int, Array | DeviceArray] = {}  # that this call may write, by position
        self._taken: dict[int, DeviceArray] = {}  # the results that are donors, by request

    @abstractmethod
    def _device_for(self, place: dict[str, Any]) -> Device | None:
        """That of an input or a request. None is the host."""

    @abstractmethod
    def _require_room(self, place: dict[str, Any], size: int) -> None: ...

    def _launch(self, kernel: Any, tasks: int, *arguments: Any) -> None:
        raise NotImplementedError

    def _submit(self) -> None:
        """Called before the host reads a result."""
        return

    def run(self, arguments: Sequence[Argument]) -> list[DeviceArray]:
        registers = self._registers
        for place, array in zip(self._plan["inputs"], arguments, strict=True):
            if isinstance(array, Address):
                registers[place["address"]] = array
                continue
            registers[place["address"]] = Address(self._placed(place, array), 0)
            for dimension, register in place["sizes"]:
                registers[register] = array.shape[dimension]
        self._donors = self._writable_donors(arguments)
        self._follow()
        self._donors = {}
        self._submit()
        return [self._result(*output) for output in self._outputs.values()]

    def _writable_donors(self, arguments: Sequence[Any]) -> dict[int, Array | DeviceArray]:
        """Those that are on the device already, and share no bytes with another argument."""
        if not self._donor_devices:
            return {}
        # The memory of a device belongs to one array, so its identity stands for its bytes.
        ranges = [
            (id(x.memory), 1) if isinstance(x, DeviceArray) else (x.ctypes.data, x.nbytes)
            for x in arguments
        ]
        is_unshared = unshared(*zip(*ranges, strict=True))
        homes = [x.device if isinstance(x, DeviceArray) else None for x in arguments]
        return {
            position: arguments[position]
            for position, device in self._donor_devices.items()
            if is_unshared[position] and homes[position] is device
        }

    def _placed(self, place: dict[str, Any], array: Array | DeviceArray) -> Memory:
        device, register = self._device_for(place), place["address"]
        self._require_room(place, array.nbytes)
        if isinstance(array, DeviceArray):
            if array.device is device:
                return array.memory
            array = array.to_host()
        if device is None:
            return HostMemory(array)
        with locked(device):
            if register not in self._staged or self._staged[register].size < array.nbytes:
                self._staged[register] = device.allocate(max(array.nbytes, 1))
            Address(self._staged[register], 0).write(array)
        return self._staged[register]

    def _shape(self, place: dict[str, Any], tensor: dict[str, Any]) -> tuple[int, ...]:
        dynamic = (self._registers[register] for register in place["sizes"])
        return tuple(next(dynamic) if size is None else size for size in tensor["shape"])

    def _result(self, place: dict[str, Any], tensor: dict[str, Any]) -> DeviceArray:
        request, shape = place["request"], self._shape(place, tensor)
        if request in self._taken:
            return self._taken.pop(request)
        dtype = DTYPES[tensor["element"]]
        if isinstance(memory := self._results[request][-1], HostMemory):
            del self._results[request]  # NumPy's views of it may outlive the result
            return DeviceArray.on_host(np.ndarray(shape, dtype, memory.array.data))
        device = self._device_for(self._plan["requests"][request])
        array = self._lent[memory] = DeviceArray(device, memory, shape, dtype)
        return array

    def _follow(self) -> None:
        words, registers, at = self._words, self._registers, 0
        while (command := words[at]) != abi.RETURN:
            first, second = words[at + 1 : at + 3]
            if command <= abi.LOAD:
                registers[first] = self._compute(command, *self._all(words[at + 2 : at + 5]))
                at += 5
            elif command == abi.DISPATCH:
                at, start = at + 4 + words[at + 3], at + 4
                self._launch(registers[first], registers[second], *self._all(words[start:at]))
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
            return loaded(x, y)
        if isinstance(x, Address):
            return Address(x.memory, x.offset + y)
        if command == abi.MUL and z and abs(x * y) > 2**62:
            raise ExecutionError("a tensor's size does not fit in 64 bits")
        return _wrapped(_ARITHMETIC[command](x, y))

    def _serve(self, number: int, request: dict[str, Any]) -> None:
        registers = self._registers
        if request["kind"] == "fail":
            values = self._all(request["values"])
            raise failed_assertion(request["message"], values, request["location"])
        device, size = self._device_for(request), max(registers[request["size"]], 1)
        self._require_room(request, size)
        if request["kind"] == "result":
            memory = self._donated_memory(number) or self._result_memory(number, device, size)
            registers[request["address"]] = Address(memory, 0)
        else:
            registers[request["address"]] = Address(allocate(device, size), 0)
            registers[request["capacity"]] = size

    def _donated_memory(self, number: int) -> Memory | None:
        request = self._plan["requests"][number]
        donor, size = self._donors.get(request.get("donor")), self._registers[request["size"]]
        if donor is None or not can_hold(donor, self._shape(*self._outputs[number]), size):
            return None
        result = donor if isinstance(donor, DeviceArray) else DeviceArray.on_host(donor)
        self._taken[number] = result
        return result.memory

    def _result_memory(self, request: int, device: Device | None, size: int) -> Memory:
        """Reuses what the caller has dropped, so that recordings stay valid."""
        kept = self._results.get(request, [])
        free = (old for old in kept if size <= old.size <= 2 * size and old not in self._lent)
        memory = next(free, None) or allocate(device, size)
        self._results[request] = [*[old for old in kept if old is not memory][-1:], memory]
        return memory


def require_room(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise ExecutionError(f"{size} bytes are too many for this program's narrow indices")
