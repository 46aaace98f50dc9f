"""This pass folds the ops that only rearrange a weight into the weight itself.

Exporters transpose, reshape, slice and convert weights inside the program, which would cost a pass
over each weight in every call. The constant records those steps as its layout instead, and they are
applied once, when its bytes are written or loaded:

    %w = constant : tensor<8x4xbf16>
    %t = transpose %w                   ->    %t = constant, transposed : tensor<4x8xbf16>
    %y = matmul %x, %t                        %y = matmul %x, %t
"""

import math
from collections.abc import Callable

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import element_of, type_of
from refc.dialects.iree import hal, parameters
from refc.dialects.iree.parameters import WeightAttr, is_parameter
from refc.dialects.scalar.expression import Apply, Read, linear, terms_of
from refc.dialects.upstream import arith
from refc.elements import NAMES
from refc.host.layouts import Layout, View
from refc.lowering.analysis.constants import is_constant, is_weight
from refc.lowering.cleanup import op_pass
from refc.lowering.rewriting import Inserter, replace

_FLOATS = ("bf16", "f16", "f32", "f64")


@op_pass
def fold_weights(op: Op) -> None:
    """Transposes, reshapes, slices and converts each weight once, and not in every call."""
    if any(is_weight(value.owner) for value in op.operands):
        _fold(op, is_weight)


def folded_into_constant(value: Value) -> Value:
    """Returns a constant in place of `value`, if that only rearranges a constant of any size."""
    assert isinstance(value.owner, Op)
    return _fold(value.owner, is_constant) or value


def _fold(op: Op, accepts: Callable[[Op], bool]) -> Value | None:
    source, step = _rearrangement(op) or (None, Layout())
    owner = source and source.owner
    if not (source and isinstance(owner, arith.Constant | parameters.Constant) and accepts(owner)):
        return None
    value = parameters.WEIGHT.decode(owner.properties["value"])
    assert value
    if hal.device_of(op) not in (None, hal.device_of(owner)):
        return None
    # Wider elements pay only if they are packed, and would make an artifact larger.
    is_wider = op.element_type.bytes > element_of(source).bytes
    if is_wider and not (is_parameter(value) and _is_factor(op.result)):
        return None
    weight = WeightAttr.of(value)
    layout = weight.layout
    for view in step.views:
        layout = layout.viewed(view)
    for element in step.conversions:
        layout = layout.converted(element)
    folded = parameters.Constant.of(weight.laid_out(layout, op.type))
    hal.pin(folded, hal.device_of(owner))
    replace(op, Inserter(op).insert(folded).results)
    return folded.result


def _rearrangement(op: Op) -> tuple[Value, Layout] | None:
    """Returns a tensor and its new layout, if `op` only views and converts that tensor."""
    if not (isinstance(op, flow.Reshape | linalg.Generic) and op.type.count):
        return None
    if isinstance(op, flow.Reshape):
        return (op.source, Layout()) if type_of(op.source).is_static else None
    nest = op.nest
    if not nest.is_map or len(nest.values) > 1:
        return None
    [element], conversions = nest.values, list[str]()
    while isinstance(element, Apply) and element.primitive == "convert":
        if not {str(element.type), str(element.args[0].type)}.issubset(_FLOATS):
            return None
        conversions.insert(0, NAMES[element.type.dtype])
        [element] = element.args
    if not (isinstance(element, Read) and (view := _view(element, nest, op.type.static_shape))):
        return None
    return element.tensor, Layout((view,), tuple(conversions))


def _view(element: Read, nest: linalg.Nest, sizes: tuple[int, ...]) -> View | None:
    """Returns a view if the read goes forwards by fixed strides, and repeats no element."""
    type = type_of(element.tensor)
    if type.count is None or math.prod(sizes) > type.count:
        return None
    strides = [math.prod(type.static_shape[d + 1 :]) for d in range(type.rank)]
    terms, offset = terms_of(linear(zip(element.args, strides, strict=True)))
    view = View(sizes, tuple(terms.pop(loop, 0) for loop in nest.loops), offset)
    return view if not terms and view.fits(type.count) else None


def _is_factor(value: Value) -> bool:
    """Returns whether only contractions read `value`, directly or after it has been moved about."""
    users = [use.operation for use in value.uses]
    while users:
        op = users.pop()
        if isinstance(op, flow.Reshape) or (isinstance(op, linalg.Generic) and _only_moves(op)):
            users += (use.operation for use in op.result.uses)
        elif not (isinstance(op, linalg.Generic) and op.nest.factors()):
            return False
    return True


def _only_moves(op: linalg.Generic) -> bool:
    return op.nest.is_map and len(op.ins) == 1 and isinstance(op.nest.values[0], Read)
