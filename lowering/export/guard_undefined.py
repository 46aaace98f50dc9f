"""This pass spells out the corner cases that refc defines and upstream MLIR leaves undefined.

Every op of refc's gives some value for any operands. In MLIR a division by zero, a long shift, a
float that fits no integer or a read out of range may do anything, so each gets a guard:

    %q = arith.divui %x, %y    ->    %q = select(%y == 0, -1, divui(%x, select(%y == 0, 1, %y)))
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import linalg
from refc.dialects.core.op import walk
from refc.dialects.core.types import F32, ElementType, integer_type
from refc.dialects.scalar.expression import (
    TRUE,
    Read,
    Scalar,
    apply,
    clamp,
    constant,
    read,
    rewrite,
    select,
)
from refc.dialects.scalar.ranges import within
from refc.dialects.upstream import arith
from refc.dialects.upstream.func import functions
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.cleanup import remove_dead_code
from refc.lowering.linalg.builder.nests import emit_nest
from refc.lowering.rewriting import Inserter, replace


def guard_undefined(module: ModuleOp) -> None:
    """Guards each op whose corner cases upstream MLIR leaves undefined."""
    for op in walk(module):
        if isinstance(op, linalg.Structured):
            roots = tuple(rewrite(op.nest.roots, _clamped))
            if roots != op.nest.roots:
                replace(op, emit_nest(Inserter(op), op.nest.with_roots(roots)))
    for op in walk(module):
        if isinstance(op, arith.Arithmetic):
            operands = list(map(arith.expression_of, op.arguments))
            if (guarded := _guarded(op.primitive, op.element_type, *operands)) is not None:
                replace(op, [Inserter(op).emit(guarded)])
    for function in functions(module):
        remove_dead_code(function.body)


def _clamped(node: Scalar) -> Scalar:
    """A `select` discards what is read out of range, so any element will do."""
    if not isinstance(node, Read):
        return node
    sizes = sizes_of(node.tensor)
    if any(size.known == 0 for size in sizes):
        return constant(0, node.type)
    pairs = zip(node.args, sizes, strict=True)
    return read(node.tensor, [i if within(i, n) is TRUE else clamp(i, 0, n - 1) for i, n in pairs])


def _guarded(primitive: str, type: ElementType, x: Scalar, *others: Scalar) -> Scalar | None:
    """Returns None where MLIR's op means what refc's does."""
    if primitive == "convert":
        return _saturated(x, type) if x.type.is_float and type.is_integer else None
    if not type.is_integer or not others:
        return None
    y, is_signed = others[-1], type.kind == "i"
    if primitive in ("div", "rem") and (y.known is None or y.known <= 0):
        overflows = y.eq(0) | (x.eq(type.limits[0]) & y.eq(-1)) if is_signed else y.eq(0)
        by_zero = ~constant(0, type) if primitive == "div" else x
        return select(y.eq(0), by_zero, apply(primitive, x, select(overflows, 1, y)))
    if primitive.startswith("shift") and not (y.known is not None and 0 <= y.known < type.bits):
        fits = y.to(integer_type(type.bits, signed=False)) < type.bits
        shifted = apply(primitive, x, select(fits, y, type.bits - 1))
        return shifted if primitive.endswith("arithmetic") else select(fits, shifted, 0)
    if primitive == "integer_power" and is_signed:
        return apply(primitive, x, select(x.eq(0) & (y < 0), 1, y))
    if primitive == "integer_power":  # MLIR would take a large exponent for a negative one.
        return apply(primitive, x * x, y >> 1) * select((y & 1).eq(1), x, 1)
    return None


def _saturated(x: Scalar, type: ElementType) -> Scalar:
    least, greatest = type.limits
    wide = x.to(F32) if x.type.bits < 32 else x
    # The greatest integer may be no float, but the power of two above it is.
    is_above, is_below = wide >= float(greatest + 1), wide <= float(least)
    inside = select(is_above | is_below | ~wide.eq(wide), 0, wide).to(type)
    return select(is_above, greatest, select(is_below, least, inside))
