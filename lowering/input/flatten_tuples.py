"""Replaces each tuple by its elements, and each token by an empty tensor.

Every later pass, and the runtime, then deals with tensors alone. Signatures, loops and branches
pass the elements one after another.

    func @f(%t: tuple<A, B>) -> B {              func @f(%a: A, %b: B) -> B {
      %b = get_tuple_element %t[1]         ->
      return %b }                                  return %b }
"""

from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument

from refc.dialects import stablehlo
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Op, Value, ops_of, walk
from refc.dialects.stablehlo import tuples
from refc.dialects.upstream.func import Function
from refc.lowering.rewriting import Inserter, erase, rebuild
from refc.lowering.traversal import values_defined_by

Parts = dict[Value, Any]  # A value stands for a tensor, or for a Python tuple of parts.


def flatten_tuples(module: ModuleOp) -> None:
    """Passes a tuple as its elements, one after another, and a token as an empty tensor."""
    _flatten_block(module.body.block, {})


def require_flat(module: ModuleOp) -> None:
    """Refuses printed IR that claims to have had this pass but still has tuples or tokens."""
    for op in walk(module):
        types = [value.type for value in values_defined_by(op)]
        if tuples.leaf_types(types) != types:
            raise op.error("has a tuple or a token, but the program is past flatten-tuples")


def _flatten_block(block: Block, parts: Parts) -> None:
    old: tuple[BlockArgument, ...] = ()
    if (types := tuples.leaf_types(block.arg_types)) != list(block.arg_types):
        old = block.args
        new = [block.insert_arg(type, len(block.args)) for type in types]
        parts.update(zip(old, tuples.nested([x.type for x in old], iter(new)), strict=True))
    replaced = [op for op in ops_of(block) if _flatten_op(op, parts)]
    for op in reversed(replaced):
        erase(op)
    for argument in old:
        block.erase_arg(argument)


def _flatten_op(op: Op, parts: Parts) -> bool:
    """Flattens what `op` takes and gives. Returns whether it is replaced."""
    operands = tuple(parts.get(value, value) for value in op.operands)
    if isinstance(op, tuples.Tuple | tuples.GetTupleElement):
        parts[op.result] = operands if isinstance(op, tuples.Tuple) else operands[0][op.index]
        return True
    if isinstance(op, tuples.MakingToken):
        empty = stablehlo.Constant.build(
            tuples.TOKEN_TENSOR, value=DenseAttr.zeros(tuples.TOKEN_TENSOR)
        )
        parts[op.result] = Inserter(op).insert(empty).result
        return True

    op.operands = tuples.leaves(operands)
    for block in op.blocks:
        _flatten_block(block, parts)
    if isinstance(op, Function):
        op.update_signature()
    if (types := tuples.leaf_types(op.result_types)) == list(op.result_types):
        return False
    new = rebuild(op, op.operands, types)
    parts.update(zip(op.results, tuples.nested(op.result_types, iter(new.results)), strict=True))
    return True
