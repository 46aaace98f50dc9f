"""This package expands the primitives that processors lack, for every target and vector width.

Functions such as `exp` become calls of helpers made of simple arithmetic, and ops on types narrower
than a processor's own are computed in wider ones. `spec/numerics.md` states the error bounds.
"""

from collections.abc import Sequence

from refc.codegen.builder import Definition, KernelBuilder
from refc.codegen.math import exponential, integral, narrow, special, sub_byte, trigonometric
from refc.dialects import kernel
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32, ElementType, element_of, lanes_of
from refc.dialects.scalar.expression import Apply, Scalar, apply, captured, constant
from refc.dialects.scalar.formulas.elementary import logistic_argument
from refc.dialects.scalar.formulas.floats import Formula
from refc.dialects.upstream import arith

_FORMULAS: dict[str, Formula] = {
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "log": exponential.log,
    "log1p": exponential.log1p,
    "pow": exponential.power,
    "tanh": exponential.tanh,
    "cbrt": exponential.cbrt,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "atan2": trigonometric.atan2,
    "erf": special.erf,
    "erfc": special.erfc,
    "round_away": integral.round_away,
}
# These have loops or branches, so they take the builder first.
_WITH_LOOPS: dict[str, Definition] = {
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "rem": integral.float_remainder,
    "integer_power": integral.integer_power,
}
_INTEGER_DIVISIONS: dict[str, Formula] = {
    "div": integral.integer_quotient,
    "rem": integral.integer_remainder,
}


def called(b: KernelBuilder, name: str, define: Definition, args: Sequence[Value]) -> Scalar:
    """Returns a call of a helper, which `define` writes once for each type and vector width."""
    type, lanes = element_of(args[-1]), lanes_of(args[0])
    name = f"{name}_{type}x{lanes}" if lanes > 1 else f"{name}_{type}"
    result = b.call(name, args, define, names=("x", "y"))
    assert result is not None
    return result


def expand(
    b: KernelBuilder, primitive: str, args: Sequence[Value], type: ElementType
) -> Scalar | None:
    """Returns an op as a call of a helper, or computed in a wider type, or None if it can stay."""
    source, xs = element_of(args[-1]), list(map(captured, args))

    def call(name: str, formula: Formula) -> Scalar:
        return called(b, name, lambda _, *parameters: formula(*parameters), args)

    if primitive in ("select", "bitcast"):
        return None
    if primitive == "convert" and narrow.is_narrow(source):
        return call("f32_from", narrow.to_f32).to(type)
    if primitive == "convert" and narrow.is_narrow(type):
        return call(f"{type}_from", lambda x: narrow.from_f32(narrow.to_odd_f32(x), type))
    if narrow.is_narrow(source):
        return apply(primitive, *map(narrow.widened, xs)).to(type)
    if sub_byte.is_sub_byte(source) or sub_byte.is_sub_byte(type):
        return sub_byte.compute(primitive, xs, type)
    if primitive in _INTEGER_DIVISIONS and _divides_integer_vectors(args[1]):
        return call(primitive, _INTEGER_DIVISIONS[primitive])
    if primitive in _FORMULAS:
        return call(primitive, _FORMULAS[primitive])
    if primitive in _WITH_LOOPS and (source.is_float or primitive != "rem"):
        return called(b, primitive, _WITH_LOOPS[primitive], args)
    return None


def recognised(b: KernelBuilder, node: Scalar) -> Scalar | None:
    """Returns a call of a shorter formula if `node` is a logistic, or GELU's `1 + erf(x)`."""
    if node.type is F32 and (argument := logistic_argument(node)) is not None:
        return called(
            b, "logistic", lambda _, x: exponential.logistic_of_f32(x), [b.emit(argument)]
        )
    if isinstance(node, Apply) and node.primitive == "add" and node.type is F32:
        for one, term in (node.args, node.args[::-1]):
            if isinstance(term, Apply) and term.primitive == "erf" and one is constant(1, F32):
                x = b.emit(term.args[0])
                return called(b, "erf_plus_one", lambda _, x: special.erf_plus_one(x), [x])
    return None


def _divides_integer_vectors(divisor: Value) -> bool:
    """Returns whether floats should do a division. LLVM turns one by a constant into a product."""
    type, op = element_of(divisor), divisor.owner
    is_constant = isinstance(op, kernel.Splat) and isinstance(op.value.owner, arith.Constant)
    return type.is_integer and type.bits <= 32 and lanes_of(divisor) > 1 and not is_constant
