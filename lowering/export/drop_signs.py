"""This pass makes integers signless, and leaves only the conversions that upstream MLIR has.

refc keeps an integer's sign in its type, and MLIR in the op. Arguments, results and globals stay
unsigned, since users see those, and are cast where they meet the rest:

    %y = divui %x, %x : tensor<4xui32>    ->    %s = flow.tensor.bitcast %x : tensor<4xi32>
                                                %q = divui %s, %s : tensor<4xi32>
                                                %y = flow.tensor.bitcast %q : tensor<4xui32>

`expand-arith` does the opposite when the text is read, and only then does it verify again.
"""

from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.rewriter import Rewriter

from refc.dialects import flow
from refc.dialects.core.attributes import DenseAttr, NumberAttr
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.core.types import (
    BOOL,
    I64,
    INDEX,
    ElementType,
    element_of,
    integer_type,
)
from refc.dialects.scalar.expression import captured
from refc.dialects.upstream import arith
from refc.dialects.upstream.tensor import Dim, dynamic_sizes
from refc.lowering.input.utils.retyping import retyped
from refc.lowering.rewriting import Inserter, replace
from refc.lowering.traversal import values_defined_by

_SIGNLESS_DIALECTS = (
    "arith",
    "math",
    "complex",
    "linalg",
    "linalg_ext",
    "iree_linalg_ext",
    "tensor",
    "scf",
)


def drop_signs(module: ModuleOp) -> None:
    """Makes integers signless, but for those that enter or leave a function."""
    for op in walk(module):
        if isinstance(op, arith.Arithmetic) and op.primitive == "convert":
            _convert_in_steps(op)
    inside = dict.fromkeys(filter(_is_inside, walk(module)))
    for op in walk(module):
        for value in values_defined_by(op):
            crossing = [use for use in value.uses if (use.operation in inside) != (op in inside)]
            if crossing and retyped(value.type, _signless) != value.type:
                fence = _cast_after(value)
                for use in crossing:
                    use.operation.operands[use.index] = fence.result
                if op not in inside:
                    inside[fence] = None
    for op in inside:
        _retype(op)
    for op in inside:
        if op.name in ("arith.trunci", "arith.bitcast") and op.operands[0].type is op.result.type:
            replace(op, op.operands)


def _is_inside(op: Op) -> bool:
    """Measuring a tensor counts as outside if the tensor is, since a cast needs its sizes."""
    if isinstance(op, Dim | flow.TieShape):
        owner = op.source.owner
        return _is_inside(cast(Op, owner.parent_op() if isinstance(owner, Block) else owner))
    return op.dialect_name() in _SIGNLESS_DIALECTS or isinstance(op, flow.Reshape)


def _convert_in_steps(op: arith.Arithmetic) -> None:
    """MLIR converts an index only to and from a signed integer, and nothing to a boolean."""
    x, to, inserter = op.arguments[0], op.element_type, Inserter(op)
    if to is BOOL:
        replace(op, [inserter.emit(~captured(x).eq(0))])
    elif INDEX in (x.type, to) and {element_of(x).kind, to.kind} != {"i"}:
        replace(
            op, [inserter.arithmetic("convert", [inserter.arithmetic("convert", [x], I64)], to)]
        )


def _signless(element: ElementType) -> ElementType:
    """A tensor of narrower integers cannot be cast, and so keeps its sign."""
    return integer_type(element.bits) if element.kind == "u" and element.bits >= 8 else element


def _cast_after(value: Value) -> Op:
    following = value.owner.first_op if isinstance(value.owner, Block) else value.owner.next_op
    assert following
    fence = flow.Bitcast.build(value.type, source=value, sizes=dynamic_sizes(value))
    return Inserter(following).insert(fence)


def _retype(op: Op) -> None:
    for value in values_defined_by(op):
        if (type := retyped(value.type, _signless)) != value.type:
            Rewriter.replace_value_with_new_type(value, type)
    match op.properties.get("value"):
        case DenseAttr(data=(contents, type)):
            op.properties["value"] = DenseAttr((contents, retyped(type, _signless)))
        case NumberAttr(data=(bits, element)):
            op.properties["value"] = NumberAttr((bits, _signless(element)))
