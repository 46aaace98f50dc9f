"""The layout of constant weights."""

from dataclasses import replace as with_fields

from refc.dialects import stablehlo
from refc.dialects.core.op import Value
from refc.dialects.core.types import tensor_type, type_of
from refc.dialects.func import Func
from refc.dialects.stablehlo.attributes import DOT
from refc.dialects.stablehlo.common import others, pick
from refc.dialects.stablehlo.movement import Transpose
from refc.lowering.cleanup import host_ops
from refc.lowering.input.evaluator import bytes_of
from refc.lowering.rewriting import Inserter


def lay_out_weights(function: Func, data: dict[Value, int]) -> None:
    """Makes each product read constant weights along its columns, as the schedules do best.

    The transpose that this takes joins the constant expressions in `data`, so it is done once.
    """
    for op in host_ops(function.body):
        is_product = isinstance(op, stablehlo.DotGeneral) and op.lhs not in data
        if is_product and data.get(op.operands[1]) == bytes_of(op.operands[1]) > 0:
            assert isinstance(op, stablehlo.DotGeneral)
            _put_columns_last(op, data)


def _put_columns_last(op: stablehlo.DotGeneral, data: dict[Value, int]) -> None:
    numbers, type = op.dot_dimension_numbers, type_of(op.rhs)
    batch, summed = numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions
    columns = others(type.rank, batch, summed)
    if not columns or columns[-1] == type.rank - 1:
        return
    order = (*batch, *summed, *columns)
    transposed = Transpose.build(
        tensor_type(pick(type.shape, order), type.element), operand=op.rhs, permutation=order
    )
    data[transposed.result] = data[op.rhs]
    op.operands[1] = Inserter(op).insert(transposed).result
    renumbered = with_fields(
        numbers,
        rhs_batching_dimensions=tuple(map(order.index, batch)),
        rhs_contracting_dimensions=tuple(map(order.index, summed)),
    )
    op.properties["dot_dimension_numbers"] = DOT.encode(renumbered)
