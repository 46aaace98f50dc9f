"""This module defines `linalg.generic` and the ops around it, in MLIR's syntax."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from xdsl.ir import Attribute
from xdsl.ir.affine import AffineDimExpr
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.attributes import IntsAttr
from refc.dialects.core.declaration import SEGMENT_SIZES
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING, list_kind
from refc.dialects.core.op import (
    Body,
    Op,
    Operand,
    Operands,
    Property,
    Terminator,
    Value,
    last_op,
    ops_of,
)
from refc.dialects.core.types import I32, INDEX, ElementType, element_of, type_of
from refc.dialects.linalg.evaluation import run_nest
from refc.dialects.linalg.nest import Nest, accumulators, loops_over
from refc.dialects.scalar.expression import Scalar, read, substitute
from refc.dialects.upstream.affine import MAP, affine
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.expressions import lift
from refc.dialects.upstream.tensor import Sized, dynamic_sizes, sizes_of
from refc.dialects.upstream.tensor.bodies import LoopIndex


class Yield(Terminator):
    name = "linalg.yield"


class Index(LoopIndex):
    """Gives the counter of one loop of the enclosing `linalg.generic`."""

    name = "linalg.index"

    def check(self) -> None:
        parent = self.parent_op()
        if isinstance(parent, Generic):
            fits = 0 <= self.dim < len(parent.iterator_types)
        else:  # An op of the input checks its own body.
            fits = self.dim >= 0 and bool(parent and parent.dialect_name().startswith("linalg"))
        self.require(fits and self.result.type is INDEX, "it gives the index of an enclosing loop")


class Structured(Sized):
    """Computes one loop nest, with a result shaped like each of its `outs`."""

    result_count = None
    terminator = Yield

    @property
    def nest(self) -> Nest:
        raise NotImplementedError

    @property
    def is_map(self) -> bool:
        return self.nest.is_map

    def dynamic_sizes(self, position: int) -> Sequence[Value]:
        return dynamic_sizes(self.group("outs")[position])

    def check_outs(self) -> None:
        types = tuple(value.type for value in self.group("outs"))
        self.require(types and types == self.result_types, "each of its outs has a result")
        self.require(
            len({type_of(r).shape for r in self.results}) == 1, "the results have one shape"
        )

    def evaluate(self, env: Interpreter) -> Any:
        return run_nest(self.nest, env)


def parse_ins_and_outs(parser: Parser) -> list[Sequence[Value]]:
    def group(keyword: str) -> Sequence[Value]:
        if not parser.parse_optional_keyword(keyword):
            return []
        with parser.in_parens():
            return syntax.parse_typed_operands(parser)

    return [group("ins"), group("outs")]


def print_ins_and_outs(op: Op, printer: Printer) -> None:
    for keyword in ("ins", "outs"):
        if values := op.group(keyword):
            printer.print_string(f" {keyword}")
            with printer.in_parens():
                syntax.print_typed_operands(printer, values)


class Fill(Sized):
    name = "linalg.fill"
    ins = Operand(ElementType)
    outs = Operand()

    def dynamic_sizes(self, position: int) -> Sequence[Value]:
        return dynamic_sizes(self.outs)

    def check(self) -> None:
        fits = self.outs.type == self.type and self.ins.type is self.element_type
        self.require(fits, "it fills a tensor with one of its elements")

    def evaluate(self, env: Interpreter) -> Any:
        return np.broadcast_to(env[self.ins], env[self.outs].shape)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        # Until 2022 the syntax was `(%x, %out) : A, B -> B`.
        if parser.parse_optional_punctuation("("):
            operands = syntax.parse_operands(parser)
            parser.parse_punctuation(")")
            return syntax.parse_rest(cls, parser, operands, {})
        attributes = parser.parse_optional_attr_dict()
        ins, outs = parse_ins_and_outs(parser)
        return syntax.assemble(cls, [*ins, *outs], syntax.parse_result_types(parser), attributes)

    def print(self, printer: Printer) -> None:
        print_ins_and_outs(self, printer)
        printer.print_string(f" -> {self.type}")


class Generic(Structured):
    """Computes a map or a reduction. Its parallel loops come first, and index the outs in order."""

    name = "linalg.generic"
    ins = Operands()
    outs = Operands()
    indexing_maps = Property(list_kind(MAP))
    iterator_types = Property(list_kind(STRING))
    body = Body()
    _kept: tuple[list[object], Nest] | None = None

    def check(self) -> None:
        self.check_outs()
        maps, kinds, rank = self.indexing_maps, self.iterator_types, self.type.rank
        shapes = [(m.num_dims, m.num_symbols, len(m.results)) for m in maps]
        expected = [(len(kinds), 0, type_of(value).rank) for value in self.operands]
        self.require(shapes == expected, "each operand has a map from the loops to its dimensions")
        in_order = tuple(map(AffineDimExpr, range(rank)))
        if kinds != ("parallel",) * rank + ("reduction",) * (len(kinds) - rank) or any(
            m.results != in_order for m in maps[len(self.ins) :]
        ):
            raise self.error("is supported only with leading parallel loops that index its outs")
        bare = {e.position for m in maps for e in m.results if isinstance(e, AffineDimExpr)}
        self.require(len(bare) == len(kinds), "each loop takes its size from an operand")
        elements = tuple(map(element_of, self.operands))
        self.require(self.body.arg_types == elements, "the body takes an element of each operand")
        yields = last_op(self.body).operand_types == elements[len(self.ins) :]
        self.require(yields, "the body yields an element of each result")

    @property
    def is_map(self) -> bool:
        return "reduction" not in self.iterator_types

    @property
    def nest(self) -> Nest:
        """Returns the op as a nest, which is cached until the op or its operands change."""
        sources = self._sources()
        if self._kept is None or self._kept[0] != sources:
            self._kept = sources, self._read_nest()
        return self._kept[1]

    def _sources(self) -> list[object]:
        fills = [out.owner for out in self.outs if isinstance(out.owner, Fill)]
        sources: list[object] = [self.body.args, *map(dynamic_sizes, self.operands)]
        for op in (self, *fills, *ops_of(self.body)):
            sources += op, op._operands, *op.properties.values()
        return sources

    def _read_nest(self) -> Nest:
        ins, outs, maps, rank = self.ins, self.outs, self.indexing_maps, self.type.rank
        found = {
            index.position: size
            for value, indices in zip(self.operands, maps, strict=True)
            for index, size in zip(indices.results, sizes_of(value), strict=True)
            if isinstance(index, AffineDimExpr)
        }
        sizes = tuple(found[position] for position in range(len(found)))
        loops = loops_over(sizes)

        def loop_counter(op: Op) -> Scalar:
            if not isinstance(op, Index):
                raise op.error("is not supported in the body of linalg.generic")
            return loops[op.dim]

        def start(out: Value) -> Scalar:
            fill = out.owner
            return expression_of(fill.ins) if isinstance(fill, Fill) else read(out, loops[:rank])

        reads = [
            read(value, [affine(e, loops) for e in indices.results])
            for value, indices in zip(ins, maps, strict=False)
        ]
        held = accumulators(list(map(element_of, outs)))
        values, initial = lift(self.body, reads + held, loop_counter), tuple(map(start, outs))
        if len(sizes) > rank:
            return Nest(sizes, rank, tuple(values), initial)
        if any(argument.uses for argument in self.body.args[len(ins) :]):
            values = substitute(values, dict(zip(held, initial, strict=True)))
        return Nest(sizes, rank, tuple(values))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes: dict[str, Attribute] = parser.parse_optional_attr_dict()
        ins, outs = parse_ins_and_outs(parser)
        attributes[SEGMENT_SIZES] = IntsAttr.of([len(ins), len(outs)], I32)
        if parser.parse_optional_keyword("attrs"):
            parser.parse_punctuation("=")
            attributes |= parser.parse_optional_attr_dict()
        body = parser.parse_region()
        types = syntax.parse_result_types(parser)
        return syntax.assemble(cls, [*ins, *outs], types, attributes, [body])

    def print(self, printer: Printer) -> None:
        syntax.print_attributes(self, printer)
        print_ins_and_outs(self, printer)
        printer.print_string(" ")
        printer.print_region(self.regions[0])
        types = syntax.spell_types(self.result_types)
        printer.print_string(f" -> {types}" if len(self.results) == 1 else f" -> ({types})")
