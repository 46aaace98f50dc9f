"""Encodes a program's functions, on one device or on several.

With several, a function's own commands launch nothing: they ask the host to submit regions. Each
region is a function of its own, which any target's driver can run.
"""

from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.abi import commands
from refc.codegen.commands import Encoder, Kernels
from refc.dialects import stream
from refc.dialects.core.op import Op, Value, captures, ops_of
from refc.dialects.iree import hal
from refc.dialects.upstream import arith, func
from refc.lowering.analysis.storage import is_resource


def encode(module: ModuleOp, kernels: Kernels, add_blob: Callable[[bytes], int]) -> dict[str, Any]:
    """What every target's part of the manifest has."""
    devices = hal.device_names(module)
    encoder = _HostEncoder if len(devices) > 1 else Encoder
    functions = func.entry_points(module)
    return {
        "devices": devices,
        "functions": {f.sym_name: encoder(kernels, add_blob).encode(f) for f in functions},
    }


def _device(op: Op) -> str:
    if (device := hal.device_of(op)) is None:
        raise op.error("needs an affinity, since the program has several devices")
    return device


def _device_holding(resource: Value) -> str:
    source = resource.owner
    assert isinstance(source, Op)
    return _device_holding(source.source) if isinstance(source, stream.Subview) else _device(source)


class _RegionEncoder(Encoder):
    """Its first input holds the scalars, as 64-bit words. The others are the resources."""

    def encode_region(
        self, op: stream.CmdExecute, scalars: list[Value], resources: list[Value]
    ) -> dict[str, Any]:
        words, *addresses = inputs = [self._fresh() for _ in range(1 + len(resources))]
        self._registers.update(zip(resources, addresses, strict=True))
        for position, value in enumerate(scalars):
            address = self._compute(commands.ADD, words, self._number(8 * position))
            self._registers[value] = self._compute(commands.LOAD, address, self._number(8))
        for value in captures(op):
            if isinstance(constant := value.owner, arith.Constant):
                self._step(constant)
        self._block(op.body)
        return self._finished([{"address": register, "sizes": []} for register in inputs], [])


class _HostEncoder(Encoder):
    """Whatever names bytes also says which device has them."""

    def encode(self, function: func.Func) -> dict[str, Any]:
        self._regions: list[dict[str, Any]] = []
        self._constant_devices: list[str] = []
        return super().encode(function) | {
            "regions": self._regions,
            "constant_devices": self._constant_devices,
        }

    def _encode(self, op: Op) -> int | None:
        match op:
            case stream.CmdExecute():
                return self._execute(op)
            case stream.Await():
                self._ask(kind="await", timepoint=self._registers[op.timepoint])
                return None
        register = super()._encode(op)
        match op:
            case stream.Import():
                home = self._inputs[op.tensor].setdefault("device", _device(op))
                op.require(home == _device(op), "an argument is on one device")
            case stream.Constant():
                self._constant_devices.append(_device(op))
            case stream.Alloc() | stream.Alloca():
                self._requests[-1]["device"] = _device(op)
        return register

    def _ask(self, **request: Any) -> None:
        self._ask_unless(self._number(0), **request)

    def _bits(self, op: stream.Load, address: int) -> int:
        device, width, value = _device_holding(op.source), op.element_type.bytes, self._fresh()
        self._ask(kind="load", device=device, address=address, width=width, value=value)
        return value

    def _execute(self, op: stream.CmdExecute) -> int:
        used = [value for value in captures(op) if not isinstance(value.owner, arith.Constant)]
        resources = list(filter(is_resource, used))
        scalars = [value for value in used if not is_resource(value)]
        for work in ops_of(op.body):
            allowed = {_device(op), *[hal.STAGING] * isinstance(work, stream.CmdTransfer)}
            used_devices = map(_device_holding, filter(is_resource, work.operands))
            work.require(allowed.issuperset(used_devices), "it uses its own device's bytes")
        region = _RegionEncoder(self._kernels, self._add_blob).encode_region(op, scalars, resources)
        # Memory is ready as soon as the host has it, so only other regions are waited for.
        awaits = [point for point in op.awaits if isinstance(point.owner, stream.CmdExecute)]
        self._ask(
            kind="execute",
            region=len(self._regions),
            scalars=self._all(scalars),
            resources=self._all(resources),
            awaits=self._all(awaits),
            timepoint=(timepoint := self._fresh()),
        )
        self._regions.append(region | {"device": _device(op)})
        return timepoint
