"""Checks that a module is well formed, and that each op's constraints hold."""

from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from refc.dialects.core.op import Op, Value, describe_location
from refc.dialects.core.quantized import QuantizedType, check_quantized_shape
from refc.dialects.core.types import TensorType
from refc.errors import CompileError


def verify(module: ModuleOp) -> None:
    if len(module.body.blocks) != 1:
        raise CompileError("a module has one block", describe_location(module.location))
    symbols: set[str] = set()
    for op in map(_as_op, module.ops):
        if not op.is_isolated:
            raise op.error("must stand inside a function")
        op.check_fields()  # This comes first, since a call looks at its callee.
        if "sym_name" not in op.properties:
            continue
        if (symbol := str(op.properties["sym_name"])) in symbols:
            raise op.error(f"defines {symbol} a second time")
        symbols.add(symbol)
    for op in map(_as_op, module.ops):
        _verify_op(op, set())


def _as_op(op: Operation) -> Op:
    if not isinstance(op, Op):
        raise CompileError(f"{op.name} cannot be nested", describe_location(op.location))
    return op


def _verify_op(op: Op, visible: set[Value]) -> None:
    operands = op._operands
    if not visible.issuperset(operands):
        raise op.error("uses a value that is not defined before it")
    op.check_fields()
    _verify_quantized(op, (*operands, *op.results))
    for region in op.regions:
        _verify_block(op, region.block, visible)
        _verify_quantized(op, region.block.args)  # This comes last, so that a user is named first.
    op.check()


def _verify_quantized(op: Op, values: Iterable[Value]) -> None:
    for value in values:
        type = value.type
        if isinstance(type, TensorType) and isinstance(type.element, QuantizedType):
            is_per_tensor = type.element.quantization.dimension is None
            op.require(is_per_tensor or op.takes_per_axis, "it takes no per-axis quantized tensor")
            try:
                check_quantized_shape(type.shape, type.element)
            except ValueError as error:
                raise op.error(f"has {type}, but {error}") from None


def _verify_block(owner: Op, block: Block, visible: set[Value]) -> None:
    defined: list[Value] = list(block.args)
    visible.update(defined)
    for op in map(_as_op, block.ops):
        if op.is_isolated or (op.is_terminator and op.next_op is not None):
            raise op.error("cannot stand here")
        _verify_op(op, visible)
        visible.update(op.results)
        defined += op.results
    if owner.terminator and not isinstance(block.last_op, owner.terminator):
        raise owner.error(f"has a region that does not end with {owner.terminator.name}")
    visible.difference_update(defined)
