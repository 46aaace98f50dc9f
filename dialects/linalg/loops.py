"""`linalg.generic` in full: loops in any order, any maps, and outs that are read."""

from collections.abc import Hashable, Sequence
from typing import ClassVar, Self

from xdsl.ir import Attribute
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineExpr, AffineMap
from xdsl.parser import Parser

from refc.dialects import linalg
from refc.dialects.core import syntax
from refc.dialects.core.attributes import IntsAttr
from refc.dialects.core.declaration import SEGMENT_SIZES
from refc.dialects.core.kinds import list_kind
from refc.dialects.core.op import Body, Operands, Property, Value
from refc.dialects.core.types import I32, ElementType, TensorType, element_of, type_of
from refc.dialects.linalg.bodies import Check, Point, check_body
from refc.dialects.linalg.generic import MAP, parse_ins_and_outs
from refc.dialects.linalg.machine import Formulated, Machine
from refc.dialects.linalg.nest import Nest, accumulators, contraction_factors, loops_over
from refc.dialects.linalg.sums import widened, widened_steps
from refc.dialects.scalar.expression import (
    ONE,
    Accumulator,
    Constant,
    Index,
    Scalar,
    constant,
    nodes,
    read,
    substitute,
)
from refc.dialects.upstream.scalars import affine

MAPS = list_kind(MAP)


def rank_of(value: Value) -> int:
    return value.type.rank if isinstance(value.type, TensorType) else 0


def projection(count: int, dims: Sequence[int]) -> AffineMap:
    return AffineMap(count, 0, tuple(map(AffineDimExpr, dims)))


def _bare(indices: Sequence[AffineExpr]) -> list[int]:
    return [index.position for index in indices if isinstance(index, AffineDimExpr)]


class Destined(Formulated):
    """An op with `ins`, and a result of the type of each of its `outs`."""

    result_count = None
    ins = Operands(ElementType | TensorType)
    outs = Operands()

    def check(self) -> None:
        types = tuple(value.type for value in self.outs)
        self.require(types and types == self.result_types, "each of its outs has a result")
        super().check()

    @classmethod
    def parse_operands(cls, parser: Parser, attributes: dict[str, Attribute]) -> Self:
        """`{attributes} keyword = value ins(...) outs(...) keyword = value {attributes}`."""
        attributes |= syntax.parse_keywords(cls, parser) | parser.parse_optional_attr_dict()
        ins, outs = parse_ins_and_outs(parser)
        attributes |= syntax.parse_keywords(cls, parser)
        attributes[SEGMENT_SIZES] = IntsAttr.of([len(ins), len(outs)], I32)
        return syntax.assemble(cls, [*ins, *outs], [out.type for out in outs], attributes)

    def parse_results(self, parser: Parser) -> None:
        position, types = parser.pos, syntax.parse_result_types(parser)
        while types and parser.parse_optional_punctuation(","):
            types.append(parser.parse_type())
        if types and tuple(types) != self.result_types:
            parser.raise_error(f"the results of {self.name} have the types of its outs", position)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = cls.parse_operands(parser, {})
        op.attributes |= parser.parse_optional_attr_dict()
        syntax.claim_properties(op)
        op.parse_results(parser)
        return op


class Looping(Destined):
    """At each point of the loops, `step` makes new elements of the outs from those of all operands.

    The loops that an out's map leaves out run in order, so iterator types add nothing.
    """

    arity: ClassVar[int | None] = None  # of an op with one out

    @property
    def maps(self) -> Sequence[AffineMap]:
        raise NotImplementedError

    def step(self, point: Point, xs: Sequence[Scalar]) -> Sequence[Scalar]:
        raise NotImplementedError

    def check_form(self) -> None:
        counts = len(self.ins), len(self.outs)
        self.require(self.arity is None or counts == (self.arity, 1), f"it has {self.arity} ins")
        maps = self.maps
        shapes = [(m.num_dims, m.num_symbols, len(m.results)) for m in maps]
        fits = maps and shapes == [(maps[0].num_dims, 0, rank_of(x)) for x in self.operands]
        self.require(fits, "each operand has a map from the loops to its dimensions")
        sized = {d for m in maps for d in _bare(m.results)}
        self.require(len(sized) == maps[0].num_dims, "each loop takes its size from an operand")

    def formula(self, m: Machine) -> Sequence[Value]:
        maps, found = self.maps, dict[int, list[Index]]()
        for value, indices in reversed(list(zip(self.operands, maps, strict=True))):
            shape = m.shape(value) if indices.results else ()
            for index, size in zip(indices.results, shape, strict=True):
                if isinstance(index, AffineDimExpr):
                    found.setdefault(index.position, []).append(size)
        point = Point(m, [m.equal(*found[d]) for d in range(len(found))])

        def element(value: Value, indices: AffineMap) -> Scalar:
            if isinstance(value.type, ElementType):
                return m.scalar(value)
            at = [affine(index, point.loops) for index in indices.results]
            for index, i, size in zip(indices.results, at, m.shape(value), strict=True):
                if not isinstance(index, AffineDimExpr):
                    point.keep_within(i, size)
            return m.start(value, at) if value in self.outs else read(value, at)

        elements, count = list(map(element, self.operands, maps)), len(self.ins)
        held = accumulators(list(map(element_of, self.outs)))
        values = self.step(point, elements[:count] + held)
        outputs = _Outputs(self, point, elements[count:], values)
        point.enforce()
        return outputs.results()


