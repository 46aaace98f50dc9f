"""The registers and the memory of one call. Later calls reuse them, one at a time."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from refc.abi import commands as abi
from refc.abi.signatures import TensorSpec
from refc.elements import Array
from refc.runtime.cpu.buffers import KEEPER, Buffer
from refc.runtime.cpu.pool import Pool
from refc.runtime.cpu.results import Result
from refc.runtime.memory_cache import Holder

# A frame has few workspaces, so they may be roomy.
_new_workspace = partial(Buffer, huge_from=256 << 10)


class Commands:
    """What all calls of a function share."""

    plan: dict[str, Any]
    pool: Pool
    commands: Array
    initial: Array  # the registers
    outputs: Sequence[TensorSpec]
    asked_for: dict[int, int]  # the position of each result that a request makes
    idle_frames: list[Any]


class Frame(Holder[Buffer]):
    def __init__(self, function: Commands) -> None:
        plan, registers = function.plan, function.initial.copy()
        self.function, self._requests = weakref.ref(function), plan["requests"]
        self.registers = registers.data  # a memoryview, which is quicker to index
        self._arguments = Buffer(8 * plan["most_arguments"])
        self.registers[abi.ARGUMENTS] = self._arguments.address
        self._workspaces: dict[int, Buffer] = {}  # by the register of each one's capacity
        self.taken: list[int] = []  # the sizes that this call had to ask the keeper for
        self.results = [
            Result(spec, place["sizes"], self.taken)
            for spec, place in zip(function.outputs, plan["outputs"], strict=True)
        ]
        self.makers: list[Callable[[], Any]] = [
            _nothing_yet if position in function.asked_for.values() else result.maker()
            for position, result in enumerate(self.results)
        ]
        self.replay_alone, self.replay_shared = function.pool.replays(function.commands, registers)

    def reserve(self, request: dict[str, Any], copies: int) -> None:
        """Serves a request for an arena or for scratch memory."""
        size, capacity = self.registers[request["size"]], request["capacity"]
        if capacity in self._workspaces:  # first, so that the old and the new never add up
            KEEPER.give_back(self._workspaces.pop(capacity))
        self.taken.append(size)
        buffer = self._workspaces[capacity] = KEEPER.take(size * copies, _new_workspace)
        self.registers[request["address"]], self.registers[capacity] = buffer.address, size

    def _buffers(self) -> list[Buffer]:
        return [*self._workspaces.values(), *(x for result in self.results for x in result.kept)]

    def held_bytes(self) -> int:
        return sum(buffer.footprint for buffer in self._buffers())

    def needed_bytes(self) -> int:
        return sum(
            self.registers[request["size"]] for request in self._requests if "size" in request
        )

    def give_up(self) -> list[Buffer]:
        free = [buffer for buffer in self._buffers() if buffer.is_free]
        for capacity in self._workspaces:
            self.registers[capacity] = 0
        self._workspaces.clear()
        for result in self.results:
            result.kept = []
        return free


def _nothing_yet() -> None:
    return None
