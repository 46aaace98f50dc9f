"""Builds the plans of a program's functions, on one device or on several.

With several devices, a function's own commands launch nothing: they ask the host to submit its
execute regions. Each region has a plan of its own, which any target's driver can run.
"""

from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.abi import requests
from refc.abi.commands import ADD, LOAD
from refc.abi.plan import Input, Plan
from refc.codegen.commands import Kernels, PlanBuilder
from refc.dialects import stream
from refc.dialects.core.op import Op, Value, captures, ops_of
from refc.dialects.iree import hal
from refc.dialects.upstream import arith, func
from refc.lowering.analysis.storage import is_resource


def encode(
    module: ModuleOp, kernels: Kernels, add_blob: Callable[[bytes], int], calls_lapack: bool = False
) -> dict[str, Any]:
    """Returns the keys that every compiled target has in the manifest."""
    devices = hal.device_names(module)
    builder = _HostBuilder if len(devices) > 1 else PlanBuilder
    functions = {
        function.sym_name: builder(kernels, add_blob, calls_lapack)
        .build(function)
        .to_json(add_blob)
        for function in func.entry_points(module)
    }
    return {"devices": devices, "functions": functions}


def _device(op: Op) -> str:
    if (device := hal.device_of(op)) is None:
        raise op.error("needs an affinity, since the program has several devices")
    return device


def _device_holding(resource: Value) -> str:
    source = resource.owner
    assert isinstance(source, Op)
    return _device_holding(source.source) if isinstance(source, stream.Subview) else _device(source)


class _RegionBuilder(PlanBuilder):
    def build_region(
        self, op: stream.CmdExecute, scalars: list[Value], resources: list[Value]
    ) -> Plan:
        """The first input holds the scalars, as 64-bit words. The others are the resources."""
        words, *addresses = inputs = [self.register() for _ in range(1 + len(resources))]
        self.plan.inputs, self.plan.device = list(map(Input, inputs)), _device(op)
        self._registers.update(zip(resources, addresses, strict=True))
        for position, value in enumerate(scalars):
            address = self.compute(ADD, words, self.constant(8 * position))
            self._registers[value] = self.compute(LOAD, address, self.constant(8))
        for value in captures(op):
            if isinstance(constant := value.owner, arith.Constant):
                self._step(constant)
        self._block(op.body)
        self._finish()
        return self.plan


class _HostBuilder(PlanBuilder):
    """Builds a function's own plan, in which all memory names the device that holds it."""

    def build(self, function: func.Func) -> Plan:
        self._regions = self.plan.regions = list[Plan]()
        return super().build(function)

    def _device_of(self, op: Op) -> str:
        return _device(op)

    def _lower(self, op: Op) -> int | None:
        match op:
            case stream.CmdExecute():
                return self._execute(op)
            case stream.Await():
                self.ask(requests.Await(self._registers[op.timepoint]))
            case stream.Import():
                inputs, position = self.plan.inputs, self._inputs[op.tensor]
                is_consistent = inputs[position].device in (None, _device(op))
                op.require(is_consistent, "an argument is on one device")
                inputs[position] = inputs[position]._replace(device=_device(op))
            case stream.Constant():
                self.plan.constant_devices.append(_device(op))
        return super()._lower(op)

    def _load_bits(self, op: stream.Load, address: int) -> int:
        value = self.register()
        self.ask(requests.Load(_device_holding(op.source), address, op.element_type.bytes, value))
        return value

    def _execute(self, op: stream.CmdExecute) -> int:
        used = [value for value in captures(op) if not isinstance(value.owner, arith.Constant)]
        resources = list(filter(is_resource, used))
        scalars = [value for value in used if not is_resource(value)]
        for work in ops_of(op.body):
            allowed = {_device(op), *[hal.STAGING] * isinstance(work, stream.CmdCopy)}
            used_devices = map(_device_holding, filter(is_resource, work.operands))
            work.require(allowed.issuperset(used_devices), "it uses its own device's bytes")
        # Memory is ready as soon as the host has it, so only other regions are waited for.
        awaits = [point for point in op.awaits if isinstance(point.owner, stream.CmdExecute)]
        request = requests.Execute(
            region=len(self._regions),
            scalars=self._all(scalars),
            resources=self._all(resources),
            awaits=self._all(awaits),
            timepoint=self.register(),
        )
        self.ask(request)
        builder = _RegionBuilder(self._kernels, self._add_blob, self._calls_lapack)
        self._regions.append(builder.build_region(op, scalars, resources))
        return request.timepoint
