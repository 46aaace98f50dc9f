"""Runs a program on several devices. Each has a queue, which is a thread, and runs its regions.

The calling thread follows a function's own commands, and a timepoint is a future. Once that is
done, the region's staging memory is filled, and the rest of its work is at least submitted.
"""

import contextvars
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np

from refc.abi import commands, requests
from refc.abi.plan import Input, Plan
from refc.elements import Array
from refc.errors import ArtifactError
from refc.runtime.arrays import allocate
from refc.runtime.artifact import Artifact
from refc.runtime.binding import Binding, Bound
from refc.runtime.cpu.buffers import HOST_CACHE, Buffer
from refc.runtime.donation import writable_donors
from refc.runtime.gpu.arrays import DeviceArray, HostMemory, locked
from refc.runtime.gpu.device import Address, Device, Memory
from refc.runtime.replay.command_loop import advance, require_room
from refc.runtime.replay.frames import DeviceFrame
from refc.runtime.runner import Runner, note_stage
from refc.runtime.server import Server, read_integer

_Region = Callable[[Sequence[Address]], object]
_Key = tuple[str, int]  # This is a function's name, and the number of one of its regions.


def load(artifact: Artifact, binding: Binding, plans: Mapping[str, Plan]) -> dict[str, Runner]:
    """The functions take arrays from anywhere, and give each result on its own device."""
    regions: dict[_Key, _Region] = {}
    for bound in dict.fromkeys(binding.devices.values()):
        if not all(map(_agree, plans.values(), (own_plans := bound.plans(artifact)).values())):
            both = f"{binding.default.target} and {bound.target}"
            raise ArtifactError(f"this artifact's code for {both} cannot run together")
        regions |= _load_regions(artifact, binding, bound, own_plans)
    targets = {name: bound.target for name, bound in binding.devices.items() if bound.gpu}
    most_bytes = {name: artifact.targets[target]["most_bytes"] for name, target in targets.items()}

    @cache
    def constant(gpu: Device | None, blob: int) -> Memory:
        if gpu is None:
            return HostMemory(artifact.constant(blob))
        with locked(gpu):
            return gpu.holding(artifact.constant(blob))

    functions: dict[str, Runner] = {}
    for name, plan in plans.items():
        own = [regions[name, number] for number in range(len(plan.regions or ()))]
        function = functions[name] = _Function(plan, binding, own, most_bytes)
        for (register, blob), home in zip(plan.constants, plan.constant_devices, strict=True):
            function.initial[register] = Address(constant(binding.gpu_of(home), blob), 0)
    return functions


def _agree(one: Plan, other: Plan) -> bool:
    """Returns whether one target's commands can submit another target's regions."""
    names = ("commands", "registers", "requests", "constants")
    return all(getattr(one, name) == getattr(other, name) for name in names)


def _load_regions(
    artifact: Artifact, binding: Binding, bound: Bound, plans: Mapping[str, Plan]
) -> dict[_Key, _Region]:
    regions = {
        (name, number): region
        for name, plan in plans.items()
        for number, region in enumerate(plan.regions or ())
        if region.device and binding.devices[region.device] == bound
    }
    runners = bound.load(artifact, regions)
    return {key: run if bound.gpu else partial(_on_cpu, run) for key, run in runners.items()}


def _on_cpu(run: Runner, addresses: Sequence[Any]) -> None:
    run([memory.bytes_from(offset) for memory, offset in addresses])


class _Function:
    def __init__(
        self, plan: Plan, binding: Binding, regions: list[_Region], most_bytes: Mapping[Any, int]
    ) -> None:
        self.plan, self.binding, self.regions, self.most_bytes = plan, binding, regions, most_bytes
        self.decoded, self.initial = commands.decode(plan.commands), list[Any](plan.registers)
        self.idle_frames: list[_Frame] = []
        self._process = os.getpid()

    def __call__(self, arguments: Sequence[Array | DeviceArray]) -> list[DeviceArray]:
        if self._process != os.getpid():  # Threads do not survive a fork.
            self.idle_frames, self._process = [], os.getpid()
        try:
            frame = self.idle_frames.pop()
        except IndexError:
            frame = _Frame(self)
        try:
            results = frame.run(arguments)
        except BaseException as error:
            frame.stop()
            note_stage(error, self.plan, frame.position)
            raise
        frame.is_used = True
        if frame.has_grown:
            HOST_CACHE.account(frame)
        self.idle_frames.append(frame)
        return results


