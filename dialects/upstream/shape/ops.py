"""This module defines the ops of the `shape` dialect, and two like them that StableHLO once had."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from xdsl.ir import Attribute
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import DENSE, FLAG, INT, STRING, read_ints
from refc.dialects.core.op import Body, Op, Operand, Property, Terminator, define_op
from refc.dialects.core.traits import PURE, RECURSIVE_EFFECTS, UNKNOWN_EFFECTS
from refc.dialects.core.types import BOOL, INDEX
from refc.dialects.scalar.expression import (
    ONE,
    TRUE,
    ZERO,
    Index,
    Scalar,
    all_of,
    constant,
    maximum,
    minimum,
    product,
    select,
)
from refc.dialects.upstream import scf
from refc.dialects.upstream.shape.base import Require, ShapeOp, WitnessType, suits

Extents = list[Index]


def _columns(shapes: Sequence[Extents]) -> list[tuple[Index, ...]]:
    """Returns the sizes that meet in each dimension, when the shapes are aligned at their ends."""
    return list(zip_longest(*map(reversed, shapes), fillvalue=ONE))[::-1]


def _stretched(first: Index, second: Index) -> Index:
    if second is ONE or first.known not in (None, 1):
        return first
    return second if second.known is not None else select(first.eq(1), second, first)


def _stretches(size: Index, to: Index) -> Scalar:
    return size.eq(1) | size.eq(to)


def _broadcast(require: Require, *shapes: Extents) -> Extents:
    sizes = [reduce(_stretched, column) for column in _columns(shapes)]
    for column, common in zip(_columns(shapes), sizes, strict=True):
        for size in column:
            fits = _stretches(size, common)
            require(fits, "cannot broadcast the sizes {0} and {1}", common, size)
    return sizes


def _is_broadcastable(require: Require, *shapes: Extents) -> Scalar:
    columns = _columns(shapes)
    return all_of(_stretches(x, reduce(_stretched, column)) for column in columns for x in column)


def _are_equal(require: Require, first: Extents, *others: Extents) -> Scalar:
    if any(len(other) != len(first) for other in others):
        return ~TRUE
    return all_of(equal for other in others for equal in map(Scalar.eq, first, other))


def _require_equal(require: Require, *shapes: Extents) -> Extents:
    require(_are_equal(require, *shapes), "needs equal shapes")
    return shapes[0]


def extent(require: Require, shape: Extents, d: Index) -> Index:
    require((d >= 0) & (d < len(shape)), f"has the dimension {{0}} in a rank of {len(shape)}", d)
    chosen = ZERO
    for position, size in enumerate(shape):
        chosen = select(d.eq(position), size, chosen)
    return chosen


def _floor_divide(require: Require, x: Index, y: Index) -> Index:
    require(y.ne(0), "divides by zero")
    return x // y - ((x % y).ne(0) & (x < 0).ne(y < 0)).to(INDEX)


def _reshape_shape(require: Require, count: Index, shape: Extents) -> Extents:
    """Returns `shape`, with a -1 replaced by the size that makes it hold `count` elements."""
    given = product(select(size.eq(-1), 1, size) for size in shape)
    return [select(size.eq(-1), count // maximum(given, 1), size) for size in shape]


def _require_reshapable(require: Require, count: Index, shape: Extents) -> None:
    open_sizes = sum((size.eq(-1).to(INDEX) for size in shape), ZERO)
    is_valid = all_of(size >= -1 for size in shape) & (open_sizes <= 1)
    fits = product(_reshape_shape(require, count, shape)).eq(count)
    require(is_valid & fits, "has a shape that cannot hold {0} elements", count)


def _define(name: str, takes: str, gives: str, formula: Callable[..., Any]) -> None:
    """Defines an op. One that gives a witness may raise, so it stays even if nothing uses it."""

    def method(self: Op, require: Require, *arguments: Any) -> Any:
        result = formula(require, *arguments)
        return TRUE if gives == "w" else result

    traits = UNKNOWN_EFFECTS if gives == "w" else PURE
    define_op(name, ShapeOp, takes=takes, gives=gives, traits=traits, formula=method)


_define("shape.shape_of", "T", "S", lambda _, shape: shape)
_define("shape.dim", "Tn", "n", extent)
_define("shape.get_extent", "Sn", "n", extent)
_define("shape.rank", "S", "n", lambda _, shape: constant(len(shape)))
_define("shape.num_elements", "S", "n", lambda _, shape: product(shape))
_define("shape.from_extents", "n*", "S", lambda _, *sizes: list(sizes))
_define("shape.from_extent_tensor", "S", "S", lambda _, shape: shape)
_define("shape.to_extent_tensor", "S", "S", lambda _, shape: shape)
_define("shape.index_to_size", "i", "n", lambda _, size: size)
_define("shape.size_to_index", "n", "i", lambda _, size: size)
_define("shape.concat", "SS", "S", lambda _, first, second: first + second)
_define("shape.any", "S*", "S", lambda _, first, *others: first)
_define("shape.broadcast", "S*", "S", _broadcast)
_define("shape.is_broadcastable", "S*", "b", _is_broadcastable)
_define("shape.shape_eq", "S*", "b", _are_equal)
_define("shape.add", "nn", "n", lambda _, x, y: x + y)
_define("shape.mul", "nn", "n", lambda _, x, y: x * y)
_define("shape.div", "nn", "n", _floor_divide)
_define("shape.max", "nn", "n", lambda _, x, y: maximum(x, y))
_define("shape.min", "nn", "n", lambda _, x, y: minimum(x, y))
_define("shape.cstr_broadcastable", "S*", "w", _broadcast)
_define("shape.cstr_eq", "S*", "w", _require_equal)
_define("shape.assuming_all", "w*", "w", lambda _, *witnesses: None)
_define("stablehlo.compute_reshape_shape", "nS", "S", _reshape_shape)
_define("stablehlo.cstr_reshapable", "nS", "w", _require_reshapable)


class SplitAt(ShapeOp):
    name = "shape.split_at"
    takes, gives, result_count = "Sn", "SS", 2

    def formula(self, require: Require, *arguments: Any) -> Any:
        shape, at = arguments
        if at.known is None:
            raise self.error("is supported only at a constant index")
        require(constant(abs(at.known) <= len(shape), BOOL), "has the index {0} out of range", at)
        return shape[: at.known], shape[at.known :]


class ConstShape(ShapeOp):
    name = "shape.const_shape"
    takes, gives = "", "S"
    shape = Property(DENSE)

    def check(self) -> None:
        super().check()
        self.require(suits("S", self.shape.type), "the shape is a vector of integers")

    def formula(self, require: Require, *arguments: Any) -> Any:
        return list(map(constant, self.shape.array))

    @classmethod
    def parse_literals(cls, parser: Parser) -> dict[str, Attribute]:
        return {"shape": DenseAttr.of(np.array(read_ints(parser), np.int64), INDEX)}


class ConstSize(ShapeOp):
    name = "shape.const_size"
    takes, gives = "", "n"
    value = Property(INT)

    def formula(self, require: Require, *arguments: Any) -> Any:
        return constant(self.value)


class ConstWitness(ShapeOp):
    name = "shape.const_witness"
    takes, gives = "", "w"
    traits = UNKNOWN_EFFECTS
    passing = Property(FLAG)

    def formula(self, require: Require, *arguments: Any) -> Any:
        require(constant(self.passing, BOOL), "does not pass")
        return TRUE


class CstrRequire(ShapeOp):
    name = "shape.cstr_require"
    takes, gives = "b", "w"
    traits = UNKNOWN_EFFECTS
    msg = Property(STRING)

    def formula(self, require: Require, *arguments: Any) -> Any:
        require(arguments[0], f"failed: {self.msg}")
        return TRUE


class AssumingYield(Terminator):
    name = "shape.assuming_yield"


class Assuming(scf.Yielding):
    """Runs its region, which may rely on the constraints behind the witness."""

    name = "shape.assuming"
    traits = RECURSIVE_EFFECTS
    result_accepts = Attribute
    terminator = AssumingYield
    witness = Operand(WitnessType)
    body = Body()

    def evaluate(self, env: Interpreter) -> Any:
        return env.run(self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        witness = parser.resolve_operand(parser.parse_unresolved_operand(), WitnessType(None))
        types, body = syntax.parse_result_types(parser), scf.parse_block(parser)
        if not types and not isinstance(body.last_op, AssumingYield):
            body.add_op(AssumingYield.build())
        op = cls.build(*types, witness=witness, body=body)
        return syntax.parse_attributes_of(op, parser)
