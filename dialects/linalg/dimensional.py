"""This module defines the linalg ops that name dimensions in place of maps, and `linalg.map`."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from xdsl.ir import Block, Region
from xdsl.ir.affine import AffineMap
from xdsl.parser import Parser

from refc.dialects import linalg
from refc.dialects.core import syntax
from refc.dialects.core.constraints import equal_shape, rank_of, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT, INTS, read_int
from refc.dialects.core.op import Op, Property
from refc.dialects.core.types import ElementType, TensorType, element_of
from refc.dialects.linalg.loops import DestinationStyle, Looping, WithBody, projection
from refc.dialects.scalar.expression import Scalar
from refc.dialects.scalar.primitives import converted
from refc.dialects.upstream.tensor.bodies import Iteration
from refc.elements import Array


def _without(op: Op, rank: int, dimensions: Sequence[int]) -> AffineMap:
    kept = [d for d in range(rank) if d not in dimensions]
    op.require(len(kept) + len(dimensions) == rank, "its dimensions are distinct and in range")
    return projection(rank, kept)


class _Moving(Looping):
    arity = 1
    has_more_regions = True  # The generic syntax spells out the body that the name implies.

    def step(self, iteration: Iteration, xs: Sequence[Scalar]) -> Sequence[Scalar]:
        self.require(xs[0].type is self.element_type, "the element type is kept")
        return xs[:1]


class Transpose(_Moving):
    name = "linalg.transpose"
    permutation = Property(INTS, "permutation")

    @property
    def maps(self) -> Sequence[AffineMap]:
        rank = self.type.rank
        self.require(sorted(self.permutation) == list(range(rank)), "it permutes the dimensions")
        return [AffineMap.identity(rank), projection(rank, self.permutation)]


class Broadcast(_Moving):
    name = "linalg.broadcast"
    dimensions = Property(INTS, "dimensions")

    @property
    def maps(self) -> Sequence[AffineMap]:
        return [_without(self, self.type.rank, self.dimensions), AffineMap.identity(self.type.rank)]


class _WithPayload(WithBody):
    """The body follows this op, or is one op that it names first, as in `{ arith.addf }`."""

    passes_outs: ClassVar[bool]  # The named op takes the outs too, ahead of the ins.

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        payload = None
        if parser.parse_optional_punctuation("{"):
            position, name = parser.pos, parser.parse_identifier()
            payload, attributes = parser.ctx.get_op(name), parser.parse_optional_attr_dict()
            parser.parse_punctuation("}")
        op = cls.parse_operands(parser, {})
        op.attributes |= parser.parse_optional_attr_dict()
        if payload is None:
            op.add_region(parser.parse_region(syntax.parse_arguments(parser)))
            return op
        if not issubclass(payload, Op):
            parser.raise_error(f"unknown or unsupported op {name}", position)
        if not all(isinstance(type, TensorType) for type in op.operand_types):
            parser.raise_error(f"{cls.name} takes tensors", position)
        block, count = Block(arg_types=map(element_of, op.operands)), len(op.ins)
        operands = [*(block.args[count:] if cls.passes_outs else ()), *block.args[:count]]
        inner = syntax.assemble(payload, operands, block.arg_types[count:], attributes)
        block.add_ops([inner, linalg.Yield.build(values=inner.results)])
        op.add_region(Region(block))
        return op


class Map(_WithPayload):
    name = "linalg.map"
    passes_outs = False

    @property
    def maps(self) -> Sequence[AffineMap]:
        return [AffineMap.identity(self.type.rank)] * len(self.operands)

    def taken(self, elements: list[ElementType]) -> list[ElementType]:
        """Until 2025 the body took no element of the out."""
        return elements if len(self.body.args) > len(self.ins) else elements[: len(self.ins)]


class Reduce(_WithPayload):
    name = "linalg.reduce"
    passes_outs = True
    dimensions = Property(INTS, "dimensions")

    @property
    def maps(self) -> Sequence[AffineMap]:
        rank = rank_of(self.operands[0])
        kept = _without(self, rank, self.dimensions)
        return [AffineMap.identity(rank)] * len(self.ins) + [kept] * len(self.outs)


def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


class Softmax(DestinationStyle):
    name = "linalg.softmax"
    dimension = Property(INT)

    def check(self) -> None:
        super().check()
        kinds = [(rank_of(x), element_of(x).kind) for x in self.operands]
        fits = len(self.ins) == 1 and kinds == [(self.type.rank, "f")] * 2
        self.require(fits, "it takes and gives floats of one shape")
        self.require(element_of(self.ins[0]) is self.element_type, "the element type is kept")
        self.require(0 <= self.dimension < self.type.rank, "the dimension is in range")
        equal_shape(self, *map(shape_of, self.operands))

    def evaluate(self, env: Interpreter) -> Any:
        env.require_equal(self, *(x.shape for x in env.all(self.operands)))
        x = converted(env[self.ins[0]], self.working_type)
        return [converted(softmax(x, self.dimension), self.element_type)]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        parser.parse_keyword("dimension")
        with parser.in_parens():
            attributes["dimension"] = INT.encode(read_int(parser))
        op = cls.parse_operands(parser, attributes)
        op.parse_results(parser)
        return op
