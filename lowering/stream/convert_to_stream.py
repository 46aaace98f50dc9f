"""Converts flow IR, which is on tensors, to stream IR, which is on resources.

A resource is untyped bytes with a size, so reshapes disappear, and each dispatch is given the
storage for its results. From here on, passes can reason about memory without knowing any shape.

                                         %in = stream.tensor.import %x
                                         %out = stream.async.alloca
    %y = flow.dispatch @f(%x)      ->    %y = stream.async.dispatch @f(%in, %out) -> %out
    %z = flow.tensor.reshape %y          %z = stream.tensor.export %y
    return %z                            return %z
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.ir import Block

from refc.dialects import flow, stream
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Op, Value, ops_of, yielded
from refc.dialects.core.types import TensorType, element_of
from refc.dialects.iree import hal, parameters
from refc.dialects.scalar import expression
from refc.dialects.scalar.indices import ravel
from refc.dialects.stream import UNPLACED
from refc.dialects.upstream import arith, func, scf, tensor
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.expressions import Emitter
from refc.dialects.upstream.func import functions
from refc.dialects.upstream.tensor import dynamic_sizes, sizes_of
from refc.lowering.cleanup import remove_dead_code
from refc.lowering.flow.infer_devices import require_tensor_results
from refc.lowering.flow.place import place
from refc.lowering.stream.utils.building import allocation, copy
from refc.lowering.traversal import host_ops


def convert_to_stream(module: ModuleOp) -> None:
    """Replaces tensors by sized bytes. Each dispatch gets its outs, and reshapes disappear."""
    place(module)  # The ops that passes have made since it last ran need a device too.
    for function in functions(module):
        old, new = function.body, Block(arg_types=function.inputs)
        converter = _Converter(new, function)
        converter.mapped.update(zip(old.args, new.args, strict=True))
        returning = converter.convert_block(old)
        converter.insert(func.Return.build(values=list(map(converter.export, returning.operands))))
        function.regions[0].add_block(new)
        function.regions[0].erase_block(old, safe_erase=False)
        remove_dead_code(new)


def _devices_of_arguments(body: Block) -> dict[Value, str]:
    """Returns the device of each argument. A program of one device has none."""
    barriers = (op for op in host_ops(body) if isinstance(op, flow.Barrier))
    return {
        tie.source if isinstance(tie := op.source.owner, flow.TieShape) else op.source: op.target
        for op in barriers
    }


class _Converter(Emitter):
    """Builds a new body beside the old one, which still knows the tensors' sizes."""

    def __init__(self, block: Block, source: Op) -> None:
        super().__init__(self._append)
        self.block, self.source = block, source
        self.mapped: dict[Value, Value] = {}  # Tensors map to resources, and scalars to copies.
        self._devices = _devices_of_arguments(source.blocks[0])

    def _append(self, op: Op) -> None:
        op.location = self.source.location
        self.block.add_op(op)

    def convert_block(self, block: Block) -> Op:
        """Converts all but the terminator, and returns that."""
        *ops, terminator = ops_of(block)
        for op in ops:
            self.source = op
            self.mapped.update(zip(op.results, self._convert(op), strict=True))
        self.source = terminator
        return terminator

    def _convert(self, op: Op) -> Sequence[Value]:
        match op:
            case flow.Reshape():
                return [self._resource(op.source, op.result)]
            case flow.Barrier():
                return [self._resource(op.source)]
            case flow.Transfer():
                return [self._transfer(op)]
            case tensor.Empty():
                return [self._allocate(op.result)]
            case arith.Constant(value=DenseAttr() as value) | parameters.Constant(value=value):
                constant = stream.Constant.build(UNPLACED, size=self._bytes(op.result), value=value)
                return self.insert(hal.pin(constant, hal.device_of(op))).results
            case flow.Dispatch():
                outs = list(map(self._resource, op.outs)) or list(map(self._allocate, op.results))
                dispatch = stream.AsyncDispatch.build(
                    *(out.type for out in outs),
                    callee=op.callee,
                    scalars=[self.mapped[value] for value in op.scalars],
                    resources=[*map(self._resource, op.ins), *outs],
                    tied=range(len(op.ins), len(op.ins) + len(outs)),
                )
                return self.insert(dispatch).results
            case flow.HostCall():
                return self._call(op)
            case tensor.Extract():
                return self._load(op)
            case scf.While():
                return self._loop(op)
            case scf.IndexSwitch():
                return self._switch(op)
            case tensor.Dim() | flow.Assert() | arith.Arithmetic() | arith.Constant():
                operands = {value: self.mapped[value] for value in op.operands}
                return self.insert(op.clone(operands)).results
        raise op.error("is outside any dispatch, and cannot run on the host")

    def _index(self, index: expression.Index) -> Value:
        new: dict[expression.Scalar, expression.Scalar] = {}
        for node in expression.nodes([index]):
            if isinstance(node, expression.Captured):
                new[node] = expression_of(self.mapped[node.value])
        return self.emit(expression.substitute([index], new)[0])

    def _bytes(self, value: Value) -> Value:
        return self._index(expression.product(sizes_of(value)) * element_of(value).bytes)

    def _allocate(self, value: Value) -> Value:
        return self.insert(allocation(self._bytes(value), hal.device_of(self.source))).result

    def _transfer(self, op: flow.Transfer) -> Value:
        """Copies through staging memory, so that each device touches only its own bytes."""
        resource, size = self._resource(op.source), self._bytes(op.result)
        for device in (hal.STAGING, op.target):
            target = self.insert(allocation(size, device)).result
            step = stream.AsyncCopy.build(UNPLACED, source=resource, outs=target, size=size)
            resource = self.insert(step).result
        return resource

    def _resource(self, value: Value, shaped: Value | None = None) -> Value:
        """Returns the resource of a tensor, importing an argument where it is used.

        `shaped` is a value that knows the sizes, if the argument is dynamic.
        """
        resource = self.mapped[value]
        if isinstance(resource.type, TensorType):
            size = self._bytes(shaped if shaped and not resource.type.is_static else value)
            imported = stream.Import.build(
                UNPLACED, tensor=resource, size=size, encoding=resource.type
            )
            return self.insert(hal.pin(imported, self._devices.get(value))).result
        return resource

    def export(self, value: Value) -> Value:
        sizes = [self.mapped[size] for size in dynamic_sizes(value)]
        export = stream.Export.build(
            value.type, source=self._resource(value), sizes=sizes, encoding=value.type
        )
        return self.insert(export).result

    def _call(self, op: flow.HostCall) -> Sequence[Value]:
        sizes = [size for value in (*op.ins, *op.results) for size in dynamic_sizes(value)]
        call = stream.AsyncCall.build(
            *[UNPLACED] * len(op.results),
            sizes=[self.mapped[size] for size in sizes],
            ins=list(map(self._resource, op.ins)),
            outs=list(map(self._allocate, op.results)),
            target=op.target,
            signature=FunctionType.from_lists([value.type for value in op.ins], op.result_types),
            config=op.config,
        )
        return self.insert(call).results

    def _load(self, op: tensor.Extract) -> Sequence[Value]:
        position = ravel(map(expression_of, op.indices), sizes_of(op.tensor))
        offset = self._index(position * op.element_type.bytes)
        load = stream.Load.build(op.element_type, source=self._resource(op.tensor), offset=offset)
        return self.insert(load).results

    @contextmanager
    def _nested(self, old: Block) -> Iterator[tuple[Block, Op]]:
        """Converts a region's block. Yields the new block, still open, and the old terminator."""
        types = [UNPLACED if isinstance(type, TensorType) else type for type in old.arg_types]
        outer, new = (self.block, self.source), Block(arg_types=types)
        self.block = new
        self.mapped.update(zip(old.args, new.args, strict=True))
        with self.scope():
            yield new, self.convert_block(old)
        self.block, self.source = outer

    def _loop(self, op: scf.While) -> Sequence[Value]:
        """Converts a loop. The scalars that it carries stay scalars."""
        inits = list(map(self._resource, op.inits))
        with self._nested(op.before) as (before, end):
            self.insert(scf.Condition.build(values=[self.mapped[end.operands[0]], *before.args]))
        with self._nested(op.after) as (after, end):
            self.insert(scf.Yield.build(values=list(map(self._resource, end.operands))))
        loop = scf.While.build(*before.arg_types, inits=inits, before=before, after=after)
        return self.insert(loop).results

    def _switch(self, op: scf.IndexSwitch) -> Sequence[Value]:
        """Converts a switch. Every branch copies its results into the same storage."""
        require_tensor_results(op)
        targets, blocks = list(map(self._allocate, yielded(op.default))), []
        for old in op.blocks:
            with self._nested(old) as (new, end):
                copies = map(copy, map(self._resource, end.operands), targets)
                self.insert(scf.Yield.build(values=[self.insert(copy).result for copy in copies]))
            blocks.append(new)
        switch = scf.IndexSwitch.build(
            *(target.type for target in targets),
            selector=self.mapped[op.selector],
            cases=op.cases,
            default=blocks[0],
            more=blocks[1:],
        )
        return self.insert(switch).results