class _Outputs:
    """Computes the outs in groups: those whose maps keep the same loops share a nest."""

    def __init__(
        self, op: Looping, point: Point, starts: Sequence[Scalar], values: Sequence[Scalar]
    ) -> None:
        self.op, self.point, self.m, self.starts = op, point, point.m, starts
        self.maps = [indices.results for indices in op.maps[len(op.ins) :]]
        self.held = accumulators([start.type for start in starts])
        # An element that just one point reaches still holds its first value there.
        once: dict[Scalar, Scalar] = {
            self.held[n]: start
            for n, start in enumerate(starts)
            if self._is_covered(n) and len(_bare(self.maps[n])) == len(point.loops)
        }
        self.values = substitute(values, once)
        point.checks = [Check(substitute([c.holds], once)[0], c.message) for c in point.checks]

    def _is_covered(self, n: int) -> bool:
        """Whether the kept loops reach each element exactly once."""
        indices, shape = self.maps[n], type_of(self.op.outs[n]).shape
        units = list(zip(indices, shape, strict=True)).count((AffineConstantExpr(0), 1))
        return len(set(_bare(indices))) + units == len(indices)

    def _totals_in(self, members: Sequence[int]) -> set[int]:
        found = nodes(self.values[n] for n in members)
        return {node.position for node in found if isinstance(node, Accumulator)}

    def results(self) -> list[Value]:
        """One that nothing uses, such as the index beside a maximum, is not computed."""
        needed = {n for n, result in enumerate(self.op.results) if result.uses}
        needed = needed or set(range(len(self.held)))
        while more := self._totals_in(list(needed)) - needed:
            needed |= more
        groups: dict[Hashable, list[int]] = {}
        for n in sorted(needed):
            kept, shape = frozenset(_bare(self.maps[n])), type_of(self.op.outs[n]).shape
            groups.setdefault(kept if self._is_covered(n) else (self.maps[n], shape), []).append(n)
        results = list(self.op.outs)
        for members in groups.values():
            if not self._totals_in(members) <= set(members):
                raise self.op.error("does not support outs that reduce differently and interact")
            compute = self._reduced if self._is_covered(members[0]) else self._scattered
            for n, value in zip(members, compute(members), strict=True):
                results[n] = value
        return results

    def _renamed(
        self, members: Sequence[int], kept: list[int]
    ) -> tuple[list[Index], dict[Scalar, Scalar]]:
        others = [d for d in range(len(self.point.loops)) if d not in kept]
        sizes, renamed = self.point.reordered(kept + others)
        held = [self.held[n] for n in members]
        return sizes, renamed | dict(zip(held, accumulators([x.type for x in held]), strict=True))

    def _reduced(self, members: Sequence[int]) -> list[Value]:
        m, kept = self.m, _bare(self.maps[members[0]])
        sizes, renamed = self._renamed(members, kept)
        values = substitute([self.values[n] for n in members], renamed)
        starts, rank = substitute([self.starts[n] for n in members], renamed), len(kept)
        if steps := widened_steps(values):
            values, starts = steps, list(map(widened, starts))
        is_biased = len(sizes) > rank and not isinstance(starts[0], Constant)
        if is_biased and contraction_factors(values, loops_over(sizes)[rank:]):
            # The bias is added afterwards, where the contraction schedules fuse it.
            [total] = m.fold(sizes, rank, values, [constant(0, values[0].type)])
            found = [m.tabulate(sizes[:rank], lambda *i: starts[0] + read(total, i))]
        else:
            found = list(m.fold(sizes, rank, values, starts))
        found = list(map(m.convert, found, (self.held[n].type for n in members)))
        return [self._laid_out(value, kept, n) for value, n in zip(found, members, strict=True)]

    def _laid_out(self, value: Value, kept: list[int], n: int) -> Value:
        own, sizes = _bare(self.maps[n]), self.point.sizes
        if own != kept:
            source = value
            value = self.m.tabulate(
                [sizes[d] for d in own], lambda *i: read(source, [i[own.index(d)] for d in kept])
            )
        shape = [sizes[i.position] if isinstance(i, AffineDimExpr) else ONE for i in self.maps[n]]
        return self.m.reshape(value, shape)

    def _scattered(self, members: Sequence[int]) -> Sequence[Value]:
        indices = self.maps[members[0]]
        kept = list(dict.fromkeys(_bare(indices)))
        sizes, renamed = self._renamed(members, kept)
        target = substitute([affine(index, self.point.loops) for index in indices], renamed)
        values = substitute([self.values[n] for n in members], renamed)
        outs = [self.op.outs[n] for n in members]
        shape = [self.m.equal(*column) for column in zip(*map(self.m.shape, outs), strict=True)]
        destinations = tuple(self.m.reshape(out, shape) for out in outs)
        nest = Nest(tuple(sizes), len(kept), tuple(values), (), tuple(target), destinations)
        return self.m.scatter(nest)


class WithBody(Looping):
    terminator = linalg.Yield
    body = Body()

    def check_form(self) -> None:
        super().check_form()
        elements = list(map(element_of, self.operands))
        check_body(self, self.body, self.taken(elements), elements[len(self.ins) :])

    def taken(self, elements: list[ElementType]) -> list[ElementType]:
        return elements

    def step(self, point: Point, xs: Sequence[Scalar]) -> Sequence[Scalar]:
        return point.run(self.body, xs[: len(self.body.args)])


class Loops(WithBody):
    """What a `linalg.generic` of the input is read as. refc's own is a special case of it."""

    name = "linalg_ext.generic"
    indexing_maps = Property(MAPS)

    @property
    def maps(self) -> Sequence[AffineMap]:
        return self.indexing_maps