class _Frame(DeviceFrame[Buffer], Server):
    """Holds the registers and the memory of one call. Later calls reuse them.

    Its queues are its own, so that a call which waits holds up no other call.
    """

    def __init__(self, function: _Function) -> None:
        super().__init__()
        self.function, self._function, self.plan = weakref.ref(function), function, function.plan
        self._initial = list(function.initial)
        for request in self.plan.allocations:
            # An arena that needs no byte is never asked for, but still needs an address.
            self._initial[request.address] = Address(allocate(self._gpu(request.device), 1), 0)
        self.registers = self._initial.copy()
        self._arenas = [x for x in self.plan.allocations if isinstance(x, requests.Arena)]
        self._donor_devices = {n: self._gpu(x.device) for n, x in self.plan.donors.items()}
        queues = {name: ThreadPoolExecutor(1, f"refc-{name}") for name in function.binding.devices}
        self._queues = [queues[str(region.device)] for region in self.plan.regions or ()]
        # These belong to the call that is running, and are keyed by position.
        self._donors: dict[int, Array | DeviceArray] = {}
        self._outputs: dict[int, DeviceArray | tuple[Device | None, Memory]] = {}

    def held_bytes(self) -> int:
        return sum(self.registers[x.capacity] for x in self._arenas) + super().held_bytes()

    def needed_bytes(self) -> int:
        return sum(self.registers[x.size] for x in self._arenas) + super().needed_bytes()

    def release_memory(self) -> list[Buffer]:
        self.registers = self._initial.copy()
        return super().release_memory()

    def stop(self) -> None:
        """Drops the work that has not started, and waits for the rest."""
        for waits in (False, True):
            for queue in self._queues:
                queue.shutdown(waits, cancel_futures=True)

    def run(self, arguments: Sequence[Array | DeviceArray]) -> list[DeviceArray]:
        registers, decoded, at = self.registers, self._function.decoded, 0
        self.position = 0
        for place, array in zip(self.plan.inputs, arguments, strict=True):
            registers[place.address] = Address(self._placed(place, array), 0)
            for dimension, register in place.sizes:
                registers[register] = array.shape[dimension]
        self._donors = {n: arguments[n] for n in writable_donors(arguments, self._donor_devices)}
        while True:
            command, at = decoded[advance(decoded, registers, at)]
            if type(command) is commands.AskUnless:
                self.position = max(self.position, at)
                self.serve(command.request)
            elif type(command) is commands.JumpUnless:
                at = command.target
            else:  # The command returns, since only regions dispatch, and a load is a request.
                self._donors = {}
                return list(map(self._output, range(len(self.plan.outputs))))

    def _gpu(self, device: str | None) -> Device | None:
        """Returns None for the host, which holds staging memory too."""
        return self._function.binding.gpu_of(device) if device else None

    def _gpu_with_room(self, device: str | None, size: int) -> Device | None:
        if gpu := self._gpu(device):
            require_room(size, self._function.most_bytes[device])
        return gpu

    def _placed(self, place: Input, array: Array | DeviceArray) -> Memory:
        if place.device is None:  # Nothing reads the argument, so it need not move.
            return HostMemory(np.empty(0))
        gpu = self._gpu_with_room(place.device, array.nbytes)
        if isinstance(array, DeviceArray):
            if array.device is gpu:
                return array.memory
            array = array.to_host()
        if gpu is None:
            return HostMemory(array)
        with gpu.lock:
            return self._stage(place.address, gpu, array)

    def _output(self, position: int) -> DeviceArray:
        if isinstance(output := self._outputs.pop(position), DeviceArray):
            return output
        gpu, memory = output
        shape = self.plan.output_shape(position, self.registers)
        dtype = self.plan.signature.outputs[position].dtype
        if isinstance(memory, HostMemory):
            return DeviceArray.on_host(np.ndarray(shape, dtype, memory.array.data))
        return self._lend(DeviceArray(gpu, memory, shape, dtype))

    def allocate_result(self, request: requests.Result, position: int, size: int) -> Address:
        gpu = self._gpu_with_room(request.device, size)
        memory = self._result_memory(request.address, gpu, max(size, 1))
        self._outputs[position] = gpu, memory
        return Address(memory, 0)

    def writable_donor(self, position: int) -> Any:
        return self._donors.get(position)

    def donate(self, request: requests.Result, position: int, donor: Any) -> Address:
        self._gpu_with_room(request.device, self.registers[request.size])
        array = donor if isinstance(donor, DeviceArray) else DeviceArray.on_host(donor)
        self._outputs[position] = array
        return Address(array.memory, 0)

    def allocate_arena(self, request: requests.Arena, size: int) -> Address:
        self.has_grown = True
        return Address(allocate(self._gpu_with_room(request.device, size), size), 0)

    def load(self, request: requests.Load) -> int:
        with locked(self._gpu(request.device)):
            return read_integer(self.registers[request.address], request.width)

    def execute(self, request: requests.Execute) -> Future[None]:
        value_of, regions = self.registers.__getitem__, self._function.regions
        scalars = HostMemory(np.array(list(map(value_of, request.scalars)), np.int64))
        addresses = [Address(scalars, 0), *map(value_of, request.resources)]
        awaited = list(map(value_of, request.awaits))
        work = partial(_run_after, awaited, regions[request.region], addresses)
        return self._queues[request.region].submit(contextvars.copy_context().run, work)


def _run_after(awaited: list[Future[None]], region: _Region, addresses: list[Address]) -> None:
    for timepoint in awaited:
        timepoint.result()  # This raises the failure of an earlier region again.
    region(addresses)
