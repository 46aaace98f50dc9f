"""Runs a program on several devices. Each has a queue, which is a thread, and runs its regions.

The calling thread follows a function's own commands, and a timepoint is a future. Once that is
done, the region's staging memory is filled, and the rest of its work is at least submitted.
"""

import contextvars
import copy
import os
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np

from refc.abi import commands
from refc.elements import DTYPES, Array
from refc.errors import failed_assertion
from refc.host import feeds
from refc.runtime.arrays import allocate
from refc.runtime.artifact import Artifact
from refc.runtime.binding import Binding, Bound
from refc.runtime.cpu.buffers import KEEPER, Buffer
from refc.runtime.donation import can_hold
from refc.runtime.gpu.arrays import DeviceArray, HostMemory, locked
from refc.runtime.gpu.device import Address, Device, Memory
from refc.runtime.memory_cache import Holder
from refc.runtime.partial_writes import note_stop
from refc.runtime.replay.buffers import Buffers, writable_donors
from refc.runtime.replay.command_loop import Commands, advance, loaded, require_room
from refc.runtime.replay.program import as_run_by

_Region = Callable[[Sequence[Address]], object]
_Key = tuple[str, int]  # a function's name, and the number of one of its regions


def load(artifact: Artifact, binding: Binding) -> dict[str, "_Function"]:
    """Its functions take arrays from anywhere, and give each result on its own device."""
    regions: dict[_Key, _Region] = {}
    for bound in dict.fromkeys(binding.devices.values()):
        names = {name for name, other in binding.devices.items() if other == bound}
        regions |= _load_regions(artifact, bound, names)

    @cache
    def constant(gpu: Device | None, blob: int) -> Memory:
        if gpu is None:
            return HostMemory(artifact.constant(blob))
        with locked(gpu):
            return gpu.holding(artifact.constant(blob))

    functions = {}
    for name, plan in artifact.targets[binding.default.target]["functions"].items():
        own = [regions[name, number] for number in range(len(plan["regions"]))]
        function = functions[name] = _Function(artifact, name, binding, own)
        for (register, blob), home in zip(plan["constants"], plan["constant_devices"], strict=True):
            function.initial[register] = Address(constant(binding.gpu_of(home), blob), 0)
    return functions


def _load_regions(artifact: Artifact, bound: Bound, names: set[str]) -> dict[_Key, _Region]:
    """To its driver, they are the functions of an artifact."""
    manifest = artifact.targets[bound.target]
    manifest = as_run_by(bound.gpu, manifest) if bound.gpu else manifest
    plans = {
        (name, number): region
        for name, plan in manifest["functions"].items()
        for number, region in enumerate(plan["regions"])
        if region["device"] in names
    }
    part = copy.copy(artifact)
    part.functions = {str(key): {"inputs": [], "outputs": []} for key in plans}
    part.targets = {bound.target: manifest | {"functions": {str(k): plans[k] for k in plans}}}
    runners = bound.load(part)
    return {k: runners[str(k)] if bound.gpu else partial(_on_cpu, runners[str(k)]) for k in plans}


def _on_cpu(run: Callable[[Sequence[Any]], object], addresses: Sequence[Any]) -> None:
    run([memory.bytes_from(offset) for memory, offset in addresses])


class _Function(Commands):
    def __init__(
        self, artifact: Artifact, name: str, binding: Binding, regions: Sequence[_Region]
    ) -> None:
        plan = artifact.targets[binding.default.target]["functions"][name]
        super().__init__(artifact, artifact.functions[name], plan)
        self.binding, self.regions = binding, regions
        self.most_bytes = {
            device: artifact.targets[bound.target].get("most_bytes", 2**62)
            for device, bound in binding.devices.items()
        }
        self.idle_frames: list[Any] = []
        self._process = os.getpid()

    def __call__(self, arguments: Sequence[Array | DeviceArray]) -> list[DeviceArray]:
        if self._process != os.getpid():  # threads do not survive a fork
            self.idle_frames, self._process = [], os.getpid()
        try:
            frame: _Frame = self.idle_frames.pop()
        except IndexError:
            frame = _Frame(self)
        try:
            with feeds.for_one_call():
                results = frame.run(arguments)
        except BaseException as error:
            frame.stop()
            note_stop(error, self.plan, frame.position)
            raise
        frame.is_used = True
        if frame.buffers.has_grown:
            frame.buffers.has_grown = False
            KEEPER.settle(frame)
        self.idle_frames.append(frame)
        return results


