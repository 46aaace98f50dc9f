"""The `arith` and `math` ops that are no primitive of refc's. Each is read as a formula of those.

MLIR's integers have no sign, so its unsigned ops are among them: refc reads `i32` as signed.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.rewriter import InsertPoint, Rewriter

from refc.dialects.chlo.elementwise import ConstantLike
from refc.dialects.core import syntax
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.kinds import INT
from refc.dialects.core.op import Op, Operands, Value
from refc.dialects.core.types import BOOL, F32, ElementType, TensorType, integer_type
from refc.dialects.scalar.expression import Constant, Scalar, apply, captured, constant, select
from refc.dialects.scalar.formulas import elementary
from refc.dialects.scalar.formulas.floats import Formula, at_least, is_nan
from refc.dialects.upstream import arith
from refc.dialects.upstream.expressions import Emitter
from refc.dialects.upstream.scalars import unsigned
from refc.lowering.read.retired import Retired


def _as_unsigned(formula: Formula) -> Formula:
    return lambda *xs: formula(*map(unsigned, xs)).to(xs[0].type)


def _rounded_quotient(x: Scalar, y: Scalar, step: int) -> Scalar:
    """Towards +infinity for a step of 1, and -infinity for -1."""
    quotient, rest = apply("div", x, y), apply("rem", x, y)
    is_negative = (rest < 0) ^ (y < 0)
    is_short = ~rest.eq(0) & (is_negative if step < 0 else ~is_negative)
    return select(is_short, quotient + step, quotient)


def _ignoring_nan(primitive: str, x: Scalar, y: Scalar) -> Scalar:
    return select(is_nan(x), y, select(is_nan(y), x, apply(primitive, x, y)))


def _logarithm(base: int) -> Formula:
    return at_least(F32)(lambda x: apply("log", x) / math.log(base))


# The number of operands, their kind, and the formula.
_DERIVED: dict[str, tuple[int, str, Formula]] = {
    "arith.maxnumf": (2, "f", partial(_ignoring_nan, "max")),
    "arith.minnumf": (2, "f", partial(_ignoring_nan, "min")),
    "arith.ceildivsi": (2, "i", partial(_rounded_quotient, step=1)),
    "arith.floordivsi": (2, "i", partial(_rounded_quotient, step=-1)),
    "arith.ceildivui": (2, "iu", _as_unsigned(partial(_rounded_quotient, step=1))),
    "math.cttz": (1, "iu", lambda x: apply("popcount", ~x & (x - 1))),
    "math.trunc": (1, "f", lambda x: select(x < 0, apply("ceil", x), apply("floor", x))),
    "math.exp2": (1, "f", lambda x: apply("pow", 2, x)),
    "math.log2": (1, "f", _logarithm(2)),
    "math.log10": (1, "f", _logarithm(10)),
    **{
        f"math.{name}": (1, "f", getattr(elementary, name))
        for name in ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh")
    },
}
_ON_SIGNED = {
    f"arith.{name}ui": (2, "i", _as_unsigned(partial(apply, name)))
    for name in ("div", "rem", "max", "min")
}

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


class _Derived(Retired):
    """One that is left for the verifier has the wrong operands."""

    result_accepts = Attribute
    arguments = Operands(Attribute)

    def check(self) -> None:
        self.require(False, "it takes as many operands as it needs, of its result's type and kind")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return syntax.parse_rest(cls, parser, arith.parse_flagged_operands(parser), {})


DERIVED_OPS = [type(name, (_Derived,), {"name": name}) for name in _DERIVED]


def expand_arithmetic(op: Op) -> None:
    """Runs before the verifier, so it leaves alone whatever it does not recognise."""
    types = {*op.operand_types}
    if not isinstance(op, arith.Arithmetic | _Derived) or len(types) != 1 or len(op.results) != 1:
        return
    if not all(isinstance(t, TensorType | ElementType) for t in (*types, op.result.type)):
        return
    result = _formula(op, *map(captured, op.operands))
    if result is not None and op.result.type == arith.shaped_like(op.operands[0], result.type):
        op.result.replace_all_uses_with(_Shaped(op).emit(result))
        Rewriter.erase_op(op)


def _formula(op: Op, *xs: Scalar) -> Scalar | None:
    if xs[0].type is BOOL and op.name in _ON_BITS:
        count, formula = _ON_BITS[op.name]
        return formula(*xs) if len(xs) == count else None
    if entry := _DERIVED.get(op.name) or _ON_SIGNED.get(op.name):
        count, kinds, formula = entry
        return formula(*xs) if len(xs) == count and xs[0].type.kind in kinds else None
    if op.name in arith.ALL_PREDICATES and len(xs) == 2 and "predicate" in op.properties:
        words = dict(enumerate(arith.ALL_PREDICATES[op.name]))
        number = INT.decode(op.properties["predicate"])
        return _comparison(op.name, words[number], *xs) if number in words else None
    return _conversion(op.name, xs[0], op.element_type) if len(xs) == 1 else None


def _comparison(name: str, word: str, x: Scalar, y: Scalar) -> Scalar | None:
    if name == "arith.cmpi":
        if word[0] == "s" and x.type is BOOL:
            return apply(word[1:], y, x)
        is_unsigned = word[0] == "u" and x.type.kind == "i"
        return apply(word[1:], unsigned(x), unsigned(y)) if is_unsigned else None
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
    return formulas[word]() if word in formulas else None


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


class _Shaped(Emitter):
    """Emits a formula before `op`, on tensors if its operands are."""

    def __init__(self, op: Op) -> None:
        super().__init__(self._place)
        self._op = op

    def _place(self, new: Op) -> None:
        new.location = self._op.location
        new.attributes |= self._op.attributes
        Rewriter.insert_op(new, InsertPoint.before(self._op))

    def emit_node(self, node: Scalar) -> Value:
        first = self._op.operands[0]
        if isinstance(node, Constant) and isinstance(first.type, TensorType):
            value = NumberAttr((node.bits, node.type))
            splat = ConstantLike.build(
                arith.shaped_like(first, node.type), operand=first, value=value
            )
            return self.insert(splat).result
        return super().emit_node(node)
