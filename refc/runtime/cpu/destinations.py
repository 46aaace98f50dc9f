"""Runs a function in destination-passing style: the caller owns the memory of the results too.

This serves another runtime, such as XLA's, that has allocated every buffer before it calls. Nothing
is checked.
"""

import ctypes
import math
from collections.abc import Mapping, Sequence

from refc.abi import commands
from refc.abi.plan import Plan
from refc.elements import Array
from refc.runtime.artifact import Artifact
from refc.runtime.cpu.buffers import HOST_CACHE
from refc.runtime.cpu.driver import NativeFunction, load_code
from refc.runtime.cpu.frames import Frame
from refc.runtime.cpu.prologue import DATA, ITEMS, TablePrologue
from refc.runtime.cpu.staging import stage_results


class Tables(ctypes.Structure):
    """Names a call's buffers by two C arrays of pointers to the structures that describe them."""

    _fields_ = (
        ("inputs", ctypes.c_int64),
        ("outputs", ctypes.c_int64),
        ("data_offset", ctypes.c_int64),  # A structure holds the address of its bytes here.
    )


class DestinationPassing(NativeFunction):
    """A result in `aliases` may be given the buffer of its argument. No other buffers overlap."""

    prologue_type = TablePrologue

    @property
    def aliases(self) -> dict[int, int]:
        """Maps the position of each donated argument to that of the result which may take it."""
        donors = (self._plan.allocation_of(output).donor for output in self._plan.outputs)
        return {donor: position for position, donor in enumerate(donors) if donor is not None}

    @property
    def is_serial(self) -> bool:
        return not self._plan.is_parallel

    @property
    def native_entry(self) -> Sequence[int]:
        """Returns what native code needs to start a serial call, as `run_at` does.

        That is the addresses of the command loop, the commands and the pool, then the first
        position, and the register that takes the address of the tables.
        """
        pool, words = self._pool, self._commands.ctypes.data
        return pool.replay_address, words, pool.alone_address, self._start, self._arrays

    def run_on(self, arrays: tuple[Array, ...]) -> None:
        """Runs on contiguous arrays, which are the arguments and then the results."""
        first = id(arrays) + ITEMS
        tables = Tables(first, first + 8 * len(self._plan.inputs), DATA)
        self.idle_frames.append(self.run_at(tables))

    def run_at(self, tables: Tables) -> Frame:
        """Runs a call, and returns its frame, which the caller keeps or adds to `idle_frames`."""
        try:
            frame = self.idle_frames.pop()
        except IndexError:
            frame = self._new_frame()
        frame.registers[commands.POSITION] = self._start
        frame.registers[self._arrays] = ctypes.addressof(tables)
        self.resume(frame, commands.PAUSED)
        return frame

    def resume(self, frame: Frame, status: int) -> None:
        """Finishes a call whose commands have stopped with `status`."""
        self._resume(frame, status)
        if frame.has_grown:
            HOST_CACHE.account(frame)
        frame.is_used = True


def load(artifact: Artifact, name: str, donations: Mapping[int, int]) -> DestinationPassing | None:
    """Returns a function of a `cpu` artifact, or None if only a `Module` can run it.

    `donations` maps the position of an argument to that of a result which must take its buffer.
    """
    plan = artifact.plans(artifact.targets["cpu"])[name]
    signature = plan.signature
    needs_module = signature.taken_globals or signature.given_globals or signature.ranks
    if needs_module or plan.regions is not None or not _has_exact_results(plan):
        return None
    stage_results(plan, donations)
    return DestinationPassing(artifact, plan, *load_code(artifact))


def _has_exact_results(plan: Plan) -> bool:
    """Returns whether the commands use just as many bytes for each result as its type has."""
    return all(
        plan.registers[plan.allocation_of(output).size]
        == math.prod(n or 0 for n in shape) * dtype.itemsize
        for output, (shape, dtype) in zip(plan.outputs, plan.signature.outputs, strict=True)
    )
