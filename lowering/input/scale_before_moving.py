"""Scales a matmul's result before it is split into heads, and not after.

Attention scales its queries, and often its keys, once they are reshaped and transposed. There the
multiply cannot join the matmul that made them, and needs a dispatch of its own. Moving elements and
scaling them all alike commute exactly, so it can go first, where it is an epilogue:

    %p = matmul %x, %w                  %p = matmul %x, %w
    %h = transpose (reshape %p)   ->    %s = multiply %p, 0.125
    %q = multiply %h, 0.125             %q = transpose (reshape %s)
"""

from refc.dialects import stablehlo
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.discovery import all_ops
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import tensor_type, type_of
from refc.lowering.cleanup import op_pass
from refc.lowering.rewriting import Inserter, replace

_SCALINGS = {
    "stablehlo.multiply": "chlo.broadcast_multiply",
    "stablehlo.divide": "chlo.broadcast_divide",
}


@op_pass
def scale_before_moving(op: Op) -> None:
    """Moves a scaling ahead of reshapes and transposes, into the epilogue of a matmul."""
    if op.name not in _SCALINGS or not op.element_type.is_float:
        return
    moved, scale = op.operands
    moves = _moves_before(moved, op)
    splits = any(isinstance(move, stablehlo.Reshaping) for move in moves)
    if not splits or moved.type != op.type or (number := _uniform(scale)) is None:
        return
    first = moves[-1]
    if not _is_epilogue(source := first.operands[0]):
        return
    inserter = Inserter(first)
    factor = inserter.insert(stablehlo.Constant.build(number.type, value=number)).result
    scaled = all_ops()[_SCALINGS[op.name]].build(source.type, lhs=source, rhs=factor)
    scaled.location = op.location
    first.operands[0] = inserter.insert(scaled).result
    replace(op, [moved])


def _moves_before(value: Value, user: Op) -> list[Op]:
    """Lists the reshapes and transposes that lead only to `value`, from the last to the first."""
    moves: list[Op] = []
    while isinstance(op := value.owner, stablehlo.Reshaping | stablehlo.Transpose):
        if not value.has_one_use() or op.parent is not user.parent:
            break
        moves.append(op)
        value = op.operand
    return moves


def _uniform(value: Value) -> DenseAttr | None:
    """Returns the one number that all the elements are, as a constant of rank 0."""
    while isinstance(value.owner, stablehlo.Broadcasting):
        value = value.owner.operand
    if not (isinstance(op := value.owner, stablehlo.Constant) and op.value.is_splat):
        return None
    return DenseAttr.packed(op.value.elements, tensor_type((), type_of(value).element))


def _is_epilogue(value: Value) -> bool:
    """Returns whether a matmul gives `value`, perhaps through a bias and a rounding."""
    pending = [value]
    while pending:
        op = (value := pending.pop()).owner
        if value.has_one_use() and isinstance(op, stablehlo.DotGeneral):
            return True
        if value.has_one_use() and isinstance(op, stablehlo.Elementwise):
            pending += op.operands
    return False
