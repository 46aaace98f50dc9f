"""Groups work into execute regions, and makes the host await a region before it reads a result.

A region is submitted to one device as a whole, so fewer regions mean fewer waits. One ends only
where the host needs a result: at a load, at control flow, at a check after a host call, or at the
end of its block. With several devices, `utils/partition.py` divides the work among them.

    %a = async.dispatch ...             %r, %done = async.execute {
    %b = async.dispatch ins(%a)   ->      %a = async.dispatch ...
    export %b                             %b = async.dispatch ins(%a) ...
                                          yield %b }
                                        %ready = timepoint.await %done, %r
                                        export %ready
"""

from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Use

from refc.dialects import flow, stream
from refc.dialects.core.op import Op, ops_of, walk
from refc.dialects.iree import hal
from refc.dialects.upstream.func import Func, functions
from refc.lowering.analysis.global_writes import FALLIBLE
from refc.lowering.analysis.storage import device_holding, is_resource, origin
from refc.lowering.rewriting import Inserter, move_to_end
from refc.lowering.stream.utils.partition import Dependencies, partition
from refc.lowering.traversal import CONTROL_FLOW, host_blocks, host_ops, is_used_outside

Device = str | None  # None is the one device of a program that has no others.


def schedule_execution(module: ModuleOp) -> None:
    """Gathers work into regions, each as long as the host can go without its results."""
    names = hal.device_names(module)
    for function in functions(module):
        devices = _assign_devices(function, names[0]) if len(names) > 1 else {}
        for block in host_blocks(function.body):
            _Scheduler(block, devices).run()


def _assign_devices(function: Func, default: str) -> dict[Op, Device]:
    """Returns the device whose bytes each op uses, and pins unplaced storage to that device."""
    devices: dict[Op, Device] = {}
    for op in host_ops(function.body):
        if isinstance(op, stream.Work | stream.Load | stream.Export):
            resources = list(filter(is_resource, op.operands))
            devices[op] = next(filter(None, map(device_holding, resources)), default)
            for value in resources:
                if isinstance(source := origin(value).owner, Op) and hal.device_of(source) is None:
                    hal.pin(source, devices[op])
    return devices


class _Scheduler:
    """The host submits work as late as it can, and waits only for the devices that it needs."""

    def __init__(self, block: Block, devices: dict[Op, Device]) -> None:
        self._block, self._devices = block, devices
        self._dependencies = Dependencies()
        self._gathered: dict[Op, None] = {}
        self._running: dict[Device, list[Op]] = {}  # These regions are not awaited yet.
        self._regions: dict[Op, Op] = {}  # This maps each piece of work to its region.
        self._calling: set[Device] = set()  # These have host calls that are not awaited yet.

    def run(self) -> None:
        for op in ops_of(self._block):
            if isinstance(op, stream.Work):
                self._gather(op)
            elif (needed := self._needed_by(op)) is not None:
                self._submit(Inserter(op))
                for device in list(self._running):
                    if op.is_terminator or device in needed:
                        self._await(device, Inserter(op))

    def _gather(self, op: stream.Work) -> None:
        self._gathered[op] = None
        if self._devices:
            self._dependencies.add(op)
        if isinstance(op, stream.AsyncCall):
            self._calling.add(self._devices.get(op))

    def _needed_by(self, op: Op) -> set[Device] | None:
        """Returns the devices to await before `op`, or None if the region can go on past it."""
        # A load waits for all earlier work there, so that live ranges can follow the ops' order.
        if isinstance(op, (*CONTROL_FLOW, stream.Load)) or op.is_terminator:
            nested = walk(op) if self._devices else []
            has_effects = any(isinstance(x, FALLIBLE) for x in nested)
            carried = map(device_holding, filter(is_resource, op.operands if nested else ()))
            needed = {None, *map(self._devices.get, nested), *carried, *map(hal.device_of, nested)}
            return needed | self._calling if has_effects else needed
        if isinstance(op, flow.Assert) and self._calling:
            return set(self._calling)  # Checks and host calls keep their order.
        owners = (value.owner for value in op.operands)
        if any(x in self._gathered or isinstance(x, stream.AsyncExecute) for x in owners):
            return {self._devices.get(op)}
        return None

    def _submit(self, inserter: Inserter) -> None:
        work, self._gathered = list(self._gathered), {}
        earlier = self._dependencies.earlier
        regions = partition(work, self._devices, earlier) if self._devices else [work]
        for members in filter(None, regions):
            device = self._devices.get(members[0])
            running = self._running.setdefault(device, [])
            others = (x for op in members for x in earlier.get(op, ()))
            foreign = (self._regions[x] for x in others if self._devices[x] != device)
            execute = self._region(members, [*running[-1:], *foreign], device, inserter)
            running.append(execute)
            self._regions.update(dict.fromkeys(members, execute))

    def _region(self, work: list[Op], after: Iterable[Op], device: Device, at: Inserter) -> Op:
        members, body = set(work), Block()
        results = [r for op in work for r in op.results if is_used_outside(r, members, self._block)]
        execute = stream.AsyncExecute.build(
            *(result.type for result in results),
            stream.TIMEPOINT,
            awaits=[region.results[-1] for region in dict.fromkeys(after)],
            body=body,
        )
        at.insert(hal.pin(execute, device))
        move_to_end(work, body)
        for old, new in zip(results, execute.results, strict=False):
            old.replace_uses_with_if(new, lambda use: use.operation.parent is not body)
        body.add_op(end := stream.Yield.build(values=results))
        end.location = execute.location = work[0].location
        return execute

    def _await(self, device: Device, inserter: Inserter) -> None:
        regions = self._running.pop(device)
        self._calling.discard(device)
        for execute in regions:
            *results, timepoint = execute.results
            wanted = {r: uses for r in results if (uses := list(filter(self._is_ahead, r.uses)))}
            if wanted or execute is regions[-1]:
                types = (result.type for result in wanted)
                ready = stream.Await.build(*types, timepoint=timepoint, resources=wanted)
                for uses, new in zip(wanted.values(), inserter.insert(ready).results, strict=True):
                    for use in uses:
                        use.operation.operands[use.index] = new

    def _is_ahead(self, use: Use) -> bool:
        """Returns whether the user is yet to be submitted."""
        user = self._block.find_ancestor_op_in_block(use.operation)
        return not isinstance(user, stream.AsyncExecute)
