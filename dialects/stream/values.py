"""Stream ops that make resources as values, before any has a place in memory."""

from itertools import accumulate
from typing import Any, Self

import numpy as np
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INTS, read_ints
from refc.dialects.core.op import Operand, Operands, Property, Value
from refc.dialects.core.traits import ALLOCATES
from refc.dialects.core.types import INDEX, ElementType
from refc.dialects.iree.assembly import Piece, resolve, write
from refc.dialects.stream.memory import Resource
from refc.dialects.stream.resources import Load, scalar_bytes
from refc.dialects.stream.syntax import (
    ON,
    StreamOp,
    joined,
    parse_affinity,
    parse_listed,
    when,
)
from refc.dialects.stream.types import ResourceType

_ALIGNMENT = 64  # Packed slices start at multiples of this many bytes, as IREE's do by default.


class AsyncClone(StreamOp):
    """Gives the same bytes in storage of their own."""

    name = "stream.async.clone"
    form = f"{ON} $source : sized($source) -> made($size) attributes"
    traits = ALLOCATES
    result_accepts = ResourceType
    source = Operand(ResourceType)
    size = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.source].range(self, 0, int(env[self.size])).clone(self)


class AsyncTransfer(AsyncClone):
    """Gives the same bytes on another device, or with another lifetime."""

    name = "stream.async.transfer"
    form = f"{ON} $source : sized($source) peer($from) -> peer($to) made($size) attributes"


class AsyncCast(AsyncClone):
    """Gives the same resource another lifetime."""

    name = "stream.async.cast"

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.source]


class AsyncSlice(AsyncClone):
    name = "stream.async.slice"
    form = f"{ON} $source [ $offset to $end ] : sized($source) -> made($size) attributes"
    offset = Operand(ElementType)
    end = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.source].range(self, *env.ints([self.offset, self.size])).clone(self)


class AsyncSplat(StreamOp):
    """Gives bytes that repeat those of a scalar."""

    name = "stream.async.splat"
    form = f"{ON} $value : type($value) -> made($size) attributes"
    result_accepts = ResourceType
    value = Operand(ElementType)
    size = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        resource = Resource.fresh(self, int(env[self.size]))
        resource.fill(self, scalar_bytes(env, self.value))
        return resource


class AsyncLoad(Load):
    name = "stream.async.load"


class Pack(StreamOp):
    """Gives the size of an arena, and an offset for each slice. Here no two slices share bytes."""

    name = "stream.resource.pack"
    result_count = None
    result_accepts = ElementType
    offset = Operands(ElementType)
    sizes = Operands(ElementType)
    lifetime_intervals = Property(INTS)

    def check(self) -> None:
        count = len(self.sizes)
        fits = (
            self.result_types == (INDEX,) * (count + 1)
            and len(self.lifetime_intervals) == 2 * count
        )
        self.require(fits, "each slice has a live range, and gives an index")

    def evaluate(self, env: Interpreter) -> Any:
        sizes = (-(-size // _ALIGNMENT) * _ALIGNMENT for size in env.ints(self.sizes))
        *offsets, end = accumulate(sizes, initial=sum(env.ints(self.offset)))
        return list(np.array([end, *offsets], np.int64))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def piece() -> tuple[tuple[int, ...], Value]:
            interval = read_ints(parser)
            parser.parse_punctuation("=")
            return interval, resolve(parser, parser.parse_unresolved_operand())

        parse_affinity(parser)
        offset = parse_listed(parser, "(", ")") if parser.parse_optional_keyword("offset") else []
        parser.parse_keyword("slices")
        with parser.in_parens():
            pieces = parser.parse_comma_separated_list(parser.Delimiter.BRACES, piece)
        op = cls.build(
            *[syntax.parse_colon_type(parser)] * (len(pieces) + 1),
            offset=offset,
            sizes=[size for _, size in pieces],
            lifetime_intervals=[step for interval, _ in pieces for step in interval],
        )
        op.attributes |= syntax.parse_keyword_attributes(parser)
        return op

    def print(self, printer: Printer) -> None:
        steps = iter(self.lifetime_intervals)
        pieces: list[list[Piece]] = [
            [f"[{next(steps)}, {next(steps)}] = ", size] for size in self.sizes
        ]
        write(printer, *when(self.offset, " offset(", self.offset, ")"))
        write(printer, " slices({", *joined(pieces), "}) : index")
        syntax.print_attributes(self, printer, ["lifetime_intervals"], keyword=True)
