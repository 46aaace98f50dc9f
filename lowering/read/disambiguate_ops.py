"""Tells an input's ops from refc's own ops of the same names, which have a narrower meaning.

Passes rely on that meaning: refc's `linalg.generic` has its parallel loops first, and its
`tensor.extract` is never out of range. An input promises no such thing, so its op is renamed to one
with MLIR's full meaning, which is lowered later. IR that refc has printed skips this pass.

    %y = linalg.generic ins(%x) ...     ->     %y = linalg_ext.generic ins(%x) ...
    %e = tensor.extract %y[%i]                 %e = linalg_ext.extract %y[%i]
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from refc.dialects import flow, linalg
from refc.dialects.core.attributes import IntsAttr
from refc.dialects.core.declaration import SEGMENT_SIZES
from refc.dialects.core.op import Op, walk
from refc.dialects.core.types import I32, INDEX, ElementType, TensorType
from refc.dialects.linalg.forms import Bitcast, CastingFill, CheckedExtract
from refc.dialects.linalg.loops import DestinationStyle, Loops
from refc.dialects.upstream import scf, tensor
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.tensor.bodies import Guarded, Unrolled
from refc.dialects.upstream.tensor.shapes import Generate
from refc.dialects.upstream.tensor.slices import Pad
from refc.lowering.rewriting import rebuild

_ANYWHERE: dict[type[Op], type[Op]] = {
    linalg.Generic: Loops,
    flow.Bitcast: Bitcast,
    scf.While: scf.InputWhile,
    scf.IndexSwitch: scf.InputSwitch,
}
_WITH_SCALAR_BODY = (
    DestinationStyle | Generate | Pad | linalg.Structured | linalg.Sort | linalg.Scan
)
_IN_A_BODY: dict[type[Op], type[Op]] = {scf.If: Guarded, scf.For: Unrolled}


def disambiguate_ops(module: ModuleOp) -> None:
    """Renames an input's ops where refc's own op of that name has a narrower meaning."""
    for op in walk(module):
        if type(op) not in (*_ANYWHERE, *_IN_A_BODY, tensor.Extract, linalg.Fill):
            continue
        ancestors = _ancestors(op)
        if any(ancestor.dialect_name() == "kernel" for ancestor in ancestors):
            continue
        is_in_body = any(isinstance(ancestor, _WITH_SCALAR_BODY) for ancestor in ancestors)
        if form := _ANYWHERE.get(type(op)) or (is_in_body and _IN_A_BODY.get(type(op))):
            op.properties.pop("iterator_types", None)
            _rename(op, form)
        elif isinstance(op, linalg.Fill) and _converts(op):
            op.properties[SEGMENT_SIZES] = IntsAttr.of([1, 1], I32)
            _rename(op, CastingFill)
        elif isinstance(op, tensor.Extract) and not is_in_body and not _is_in_range(op):
            _rename(op, CheckedExtract)


def _ancestors(op: Operation) -> list[Operation]:
    parent = op.parent_op()
    return [] if parent is None else [parent, *_ancestors(parent)]


def _converts(fill: Op) -> bool:
    match fill.operand_types:
        case (ElementType() as value, TensorType() as out):
            return value is not out.element
    return False


def _is_in_range(op: tensor.Extract) -> bool:
    if not op.operands or not isinstance(type := op.operands[0].type, TensorType):
        return True
    pairs = zip(op.operands[1:], type.shape, strict=False)
    return all(i.type is INDEX and _is_below(expression_of(i).known, size) for i, size in pairs)


def _is_below(index: int | None, size: int | None) -> bool:
    return index is not None and size is not None and 0 <= index < size


def _rename(op: Op, cls: type[Op]) -> None:
    Rewriter.replace_op(op, [], rebuild(op, op.operands, op.result_types, cls).results)
