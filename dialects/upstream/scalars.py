"""Ops that are a formula of scalars: `affine.apply`, and some of `arith`, `math` and `complex`."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, ClassVar, Self

import numpy as np
from xdsl.ir import Attribute, Operation
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineSymExpr,
)
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import attribute_kind, list_kind
from refc.dialects.core.op import Op, Operands, Property
from refc.dialects.core.types import (
    BOOL,
    F32,
    F64,
    INDEX,
    ElementType,
    TensorType,
    element_of,
    integer_type,
    tensor_type,
)
from refc.dialects.linalg.generic import MAP
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import (
    Constant,
    Index,
    Scalar,
    apply,
    captured,
    complex_of,
    constant,
    select,
)
from refc.dialects.scalar.formulas import complex_arithmetic, complex_functions
from refc.dialects.scalar.formulas.floats import is_infinite, is_nan
from refc.dialects.scalar.ranges import bounds
from refc.dialects.upstream.arith import parse_flagged_operands
from refc.dialects.upstream.expressions import expression_of
from refc.elements import info_of

_LARGEST_MULTIPLIED_POWER = 4


def unsigned(x: Scalar) -> Scalar:
    return x.to(integer_type(x.type.bits, signed=False)) if x.type.kind == "i" else x


def _floor_div(x: Index, y: Index) -> Index:
    return x // y if bounds(x)[0] >= 0 else x // y - (x % y < 0).to(INDEX)


def _modulo(x: Index, y: Index) -> Index:
    return x % y if bounds(x)[0] >= 0 else select(x % y < 0, x % y + y, x % y)


_AFFINE: dict[AffineBinaryOpKind, Callable[[Index, Index], Index]] = {
    AffineBinaryOpKind.Add: partial(apply, "add"),
    AffineBinaryOpKind.Mul: partial(apply, "mul"),
    AffineBinaryOpKind.Mod: _modulo,
    AffineBinaryOpKind.FloorDiv: _floor_div,
    AffineBinaryOpKind.CeilDiv: lambda x, y: _floor_div(x + y - 1, y),
}


def affine(index: AffineExpr, dims: Sequence[Index], symbols: Sequence[Index] = ()) -> Index:
    """Divisors are positive, as MLIR demands."""
    match index:
        case AffineDimExpr(position):
            return dims[position]
        case AffineSymExpr(position):
            return symbols[position]
        case AffineConstantExpr(value):
            return constant(value)
    assert isinstance(index, AffineBinaryOpExpr)
    return _AFFINE[index.kind](affine(index.lhs, dims, symbols), affine(index.rhs, dims, symbols))


class ScalarFormula(Op):
    """On tensors, it applies to each element."""

    print = Operation.print
    result_accepts = ElementType | TensorType
    arguments = Operands(ElementType | TensorType)

    def formula(self, *xs: Scalar) -> Scalar:
        raise NotImplementedError

    def evaluate(self, env: Interpreter) -> Any:
        env.require_equal(self, *(np.shape(env[x]) for x in self.operands))
        known = {captured(x): env[x] for x in self.operands}
        [result] = evaluate([self.formula(*map(expression_of, self.operands))], known)
        return np.broadcast_to(result, np.broadcast_shapes(*map(np.shape, known.values())))


class _Affine(ScalarFormula):
    combiner: ClassVar[str | None] = None
    map = Property(MAP)

    def check(self) -> None:
        indices = (INDEX,) * (self.map.num_dims + self.map.num_symbols)
        fits = self.operand_types == indices and self.result.type is INDEX
        self.require(fits, "it takes an index for each dimension and symbol, and gives one")
        count = len(self.map.results)
        self.require(count == 1 or (count and self.combiner), "its map gives one index")

    def formula(self, *xs: Scalar) -> Scalar:
        dims, symbols = xs[: self.map.num_dims], xs[self.map.num_dims :]
        indices = [affine(index, dims, symbols) for index in self.map.results]
        return reduce(partial(apply, self.combiner), indices) if self.combiner else indices[0]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = {"map": parser.parse_attribute()}
        operands = syntax.parse_operands_in_parens(parser)
        if parser.parse_optional_punctuation("["):
            operands += syntax.parse_operands(parser)
            parser.parse_punctuation("]")
        values = [parser.resolve_operand(operand, INDEX) for operand in operands]
        return syntax.assemble(cls, values, [INDEX], attributes | parser.parse_optional_attr_dict())


class AffineApply(_Affine):
    name = "affine.apply"


class AffineMin(_Affine):
    name = "affine.min"
    combiner = "min"


class AffineMax(_Affine):
    name = "affine.max"
    combiner = "max"


class _Tabled(ScalarFormula):
    kinds: ClassVar[Sequence[str]]  # of each operand, and then of the result
    meaning: ClassVar[Callable[..., Scalar]]

    def check(self) -> None:
        values = (*self.operands, self.result)
        self.require(len(values) == len(self.kinds), f"it has {len(self.kinds) - 1} operands")
        pairs = zip(values, self.kinds, strict=True)
        self.require(all(element_of(x).kind in kinds for x, kinds in pairs), "types suit it")
        shapes = {x.type.shape if isinstance(x.type, TensorType) else None for x in values}
        self.require(len(shapes) == 1, "its operands and its result have one shape")
        if "scaling" in self.name:
            self.require(str(element_of(self.operands[1])) == "f8E8M0FNU", "its scale is f8E8M0FNU")
        gives = self.formula(*map(captured, self.operands)).type
        self.require(gives is self.element_type, f"it gives {gives}")

    def formula(self, *xs: Scalar) -> Scalar:
        return type(self).meaning(self.element_type, *xs)

    @classmethod
    def _implied(cls, first: Attribute) -> Attribute:
        if isinstance(first, TensorType):
            return tensor_type(first.shape, BOOL) if cls.kinds[-1] == "b" else first
        if isinstance(first, ElementType) and first.is_complex and cls.kinds[-1] == "f":
            return first.part
        return BOOL if cls.kinds[-1] == "b" else first

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """`: A`, `: A, B` or `: A, B to C`. A test gives booleans, and `abs` a real number."""
        operands, attributes = parse_flagged_operands(parser), parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        types = syntax.parse_types(parser)
        result = (
            parser.parse_type() if parser.parse_optional_keyword("to") else cls._implied(types[0])
        )
        types += types[-1:] * (len(operands) - len(types))
        values = parser.resolve_operands(operands, types, parser.pos)
        return syntax.assemble(cls, values, [result], attributes)


def _power(_: ElementType, x: Scalar, n: Scalar) -> Scalar:
    if n.known is not None and 0 < n.known <= _LARGEST_MULTIPLIED_POWER:
        return reduce(partial(apply, "mul"), [x] * n.known)
    # A float may not hold the exponent's last bit, which decides the sign.
    wide = x.to(F64 if x.type is F64 else F32)
    size = apply("pow", abs(wide), n.to(wide.type))
    return select((n & 1).eq(1), apply("copysign", size, wide), size).to(x.type)


def _scaled(primitive: str, to: ElementType, x: Scalar, scale: Scalar) -> Scalar:
    wide = F64 if F64 in (to, x.type) else F32
    return apply(primitive, x.to(wide), scale.to(wide)).to(to)


def _on_complex(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda to, *xs: function(*(x.to(to) for x in xs))


def _as_is(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda _, *xs: function(*xs)


def _is_normal(x: Scalar) -> Scalar:
    return (abs(x) >= float(info_of(x.type.dtype).smallest_normal)) & ~is_infinite(x)


def _are_equal(z: Scalar, w: Scalar) -> Scalar:
    return z.real.eq(w.real) & z.imag.eq(w.imag)


_TABLE: dict[str, tuple[Sequence[str], Callable[..., Scalar]]] = {
    "math.fpowi": (("f", "iu", "f"), _power),
    "arith.index_castui": (("biu", "iu"), lambda to, x: unsigned(x).to(to)),
    "tensor.bitcast": (
        ("iuf", "iuf"),
        lambda to, x: x.bitcast(to) if to.bits == x.type.bits else x,
    ),
    "arith.scaling_extf": ("fff", partial(_scaled, "mul")),
    "arith.scaling_truncf": ("fff", partial(_scaled, "div")),
    "complex.add": ("ccc", _on_complex(partial(apply, "add"))),
    "complex.sub": ("ccc", _on_complex(partial(apply, "sub"))),
    "complex.mul": ("ccc", _on_complex(partial(apply, "mul"))),
    "complex.div": ("ccc", _on_complex(complex_arithmetic.divide)),
    "complex.neg": ("cc", _on_complex(partial(apply, "neg"))),
    "complex.pow": ("ccc", _on_complex(complex_functions.power)),
    "complex.powi": ("cic", _on_complex(complex_functions.power)),
    "complex.atan2": ("ccc", _on_complex(complex_functions.atan2)),
    "complex.abs": ("cf", _as_is(complex_arithmetic.modulus)),
    "complex.angle": ("cf", lambda _, z: apply("atan2", z.imag, z.real)),
    "complex.eq": ("ccb", _as_is(_are_equal)),
    "complex.neq": ("ccb", lambda _, z, w: ~_are_equal(z, w)),
    **{
        f"complex.{name}": ("cc", _on_complex(getattr(complex_arithmetic, name)))
        for name in ("conj", "sign", "sqrt", "rsqrt")
    },
    **{
        f"complex.{name}": ("cc", _on_complex(getattr(complex_functions, name)))
        for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "tanh")
    },
    "math.isnan": ("fb", _as_is(is_nan)),
    "math.isinf": ("fb", _as_is(is_infinite)),
    "math.isfinite": ("fb", lambda _, x: ~(is_nan(x) | is_infinite(x))),
    "math.isnormal": ("fb", _as_is(_is_normal)),
}
TABLED_OPS = [
    type(name, (_Tabled,), {"name": name, "kinds": kinds, "meaning": meaning})
    for name, (kinds, meaning) in _TABLE.items()
]


class ComplexConstant(ScalarFormula):
    name = "complex.constant"
    value = Property(list_kind(attribute_kind(NumberAttr)))

    def check(self) -> None:
        fits = self.element_type.is_complex and self.result.type is self.element_type
        parts = [part.element for part in self.value]
        self.require(
            fits and not self.operands and parts == [self.element_type.part] * 2,
            "it has the two parts",
        )

    def formula(self, *xs: Scalar) -> Scalar:
        return complex_of(*(Constant(part.element, (), part.data[0]) for part in self.value))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return syntax.parse_rest(cls, parser, [], {"value": parser.parse_attribute()})
