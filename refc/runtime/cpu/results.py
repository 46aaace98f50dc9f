"""The arrays that a call gives."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from refc.abi.signatures import TensorSpec
from refc.elements import Array
from refc.runtime.cpu.buffers import KEEPER, Buffer
from refc.runtime.donation import can_hold, unshared

_SMALL_BYTES = 4096  # the C library has so few at hand, on pages that are in use already
_KEPT_BUFFERS = 2  # a caller's loop holds one result while the next is computed


class Result:
    """One of a frame's. Its memory is reused once the caller drops it, as fresh pages are slow."""

    def __init__(self, spec: TensorSpec, sizes: Sequence[int], taken: list[int]) -> None:
        """It notes in `taken` each size that it asks the keeper for."""
        self.spec, self._sizes, self._taken = spec, sizes, taken
        self.kept: list[Buffer] = []

    def maker(self) -> Callable[[], Array]:
        """Makes a result of static shape before its call."""
        shape: Any = self.spec.shape
        dtype = self.spec.dtype
        if (size := math.prod(shape) * dtype.itemsize) <= _SMALL_BYTES:
            return partial(np.empty, shape, dtype)
        return lambda: self.buffer(size).lend(shape, dtype)

    def buffer(self, size: int) -> Buffer:
        for buffer in self.kept:
            if size <= buffer.size <= 2 * size and buffer.is_free:
                return buffer
        if size <= _SMALL_BYTES:
            buffer = Buffer(size)
        else:
            self._taken.append(size)
            buffer = KEEPER.take(size, Buffer)
        self.kept = [*self.kept[1 - _KEPT_BUFFERS :], buffer]
        return buffer

    def shape(self, registers: Any) -> Any:
        if not self._sizes:
            return self.spec.shape
        dynamic = iter(self._sizes)
        return tuple([registers[next(dynamic)] if n is None else n for n in self.spec.shape])


class LateResults:
    """Those that one call asks for as it runs: of dynamic shape, or in a donated argument."""

    def __init__(
        self, plan: Any, results: Sequence[Result], registers: Any, arguments: Sequence[Array]
    ) -> None:
        self._inputs, self._results = plan["inputs"], results
        self._registers, self._arguments = registers, arguments
        self._placed: dict[int, Buffer | Array] = {}

    @cached_property
    def _is_unshared(self) -> list[bool]:
        starts = [self._registers[place["address"]] for place in self._inputs]
        return unshared(starts, [array.nbytes for array in self._arguments])

    def serve(self, position: int, request: dict[str, Any]) -> None:
        registers, result, donor = self._registers, self._results[position], request.get("donor")
        size = registers[request["size"]]
        if (
            donor is not None
            and can_hold(self._arguments[donor], result.shape(registers), size)
            and self._is_unshared[donor]
        ):
            self._placed[position] = self._arguments[donor]
            registers[request["address"]] = registers[self._inputs[donor]["address"]]
        else:
            buffer = self._placed[position] = result.buffer(size)
            registers[request["address"]] = buffer.address

    def fill(self, arrays: list[Array]) -> None:
        """Once the call is finished, when all sizes are known."""
        for position, place in self._placed.items():
            result = self._results[position]
            if isinstance(place, Buffer):
                place = place.lend(result.shape(self._registers), result.spec.dtype)
            arrays[position] = place
