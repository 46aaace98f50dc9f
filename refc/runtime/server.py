"""Serves the requests that a function's commands make of the host.

This module says what each request means. A driver subclasses `Server`, and adds only how its
device's memory is allocated, read and written.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from refc.abi import requests
from refc.abi.plan import Plan
from refc.abi.signatures import TensorSpec
from refc.elements import DTYPES, Array
from refc.errors import failed_assertion
from refc.host import calls
from refc.runtime.gpu.device import Address


class Server(ABC):
    """Serves one call at a time. An address is a number on the CPU, and an `Address` elsewhere."""

    plan: Plan
    registers: Any

    def serve(self, number: int) -> None:
        registers = self.registers
        match request := self.plan.requests[number]:
            case requests.Result():
                position, size = self.plan.output_positions[number], registers[request.size]
                donor = None if request.donor is None else self.writable_donor(request.donor)
                if donor is not None and self._can_hold(donor, position, size):
                    registers[request.address] = self.donate(request, position, donor)
                else:
                    registers[request.address] = self.allocate_result(request, position, size)
            case requests.Arena():
                registers[request.address] = self.allocate_arena(request, registers[request.size])
                registers[request.capacity] = registers[request.size]
            case requests.Fail():
                values = [registers[register] for register in request.values]
                raise failed_assertion(request.message, values, request.location)
            case requests.Call():
                ins = [self.read(registers[x.address], self._spec(x)) for x in request.ins]
                results = self.call(request, ins, list(map(self._spec, request.outs)))
                for tensor, result in zip(request.outs, results, strict=True):
                    self.write(registers[tensor.address], result)
            case requests.Lapack():
                self.bind(request, *(list(map(self._spec, x)) for x in (request.ins, request.outs)))
            case requests.Execute():
                registers[request.timepoint] = self.execute(request)
            case requests.Await():
                registers[request.timepoint].result()
            case requests.Load():
                registers[request.value] = self.load(request)
            case requests.Hook():
                request.notify(registers)

    def _can_hold(self, donor: Any, position: int, size: int) -> bool:
        """Returns whether a NumPy array or a `DeviceArray` can become the output at `position`."""
        is_writable = not isinstance(donor, np.ndarray) or donor.flags.writeable
        has_shape = donor.shape == self.plan.output_shape(position, self.registers)
        return is_writable and has_shape and size <= donor.nbytes

    def _spec(self, tensor: requests.Tensor) -> TensorSpec:
        shape = tuple(map(self.registers.__getitem__, tensor.sizes))
        return TensorSpec(shape, DTYPES[tensor.element])

    @abstractmethod
    def allocate_result(self, request: requests.Result, position: int, size: int) -> Any:
        """Returns the address of new memory for the output at `position`."""

    @abstractmethod
    def writable_donor(self, position: int) -> Any:
        """Returns the argument at `position` if this call may write it, and else None."""

    @abstractmethod
    def donate(self, request: requests.Result, position: int, donor: Any) -> Any:
        """Makes the donor the output at `position`, and returns its address."""

    @abstractmethod
    def allocate_arena(self, request: requests.Arena, size: int) -> Any:
        """Returns the address of memory that replaces the request's, and lasts between calls."""

    def read(self, address: Any, spec: Any) -> Array:
        array: Array = address.read(*spec)
        return array

    def write(self, address: Any, array: Array) -> None:
        address.write(array)

    def call(
        self, request: requests.Call, ins: Sequence[Array], outs: Sequence[TensorSpec]
    ) -> list[Array]:
        return calls.call(request.target, ins, request.config, outs, request.location)

    def bind(
        self, request: requests.Lapack, ins: Sequence[TensorSpec], outs: Sequence[TensorSpec]
    ) -> None:
        """Sets the request's registers. Only a program for the CPU makes this request."""
        raise NotImplementedError

    def execute(self, request: requests.Execute) -> Any:
        """Returns a future. Only a program with several devices makes this request."""
        raise NotImplementedError

    def load(self, request: requests.Load) -> int:
        """Returns the integer. Only a program with several devices makes this request."""
        raise NotImplementedError


def read_integer(address: Address, width: int) -> int:
    """Reads `width` bytes as a register holds them: zero-extended to a signed 64-bit word."""
    return int(address.read((), np.dtype("<i8" if width == 8 else f"<u{width}")))
