"""This module defines the `affine` ops on indices, and turns affine maps into expressions."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import AffineMapAttr
from xdsl.ir import Operation
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.kinds import INTS, Kind
from refc.dialects.core.op import Op, Operand, Operands, Property, define_op
from refc.dialects.core.types import INDEX, ElementType
from refc.dialects.scalar.expression import (
    Index,
    Scalar,
    apply,
    as_scalar,
    captured,
    constant,
    select,
)
from refc.dialects.scalar.indices import ravel
from refc.dialects.scalar.ranges import bounds
from refc.dialects.upstream.elementwise import ScalarOp
from refc.dialects.upstream.mixed_lists import check_mixed, mixed, parse_mixed

MAP = Kind[AffineMap](
    "an affine map", lambda a: a.data if isinstance(a, AffineMapAttr) else None, AffineMapAttr
)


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
    """Returns an affine expression as an index. Divisors are positive, as MLIR demands."""
    match index:
        case AffineDimExpr(position):
            return dims[position]
        case AffineSymExpr(position):
            return symbols[position]
        case AffineConstantExpr(value):
            return constant(value)
    assert isinstance(index, AffineBinaryOpExpr)
    return _AFFINE[index.kind](affine(index.lhs, dims, symbols), affine(index.rhs, dims, symbols))


class _Affine(ScalarOp):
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


define_op("affine.apply", _Affine)
define_op("affine.min", _Affine, combiner="min")
define_op("affine.max", _Affine, combiner="max")


class MixedRadix(Op):
    """Converts between an index and its digits. The basis may leave out the size of the first.

    `expand-arith` replaces the op by its `formulas`.
    """

    print = Operation.print
    result_accepts = ElementType
    static_basis = Property(INTS)

    def inner_sizes(self, count: int) -> list[Index]:
        """Returns the sizes of all but the first of `count` digits."""
        numbers, values = self.static_basis, self.group("basis")
        self.require({*self.operand_types, *self.result_types} == {INDEX}, "it is on indices")
        self.require(count and len(numbers) in (count - 1, count), "its basis suits its digits")
        check_mixed(self, numbers, values, len(numbers))
        sizes = mixed(numbers, map(captured, values))
        return list(map(as_scalar, sizes[len(sizes) - count + 1 :]))

    def formulas(self) -> list[Index]:
        raise NotImplementedError

    @classmethod
    def parse_basis(cls, parser: Parser) -> dict[str, Any]:
        numbers, values = parse_mixed(parser, parser.Delimiter.PAREN)
        parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return {"static_basis": numbers, "basis": values}


class Linearize(MixedRadix):
    name = "affine.linearize_index"
    digits = Operands(ElementType)
    basis = Operands(ElementType)

    def formulas(self) -> list[Index]:
        return [ravel(map(captured, self.digits), [1, *self.inner_sizes(len(self.digits))])]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        parser.parse_optional_keyword("disjoint")
        _, digits = parse_mixed(parser)
        parser.parse_keyword("by")
        basis = cls.parse_basis(parser)
        return cls.build(parser.parse_type(), digits=digits, **basis)


class Delinearize(MixedRadix):
    name = "affine.delinearize_index"
    result_count = None
    index = Operand(ElementType)
    basis = Operands(ElementType)

    def formulas(self) -> list[Index]:
        rest, digits = captured(self.index), []
        for size in reversed(self.inner_sizes(len(self.results))):
            digits.append(_modulo(rest, size))
            rest = _floor_div(rest, size)
        return [rest, *reversed(digits)]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        index = parser.resolve_operand(parser.parse_unresolved_operand(), INDEX)
        parser.parse_keyword("into")
        basis = cls.parse_basis(parser)
        return cls.build(*syntax.parse_types(parser), index=index, **basis)
