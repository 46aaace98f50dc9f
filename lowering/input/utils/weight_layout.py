"""Chooses the layout of constant weights, for `evaluate-constants`."""

from collections.abc import Iterable
from dataclasses import replace as with_fields

from refc.dialects import stablehlo
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.core.types import element_of, tensor_type, type_of
from refc.dialects.stablehlo.attributes import DOT
from refc.dialects.stablehlo.common import others, pick
from refc.dialects.stablehlo.movement import Transpose
from refc.dialects.upstream.func import Func
from refc.lowering.analysis.constants import bytes_of, is_weight
from refc.lowering.rewriting import Inserter
from refc.lowering.traversal import host_ops

# These ops, of any dialect, only rearrange or convert elements. An op that is missing here is still
# computed only once, but at a higher cost.
_REARRANGING = {
    *("transpose", "reshape", "collapse_shape", "expand_shape", "slice", "extract_slice"),
    *("broadcast", "broadcast_in_dim", "copy", "identity", "generic", "yield"),
    *("dynamic_reshape", "dynamic_broadcast_in_dim", "convert", "cast", "extf", "truncf"),
}


def rearranged_weights(ops: Iterable[Op]) -> set[Value]:
    """Returns the weights, and what `fold-weights` will make of them without the interpreter."""
    found: set[Value] = set()
    for op in ops:
        if is_weight(op) or (op.operands and op.operands[0] in found and _rearranges(op)):
            found.update(op.results)
    return found


def _rearranges(op: Op) -> bool:
    if any(inner.name.rpartition(".")[2] not in _REARRANGING for inner in walk(op)):
        return False
    elements = {element_of(value) for value in (op.operands[0], *op.results)}
    return len(elements) == 1 or all(element.is_float for element in elements)


def lay_out_weights(function: Func, data: dict[Value, int]) -> None:
    """Makes each product read constant weights along its columns, as the schedules do best.

    The transpose that this takes joins the constant expressions in `data`, so it is done once.
    """
    for op in host_ops(function.body):
        if not isinstance(op, stablehlo.DotGeneral) or op.lhs in data:
            continue
        if data.get(op.rhs) == bytes_of(op.rhs) > 0:
            _put_columns_last(op, data)


def _put_columns_last(op: stablehlo.DotGeneral, data: dict[Value, int]) -> None:
    numbers, type = op.dot_dimension_numbers, type_of(op.rhs)
    batch, summed = numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions
    columns = others(type.rank, batch, summed)
    if not columns or columns[-1] == type.rank - 1:
        return
    order = (*batch, *summed, *columns)
    new_type = tensor_type(pick(type.shape, order), type.element)
    transposed = Transpose.build(new_type, operand=op.rhs, permutation=order)
    data[transposed.result] = data[op.rhs]
    op.operands[1] = Inserter(op).insert(transposed).result
    renumbered = with_fields(
        numbers,
        rhs_batching_dimensions=tuple(map(order.index, batch)),
        rhs_contracting_dimensions=tuple(map(order.index, summed)),
    )
    op.properties["dot_dimension_numbers"] = DOT.encode(renumbered)
