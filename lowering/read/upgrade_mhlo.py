"""Rewrites the signatures that MHLO took from XLA's HLO, and had until 2022.

Each branch of an `if` or a `case` had an operand of its own, and an op with several results gave
one tuple. StableHLO never allowed either, so only a program that names MHLO is upgraded.

    %t = mhlo.sort(%k, %v) -> tuple<K, V>    ->    %a, %b = stablehlo.sort(%k, %v)
                                                   %t = stablehlo.tuple %a, %b
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp, TupleType
from xdsl.ir import Attribute

from refc.dialects.core.op import Op, Value, walk
from refc.dialects.stablehlo.common import Return
from refc.dialects.stablehlo.tuples import GetTupleElement, Tuple
from refc.lowering.rewriting import Inserter, rebuild, replace

# MHLO's ops are parsed as StableHLO's, so this attribute of the module says where they came from.
FROM_MHLO = "refc.from_mhlo"

_ONCE_GAVE_TUPLES = {
    *("stablehlo.batch_norm_training", "stablehlo.batch_norm_grad", "stablehlo.rng_bit_generator"),
    *("stablehlo.reduce", "stablehlo.reduce_window", "stablehlo.sort"),
}


def upgrade_mhlo(module: ModuleOp) -> None:
    """Rewrites the branch arguments and tuple results that MHLO had until 2022."""
    if module.attributes.pop(FROM_MHLO, None) is None:
        return
    for op in walk(module):
        if op.name in ("stablehlo.if", "stablehlo.case"):
            _capture_branch_arguments(op)
        elif op.name in _ONCE_GAVE_TUPLES:
            _unpack_tuples(op)


def _capture_branch_arguments(op: Op) -> None:
    blocks = op.blocks
    if len(op.operands) == 1 + len(blocks) and all(len(block.args) == 1 for block in blocks):
        for block, operand in zip(blocks, op.operands[1:], strict=True):
            block.args[0].replace_all_uses_with(operand)
            block.erase_arg(block.args[0])
        op.operands = op.operands[:1]


def _unpack_tuples(op: Op) -> None:
    """Makes the op, and its body, give the elements of a tuple instead of the tuple."""
    for block in op.blocks:
        if isinstance(end := block.last_op, Return) and (types := _tuple_types(end.operands)):
            elements = [
                GetTupleElement.build(type, operand=end.operands[0], index=index)
                for index, type in enumerate(types)
            ]
            end.operands = [Inserter(end).insert(element).result for element in elements]
    if types := _tuple_types(op.results):
        flat = rebuild(op, op.operands, types)
        replace(op, Inserter(op).insert(Tuple.build(op.result.type, val=flat.results)).results)


def _tuple_types(values: Sequence[Value]) -> Sequence[Attribute]:
    """Returns the types of the elements if `values` is one tuple, and else nothing."""
    type = values[0].type if len(values) == 1 else None
    return type.types.data if isinstance(type, TupleType) else ()
