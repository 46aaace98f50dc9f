"""Expands the `arith` ops whose types mean something else in MLIR than in refc.

refc's integers have their sign in their type, and its `i1` is a boolean. MLIR's have it in the op,
and its `i1` is a number. So an unsigned op on `i32` is given operands of `ui32`. Arithmetic on `i1`
becomes logic, and a comparison that treats NaN in another way than refc's becomes several:

    %r = arith.divui %a, %b : i32    ->    %x = arith.trunci %a : i32 to ui32
                                           %y = arith.trunci %b : i32 to ui32
                                           %q = arith.divui %x, %y : ui32
                                           %r = arith.trunci %q : ui32 to i32

`affine.linearize_index` and its inverse become arithmetic here too.
"""

from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp

from refc.dialects.chlo.elementwise import ConstantLike
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.kinds import INT
from refc.dialects.core.op import Op, OpT, Value, walk
from refc.dialects.core.types import BOOL, ElementType, TensorType, integer_type
from refc.dialects.scalar.expression import Constant, Scalar, apply, captured, constant, select
from refc.dialects.scalar.formulas.floats import Formula, is_nan
from refc.dialects.upstream import arith
from refc.dialects.upstream.affine import MixedRadix
from refc.dialects.upstream.elementwise import unsigned
from refc.lowering.rewriting import Inserter, replace

# These ops are primitives on unsigned types, but an input applies them to signless ones.
_UNSIGNED = {f"arith.{name}ui": name for name in ("div", "rem", "max", "min")}

# In MLIR an `i1` is an integer of one bit, which is 0 or -1 to a signed op.
_ON_BITS: dict[str, tuple[int, Formula]] = {
    name: (count, formula)
    for names, count, formula in (
        ("arith.addi arith.subi", 2, lambda x, y: x ^ y),
        ("arith.muli arith.minui arith.maxsi", 2, lambda x, y: x & y),
        ("arith.maxui arith.minsi", 2, lambda x, y: x | y),
        ("arith.divsi arith.divui arith.floordivsi math.ipowi", 2, lambda x, y: x | ~y),
        ("arith.ceildivsi arith.ceildivui", 2, lambda x, y: x | ~y),
        ("arith.remsi arith.remui arith.shli arith.shrui", 2, lambda x, y: x & ~y),
        ("arith.shrsi", 2, lambda x, y: x),
        ("math.absi math.ctpop", 1, lambda x: x),
        ("math.ctlz math.cttz", 1, lambda x: ~x),
    )
    for name in names.split()
}


def expand_arith(module: ModuleOp) -> None:
    """Expands the `arith` ops whose types mean something else in MLIR than in refc."""
    for op in walk(module):
        if isinstance(op, arith.Arithmetic) or op.name in _ON_BITS:
            _expand(op)
        elif isinstance(op, MixedRadix):
            op.check_fields()
            replace(op, list(map(Inserter(op).emit, op.formulas())))


def _expand(op: Op) -> None:
    types = {*op.operand_types}
    if len(types) != 1 or len(op.results) != 1:
        return
    if not all(isinstance(t, TensorType | ElementType) for t in (*types, op.result.type)):
        return
    result = _formula(op, *map(captured, op.operands))
    if result is not None and op.result.type == arith.shaped_like(op.operands[0], result.type):
        replace(op, [_Expansion(op).emit(result)])


def _formula(op: Op, *xs: Scalar) -> Scalar | None:
    """Returns None for an op that is a primitive as it stands, or that the verifier will refuse."""
    if xs[0].type is BOOL and op.name in _ON_BITS:
        count, formula = _ON_BITS[op.name]
        return formula(*xs) if len(xs) == count else None
    if op.name in _UNSIGNED and len(xs) == 2 and xs[0].type.kind == "i":
        return apply(_UNSIGNED[op.name], *map(unsigned, xs)).to(xs[0].type)
    if op.name in arith.ALL_PREDICATES and len(xs) == 2 and "predicate" in op.properties:
        predicates = dict(enumerate(arith.ALL_PREDICATES[op.name]))
        number = INT.decode(op.properties["predicate"])
        return _comparison(op.name, predicates[number], *xs) if number in predicates else None
    return _conversion(op.name, xs[0], op.element_type) if len(xs) == 1 else None


def _comparison(name: str, predicate: str, x: Scalar, y: Scalar) -> Scalar | None:
    if name == "arith.cmpi":
        if predicate[0] == "s" and x.type is BOOL:
            return apply(predicate[1:], y, x)
        is_unsigned = predicate[0] == "u" and x.type.kind == "i"
        return apply(predicate[1:], unsigned(x), unsigned(y)) if is_unsigned else None
    if not x.type.is_float:
        return None
    # An unordered comparison also holds for NaN, so it is the opposite of an ordered one.
    formulas: dict[str, Callable[[], Scalar]] = {
        "one": lambda: (x < y) | (x > y),
        "ueq": lambda: ~((x < y) | (x > y)),
        "ugt": lambda: ~(x <= y),
        "uge": lambda: ~(x < y),
        "ult": lambda: ~(x >= y),
        "ule": lambda: ~(x > y),
        "ord": lambda: x.eq(x) & y.eq(y),
        "uno": lambda: is_nan(x) | is_nan(y),
        "true": lambda: constant(True, BOOL),
        "false": lambda: constant(False, BOOL),
    }
    return formulas[predicate]() if predicate in formulas else None


def _conversion(name: str, x: Scalar, to: ElementType) -> Scalar | None:
    match name.removeprefix("arith."), x.type.kind, to.kind:
        case ("extui", "i", "i") if x.type.bits < to.bits:
            return unsigned(x).to(to)
        case ("trunci" | "index_cast", "i" | "u", "b"):
            return (x & 1).eq(1)
        case ("uitofp", "i", "f"):
            return unsigned(x).to(to)
        case ("fptoui", "f", "i"):
            return x.to(integer_type(to.bits, signed=False)).to(to)
        case ("fptosi", "f", "b"):
            return x <= -1
        case ("extsi" | "index_cast", "b", "i") | ("sitofp", "b", "f"):
            return select(x, constant(-1, to), 0)
    return None


class _Expansion(Inserter):
    """Inserts a formula with the anchor's attributes, on tensors if its operands are tensors."""

    def insert(self, op: OpT) -> OpT:
        op.attributes |= self.anchor.attributes
        return super().insert(op)

    def emit_node(self, node: Scalar) -> Value:
        first = self.anchor.operands[0]
        if isinstance(node, Constant) and isinstance(first.type, TensorType):
            type, value = arith.shaped_like(first, node.type), NumberAttr((node.bits, node.type))
            return self.insert(ConstantLike.build(type, operand=first, value=value)).result
        return super().emit_node(node)
