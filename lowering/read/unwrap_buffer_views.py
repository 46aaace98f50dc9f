"""Makes the functions that IREE's ABI has wrapped take and give tensors again.

IREE passes a tensor as a buffer view, which has no static type. The type is found from where the
view is imported or exported, through any calls, or else from the function's declaration. Fences go
too, since a call of refc returns when its work is done:

    util.func @main(%v: !hal.buffer_view) {                   func.func @main(%x: tensor<?xf32>) {
      %n = hal.buffer_view.dim<%v>[0]                   ->      %n = tensor.dim %x, %c0
      %x = hal.tensor.import %v -> tensor<?xf32>{%n}
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from xdsl.dialects.builtin import DictionaryAttr, FunctionType, ModuleOp, StringAttr
from xdsl.ir import Attribute

from refc.dialects import flow, stream
from refc.dialects.core.constraints import without
from refc.dialects.core.op import Op, Value, ops_of, walk
from refc.dialects.core.types import INDEX, TensorType, type_of
from refc.dialects.iree import abi
from refc.dialects.scalar.expression import constant
from refc.dialects.stream import timepoints
from refc.dialects.upstream import func, tensor
from refc.lowering.read.context import new_context
from refc.lowering.read.parser.legacy import parse_attribute
from refc.lowering.rewriting import Inserter, erase, is_used, move_before, replace

# An op that imports or exports a buffer view has the tensor's type in one of these properties.
_ENCODINGS = ("target_encoding", "result_encoding", "source_encoding")
_TYPE = r"\w+(?:<(?:[^<>]|<[^<>]*>)*>)?"
_DECLARED = re.compile(rf"%[^:]+: !?({_TYPE})(?: \{{[^{{}}]*?iree\.abi\.encoding = ({_TYPE}))?")


def unwrap_buffer_views(module: ModuleOp) -> None:
    """Replaces IREE's buffer views by the tensors that they hold, and drops its fences."""
    functions = func.functions(module)
    if not any(isinstance(x.type, abi.BufferView | abi.Fence) for x in _signatures(functions)):
        return
    ops = walk(module)
    for op in ops:
        if isinstance(op, abi.Import | abi.Export | abi.Dim | abi.Join | abi.Protocol):
            op.check_fields()
    for view, type in _types_of_views(ops).items():
        view._type = type
    for op in ops:
        _unwrap(op)
    while _drop_protocol(module):
        pass
    for function in functions:
        if ends := _returns(function):
            signature = function.blocks[0].arg_types, ends[0].operand_types
            function.properties["function_type"] = FunctionType.from_lists(*signature)


def _returns(function: Op) -> list[func.Return]:
    return [end for block in function.blocks if isinstance(end := block.last_op, func.Return)]


def _arguments(function: Op) -> Sequence[Value]:
    return function.blocks[0].args if function.blocks else ()


def _signatures(functions: Sequence[Op]) -> Iterator[Value]:
    for function in functions:
        yield from _arguments(function)
        yield from (value for end in _returns(function) for value in end.operands)


def _types_of_views(ops: Sequence[Op]) -> dict[Value, Attribute]:
    known: dict[Value, Attribute] = {}
    neighbours = defaultdict[Value, list[Value]](list)
    for op in ops:
        for type in (op.properties[key] for key in _ENCODINGS if key in op.properties):
            known |= {x: type for x in (*op.operands, *op.results) if _is_view(x)}
        if isinstance(op, func.Call):
            pairs = list(zip(op.operands, _arguments(op.function), strict=False))
            for end in _returns(op.function):
                pairs += zip(op.results, end.operands, strict=False)
            for one, other in pairs:
                neighbours[one].append(other)
                neighbours[other].append(one)

    def spread(waiting: list[Value]) -> None:
        for view in waiting:
            for other in neighbours[view]:
                if _is_view(other) and other not in known:
                    known[other] = known[view]
                    waiting.append(other)

    spread(list(known))
    for function in (op for op in ops if isinstance(op, func.Func)):
        for position, view in enumerate(_arguments(function)):
            if _is_view(view) and view not in known:
                known[view] = _declared_type(function, position)
                spread([view])
    return known


def _is_view(value: Value) -> bool:
    return isinstance(value.type, abi.BufferView)


def _declared_type(function: func.Func, position: int) -> Attribute:
    """Reads a type from text such as `sync func @main(%input0: tensor<2xi32>) -> ()`."""
    reflection = function.attributes.get("iree.reflection")
    entries = reflection.data if isinstance(reflection, DictionaryAttr) else {}
    text = entries.get("iree.abi.declaration")
    declared = _DECLARED.findall(text.data) if isinstance(text, StringAttr) else []
    for type, encoding in declared[position : position + 1]:
        with suppress(ValueError):
            if isinstance(found := parse_attribute(new_context(), encoding or type), TensorType):
                return found
    raise function.error(
        f"neither imports nor declares the buffer view that is argument {position}"
    )


def _unwrap(op: Op) -> None:
    inserter = Inserter(op)
    match op:
        case abi.Import() | abi.Export():
            value = op.source
            if op.affinity:
                barrier = flow.Barrier.build(value.type, source=value, target=op.affinity)
                value = inserter.insert(barrier).result
            sizes = () if op.type.is_static else op.sizes
            if value.type != op.type or sizes:
                is_reshape = type_of(value).element is op.element_type
                view = flow.Reshape if is_reshape else flow.Bitcast
                value = inserter.insert(view.build(op.type, source=value, sizes=sizes)).result
            replace(op, [value])
        case abi.Dim():
            index = inserter.emit(constant(op.index))
            dim = tensor.Dim.build(INDEX, source=op.source, index=index)
            replace(op, inserter.insert(dim).results)
        case abi.Join():
            replace(op, op.sources)
        case timepoints.ImportFence():
            replace(op, inserter.insert(timepoints.Immediate.build(stream.TIMEPOINT)).results)
        case timepoints.SignalFence():
            _await_for_caller(op)
        case abi.AwaitFences() if is_used(op):
            replace(op, [inserter.emit(constant(0, op.element_type))])  # The status is success.


def _await_for_caller(op: timepoints.SignalFence) -> None:
    """The caller waits for the fence before it reads any result, so no export comes earlier."""
    assert op.parent
    ops = ops_of(op.parent)
    exports = [x for x in ops[: ops.index(op)] if isinstance(x, stream.Export)]
    Inserter(op).insert(stream.Await.build(timepoint=op.timepoint))
    move_before(exports, op)
    erase(op)


def _drop_protocol(module: ModuleOp) -> bool:
    """Drops the checks, waits and fences that nothing uses, and returns whether it found any."""
    ops, has_dropped = walk(module), False
    for op in reversed(ops):
        if isinstance(op, abi.Protocol) and not is_used(op):
            erase(op)
            has_dropped = True
    for function in func.functions(module):
        for fence in reversed(function.blocks[0].args if function.blocks else ()):
            if isinstance(fence.type, abi.Fence) and not fence.uses:
                for call in (op for op in ops if isinstance(op, func.Call)):
                    if call.function is function:
                        call.operands = without(list(call.operands), fence.index)
                function.blocks[0].erase_arg(fence)
                has_dropped = True
    return has_dropped
