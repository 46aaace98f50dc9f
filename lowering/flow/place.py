"""This pass gives every op a device, and puts a transfer wherever a tensor changes device.

A program names only some devices, and its own transfers may be missing or needless. So the pass
infers the rest, drops every transfer, and lets each use ask for its tensor on its own device:

    %a = add %x, %x                       %a = add %x, %x {affinity = @a}
    %b = tanh %a {affinity = @b}    ->    %t = flow.tensor.transfer %a to @b
                                          %b = tanh %t {affinity = @b}
"""

from collections.abc import Iterator
from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.rewriter import InsertPoint, Rewriter

from refc.dialects import flow
from refc.dialects.core.op import Op, Value, ops_of, walk
from refc.dialects.core.types import element_of
from refc.dialects.iree import hal
from refc.dialects.iree.globals import Global, given, taken
from refc.dialects.upstream import scf, tensor
from refc.dialects.upstream.func import Func, Return, functions
from refc.dialects.upstream.tensor import dynamic_sizes
from refc.lowering.cleanup import remove_dead_code
from refc.lowering.flow.infer_devices import Inference, tensors_used
from refc.lowering.input.spread_affinities import spread_within
from refc.lowering.rewriting import replace
from refc.lowering.traversal import host_ops


def place(module: ModuleOp) -> None:
    """Gives every op a device, and leaves a transfer exactly where a tensor changes device."""
    names = hal.device_names(module)
    if len(names) == 1:
        for op in walk(module):
            hal.pin(op, None)
            if isinstance(op, flow.Transfer):
                replace(op, [op.source])
    if len(names) > 1:
        for function in functions(module):
            spread_within(function)
        _place_globals(module, names[0])
        for function in functions(module):
            _Placer(function, names[0]).run()


def _place_globals(module: ModuleOp, default: str) -> None:
    """Places a global that has no affinity where the first function to read it wants it."""
    for function in functions(module):
        unplaced = {x: v for x, v in taken(function).items() if hal.device_of(v) is None and x.uses}
        homes = Inference(function, default).homes if unplaced else {}
        for argument, variable in unplaced.items():
            hal.pin(variable, homes[argument].device)
    for op in ops_of(module.body.block):
        if isinstance(op, Global):
            hal.pin(op, hal.device_of(op) or default)


class _Placer:
    """Rewrites one function. Transfers that no use asks for are left as dead code."""

    def __init__(self, function: Func, default: str) -> None:
        self._function, self._default = function, default
        inferred = Inference(function, default)
        self._homes, self._broadcasts = inferred.homes, inferred.broadcasts
        self._copies: dict[tuple[Value, str], Value] = {}

    def run(self) -> None:
        for op in host_ops(self._function.body):
            if isinstance(op, flow.Reshape):
                hal.pin(op, None)  # A view is where its source is.
            elif op not in self._homes:
                for position, device in list(self._wanted_by_host(op)):
                    op.operands[position] = self._on(op.operands[position], device)
            elif not self._homes[op].steps_to_remake:
                self._put(op, self._device(op))
        remove_dead_code(self._function.body)

    def _device(self, member: Value | Op) -> str:
        return self._homes[member].device or self._default

    def _wanted_by_host(self, op: Op) -> Iterator[tuple[int, str]]:
        """Yields the position of each operand that the host needs on a device, and that device."""
        owner = op.parent_op()
        if isinstance(op, tensor.Extract):
            yield 0, self._device(_before_transfers(op.tensor))
        elif isinstance(op, scf.While | scf.Yield) and owner:
            results = (op if isinstance(op, scf.While) else owner).results
            yield from ((x.index, self._device(x)) for x in results if x in self._homes)
        elif isinstance(op, Return):
            stored = [hal.device_of(v) or self._default for v in given(self._function)]
            own = op.values[: len(op.values) - len(stored)]
            yield from enumerate([*map(self._device, own), *stored])

    def _put(self, op: Op, device: str) -> None:
        hal.pin(op, device)
        near = {value: self._on(value, device) for value in tensors_used(op)}
        for inner in walk(op):
            inner.operands = [near.get(value, value) for value in inner.operands]

    def _on(self, value: Value, device: str) -> Value:
        value = _before_transfers(value)
        if (value, device) not in self._copies:
            self._copies[value, device] = self._brought(value, device)
        return self._copies[value, device]

    def _brought(self, value: Value, device: str) -> Value:
        home, op = self._homes[value], value.owner
        if _is_view(value):
            return self._viewed(value, device)
        if (home.steps_to_remake or value in self._broadcasts) and isinstance(op, Op):
            again = self._after(value, op.clone())
            self._put(again, device)
            return again.results[op.results.index(value)]
        if device != self._device(value):
            source = self._on(value, self._device(value))
            transfer = flow.Transfer.build(value.type, source=source, target=device)
            return self._after(source, transfer).result
        if home.is_argument:
            barrier = flow.Barrier.build(value.type, source=value, target=device)
            return self._after(value, barrier).result
        return value

    def _viewed(self, value: Value, device: str) -> Value:
        """Makes the view anew of its source on `device`, so that two views need one transfer."""
        source = value
        while _is_view(source) or isinstance(source.owner, flow.Transfer):
            source = cast(Op, source.owner).operands[0]
        kind = flow.Reshape if element_of(source) is element_of(value) else flow.Bitcast
        view = kind.build(value.type, source=self._on(source, device), sizes=dynamic_sizes(value))
        return self._after(value, view).result

    def _after(self, value: Value, op: Op) -> Op:
        """Inserts `op` right after `value`, so that a transfer starts as early as it can."""
        owner = value.owner
        if isinstance(owner, Block):
            op.location = (owner.parent_op() or self._function).location
            Rewriter.insert_op(op, InsertPoint.at_start(owner))
        else:
            op.location = owner.location
            Rewriter.insert_op(op, InsertPoint.after(owner))
        return op


def _is_view(value: Value) -> bool:
    return type(value.owner) in (flow.Reshape, flow.Bitcast)


def _before_transfers(value: Value) -> Value:
    while isinstance(value.owner, flow.Transfer):
        value = value.owner.source
    return value
