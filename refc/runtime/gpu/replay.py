"""Replays a function's commands for a GPU. Work gathers until the host needs a result.

Each such batch is recorded once, and submitted again whenever a call comes to the same work.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from refc.codegen import abi
from refc.elements import DTYPES
from refc.host import calls, streams
from refc.runtime.arrays import DeviceArray, HostMemory
from refc.runtime.artifact import Artifact
from refc.runtime.frames import Argument, Commands, Frame, require_room
from refc.runtime.gpu.device import Address, Copy, Device, Launch, Memory

_MOST_GATHERED = 4096  # launches, before they are submitted anyway
_MOST_RECORDINGS = 64  # of one call


class Replay(Commands):
    def __init__(
        self,
        artifact: Artifact,
        signature: dict[str, Any],
        plan: dict[str, Any],
        device: Device,
        kernels: Mapping[str, Any],
        constants: Mapping[int, Memory],
    ) -> None:
        super().__init__(artifact, signature, plan)
        self.device = device
        for symbol, register in plan["symbols"].items():
            self.initial[register] = None if symbol == abi.COPY_SYMBOL else kernels[symbol]
        for register, blob in plan["constants"]:
            self.initial[register] = Address(constants[blob], 0)
        self._idle_frames: list[_Frame] = []

    def __call__(self, arguments: Sequence[Argument]) -> list[DeviceArray]:
        is_region = "device" in self.plan  # and so only a part of a call
        with self.device.lock, nullcontext() if is_region else streams.for_one_call():
            frame = self._idle_frames.pop() if self._idle_frames else _Frame(self)
            results = frame.run(arguments)
            self._idle_frames.append(frame)
        return results


class _Frame(Frame):
    def __init__(self, replay: Replay) -> None:
        self._device = replay.device
        super().__init__(replay)
        self._registers[abi.SCRATCH] = Address(self._device.allocate(1), 0)
        self._gathered: list[Launch | Copy] = []
        # Those of this call and the two before, as a caller's loop holds one result at a time.
        self._recordings: list[dict[tuple[Launch | Copy, ...], Callable[[], None]]] = [{}, {}, {}]

    def run(self, arguments: Sequence[Argument]) -> list[DeviceArray]:
        self._recordings = [{}, *self._recordings[:-1]]
        return super().run(arguments)

    def _device_for(self, place: dict[str, Any]) -> Device:
        return self._device

    def _require_room(self, place: dict[str, Any], size: int) -> None:
        require_room(size, self._plan["most_bytes"])

    def _launch(self, kernel: Any, tasks: int, *arguments: Any) -> None:
        if kernel is None:
            self._copy(*arguments)
        else:
            scratch, (rounds, *rest) = self._registers[abi.SCRATCH], arguments
            self._gathered += (Launch(kernel, tasks, (scratch, n, *rest)) for n in range(rounds))
        if len(self._gathered) > _MOST_GATHERED:
            self._submit()

    def _copy(self, size: int, source: Address, target: Address) -> None:
        if size <= 0 or source == target:
            return
        if isinstance(source.memory, HostMemory):
            self._submit()
            target.write(source.memory.bytes_from(source.offset)[:size])
        elif isinstance(target.memory, HostMemory):
            self._submit()
            source.memory.read(source.offset, target.memory.bytes_from(target.offset)[:size])
        else:
            self._gathered.append(Copy(source, target, size))

    def _submit(self, on_start: Callable[[], None] | None = None) -> None:
        work, self._gathered = tuple(self._gathered), []
        if not work:
            return
        known = (recordings[work] for recordings in self._recordings if work in recordings)
        submit = next(known, None) or self._device.record(work)
        if len(self._recordings[0]) < _MOST_RECORDINGS:
            self._recordings[0][work] = submit
        if on_start:
            on_start()
        submit()

    def _serve(self, number: int, request: dict[str, Any]) -> None:
        if request["kind"] == "call":
            self._call(request)
        elif request["kind"] == "watch":
            self._submit(on_start=request["restart"])  # recording is no part of a kernel's time
            self._registers[abi.SCRATCH].read((), DTYPES["ui8"])  # which waits for the device
            request["notify"](self._registers)
        else:
            super()._serve(number, request)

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
