"""A function's plan holds all that a driver needs to call it, except for its kernels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from refc.abi import requests
from refc.abi.commands import FIXED_REGISTERS
from refc.abi.requests import Arena, Request, Result
from refc.abi.signatures import Signature

_NO_SIGNATURE = Signature()


class Input(NamedTuple):
    """Names the registers that a driver fills in for one input before the call."""

    address: int
    sizes: Sequence[tuple[int, int]] = ()  # Each pair is a dynamic dimension and its register.
    device: str | None = None  # With several devices, an input that nothing reads has none.


class Output(NamedTuple):
    request: int  # This is the index of the request that allocates the output.
    sizes: Sequence[int]  # These registers hold its dynamic sizes.


@dataclass(eq=False)
class Plan:
    """`spec/artifact.md` explains each field. Blobs are named by their numbers."""

    commands: list[int] = field(default_factory=list)
    registers: list[int] = field(default_factory=lambda: [0] * FIXED_REGISTERS)
    requests: list[Request] = field(default_factory=list)
    inputs: list[Input] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    symbols: dict[str, int] = field(default_factory=dict)  # Each kernel's address has a register.
    constants: list[tuple[int, int]] = field(default_factory=list)  # So has each constant's blob.
    most_arguments: int = 0
    is_parallel: bool = False
    work: bytes = b""  # Only the profiler reads this JSON.
    written_inputs: Sequence[int] = ()  # These are the globals that the function writes in place.
    first_write: int | None = None  # No command before this position writes them. None is unknown.

    # Only a program with several devices has these. A region has a device, and no regions.
    regions: "list[Plan] | None" = None
    constant_devices: list[str] = field(default_factory=list)
    device: str | None = None

    signature: Signature = _NO_SIGNATURE  # It is stored apart, since all targets share it.

    @cached_property
    def output_positions(self) -> dict[int, int]:
        """Maps the index of each `Result` request to the position of its output."""
        return {output.request: position for position, output in enumerate(self.outputs)}

    @cached_property
    def allocations(self) -> list[Result | Arena]:
        return [request for request in self.requests if isinstance(request, Result | Arena)]

    @cached_property
    def donors(self) -> dict[int, Result]:
        """Maps the position of each donated input to the request that may take its bytes."""
        results = (request for request in self.allocations if isinstance(request, Result))
        return {request.donor: request for request in results if request.donor is not None}

    def allocation_of(self, output: Output) -> Result:
        return cast(Result, self.requests[output.request])

    def with_regions(self) -> list["Plan"]:
        return [self, *(self.regions or ())]

    def output_shape(self, position: int, registers: Any) -> Any:
        shape, sizes = self.signature.outputs[position].shape, self.outputs[position].sizes
        if not sizes:
            return shape
        dynamic = iter(sizes)
        return tuple([registers[next(dynamic)] if size is None else size for size in shape])

    def to_json(self, add_blob: Callable[[bytes], int]) -> dict[str, Any]:
        described = {
            "inputs": _to_json(self.inputs),
            "outputs": _to_json(self.outputs),
            "symbols": self.symbols,
            "constants": self.constants,
            "requests": [{"kind": requests.kind_of(x), **_to_json(x)} for x in self.requests],
            "most_arguments": self.most_arguments,
            "is_parallel": self.is_parallel,
            "commands": add_blob(np.array(self.commands, "<i8").tobytes()),
            "registers": add_blob(np.array(self.registers, "<i8").tobytes()),
            "work": add_blob(self.work),
        }
        if self.device is not None:
            return described | {"device": self.device}
        described |= {"written_inputs": self.written_inputs, "first_write": self.first_write}
        if self.regions is not None:
            regions = [region.to_json(add_blob) for region in self.regions]
            described |= {"regions": regions, "constant_devices": self.constant_devices}
        return described

    @staticmethod
    def from_json(
        described: Mapping[str, Any],
        blob: Callable[[int], bytes],
        signature: Signature = _NO_SIGNATURE,
    ) -> "Plan":
        plan = Plan(**described, signature=signature)
        plan.commands = np.frombuffer(blob(described["commands"]), "<i8").tolist()
        plan.registers = np.frombuffer(blob(described["registers"]), "<i8").tolist()
        plan.work = blob(described["work"])
        plan.requests = list(map(requests.from_json, described["requests"]))
        plan.inputs = [Input(**fields) for fields in described["inputs"]]
        plan.outputs = [Output(**fields) for fields in described["outputs"]]
        if "regions" in described:
            plan.regions = [Plan.from_json(region, blob) for region in described["regions"]]
        if "written_inputs" not in described:  # refc 0.1.0 does not say, so it may be any global.
            plan.written_inputs = range(len(signature.arguments), len(signature.inputs))
        return plan


def _to_json(value: Any) -> Any:
    """Turns named tuples into objects, which leave out the optional fields that are not set."""
    if isinstance(value, list):
        return list(map(_to_json, value))
    if not hasattr(value, "_fields"):
        return value
    fields, optional = value._asdict().items(), value._field_defaults
    return {name: _to_json(x) for name, x in fields if x is not None or name not in optional}