class _Frame(Holder[Buffer]):
    """The registers and the memory of one call. Later calls reuse them.

    Its queues are its own, so that a call which waits holds up no other call.
    """

    def __init__(self, function: _Function) -> None:
        self._function, self._plan, self._regions = function, function.plan, function.regions
        self._registers, self.buffers = list(function.initial), Buffers()
        self.function, self.position = weakref.ref(function), 0
        requests = self._plan["requests"]
        for request in requests:
            if "size" in request:  # memory that needs no byte is not asked for, but has an address
                nothing = allocate(self._device_for(request), 1)
                self._registers[request["address"]] = Address(nothing, 0)
        self._first_registers = self._registers.copy()
        self._arenas = [request for request in requests if "capacity" in request]
        self._donor_devices = {x["donor"]: self._device_for(x) for x in requests if "donor" in x}
        self._donors: dict[int, Array | DeviceArray] = {}  # that this call may write, by position
        self._results: dict[int, Memory | DeviceArray] = {}  # by request; an array is a donor
        self._queues = {
            name: ThreadPoolExecutor(1, f"refc-{name}") for name in function.binding.devices
        }

    def held_bytes(self) -> int:
        return sum(self._all([x["capacity"] for x in self._arenas])) + self.buffers.held_bytes()

    def needed_bytes(self) -> int:
        return sum(self._all([x["size"] for x in self._arenas])) + sum(self.buffers.needs.values())

    def give_up(self) -> list[Buffer]:
        self._registers, self.buffers = self._first_registers.copy(), Buffers()
        return []

    def stop(self) -> None:
        """Drops the work that has not started, and waits for the rest."""
        for waits in (False, True):
            for queue in self._queues.values():
                queue.shutdown(waits, cancel_futures=True)

    def run(self, arguments: Sequence[Array | DeviceArray]) -> list[DeviceArray]:
        registers, words, at = self._registers, self._function.words, 0
        self.position = 0
        for place, array in zip(self._plan["inputs"], arguments, strict=True):
            registers[place["address"]] = Address(self._placed(place, array), 0)
            for dimension, register in place["sizes"]:
                registers[register] = array.shape[dimension]
        self._donors = {n: arguments[n] for n in writable_donors(arguments, self._donor_devices)}
        # Only regions hold dispatches, and a load is a request here.
        while words[at := advance(words, registers, at)] != commands.RETURN:
            if words[at] == commands.JUMP_UNLESS:
                at = words[at + 2]
                continue
            at += 3
            self.position = max(self.position, at)
            self._serve(words[at - 1], self._plan["requests"][words[at - 1]])
        self._donors = {}
        return list(map(self._result, self._function.outputs))

    def _device_for(self, place: dict[str, Any]) -> Device | None:
        """That of an input or a request. None is the host, which holds staging memory too."""
        return self._function.binding.gpu_of(place["device"]) if place["device"] else None

    def _placed(self, place: dict[str, Any], array: Array | DeviceArray) -> Memory:
        if "device" not in place:  # nothing reads it, so it need not move
            return HostMemory(np.empty(0))
        device = self._device_for(place)
        self._require_room(place, array.nbytes)
        if isinstance(array, DeviceArray):
            if array.device is device:
                return array.memory
            array = array.to_host()
        if device is None:
            return HostMemory(array)
        with device.lock:
            return self.buffers.staged(place["address"], device, array)

    def _require_room(self, place: dict[str, Any], size: int) -> None:
        if place["device"]:
            require_room(size, self._function.most_bytes[place["device"]])

    def _all(self, registers: Sequence[int]) -> list[Any]:
        return [self._registers[register] for register in registers]

    def _serve(self, number: int, request: dict[str, Any]) -> None:
        registers = self._registers
        if request["kind"] == "execute":
            registers[request["timepoint"]] = self._execute(request)
        elif request["kind"] == "await":
            registers[request["timepoint"]].result()
        elif request["kind"] == "load":
            with locked(self._device_for(request)):
                registers[request["value"]] = loaded(
                    registers[request["address"]], request["width"]
                )
        elif request["kind"] == "fail":
            values = self._all(request["values"])
            raise failed_assertion(request["message"], values, request["location"])
        else:
            registers[request["address"]] = Address(self._memory_for(number, request), 0)

    def _memory_for(self, number: int, request: dict[str, Any]) -> Memory:
        registers = self._registers
        device, size = self._device_for(request), max(registers[request["size"]], 1)
        self._require_room(request, size)
        if request["kind"] != "result":
            registers[request["capacity"]], self.buffers.has_grown = size, True
            return allocate(device, size)
        donor = self._donors.get(request.get("donor", -1))
        if donor is not None:
            shape = self._function.shape_of(number, registers)
            if can_hold(donor, shape, registers[request["size"]]):
                array = donor if isinstance(donor, DeviceArray) else DeviceArray.on_host(donor)
                self._results[number] = array
                return array.memory
        memory = self._results[number] = self.buffers.for_result(number, device, size)
        return memory

    def _result(self, number: int) -> DeviceArray:
        if isinstance(memory := self._results.pop(number), DeviceArray):
            return memory
        shape = self._function.shape_of(number, self._registers)
        dtype = DTYPES[self._function.outputs[number][1]["element"]]
        if isinstance(memory, HostMemory):
            return DeviceArray.on_host(np.ndarray(shape, dtype, memory.array.data))
        device = self._device_for(self._plan["requests"][number])
        return self.buffers.lent(DeviceArray(device, memory, shape, dtype))

    def _execute(self, request: dict[str, Any]) -> Future[None]:
        number, awaited = request["region"], self._all(request["awaits"])
        scalars = HostMemory(np.array(self._all(request["scalars"]), np.int64))
        addresses = [Address(scalars, 0), *self._all(request["resources"])]
        queue = self._queues[self._plan["regions"][number]["device"]]
        work = partial(_run_after, awaited, self._regions[number], addresses)
        return queue.submit(contextvars.copy_context().run, work)


def _run_after(awaited: list[Future[None]], region: _Region, addresses: list[Address]) -> None:
    for timepoint in awaited:
        timepoint.result()  # which passes a failure on
    region(addresses)
