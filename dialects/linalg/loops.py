"""This module defines an input's `linalg.generic`, whose loops and maps may have any form."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from xdsl.ir import Attribute, Operation
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineExpr, AffineMap
from xdsl.parser import Parser

from refc.dialects import linalg
from refc.dialects.core import syntax
from refc.dialects.core.attributes import IntsAttr
from refc.dialects.core.constraints import equal_size, rank_of, shape_of
from refc.dialects.core.declaration import SEGMENT_SIZES
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import list_kind
from refc.dialects.core.op import Body, Op, Operands, Property, Value
from refc.dialects.core.types import I32, ElementType, TensorType, element_of, type_of
from refc.dialects.linalg.evaluation import run_nest
from refc.dialects.linalg.generic import parse_ins_and_outs
from refc.dialects.linalg.nest import Nest, accumulators
from refc.dialects.linalg.sums import with_wide_totals
from refc.dialects.scalar.expression import Accumulator, Scalar, nodes, read, substitute
from refc.dialects.scalar.primitives import converted
from refc.dialects.upstream.affine import MAP, affine
from refc.dialects.upstream.tensor.bodies import STATIC, Check, Iteration, Scope, check_body

T = TypeVar("T")
MAPS = list_kind(MAP)


def projection(count: int, dims: Sequence[int]) -> AffineMap:
    return AffineMap(count, 0, tuple(map(AffineDimExpr, dims)))


def _bare(indices: Sequence[AffineExpr]) -> list[int]:
    return [index.position for index in indices if isinstance(index, AffineDimExpr)]


class DestinationStyle(Op):
    """Takes `ins`, and gives a result of the type of each of its `outs`."""

    print = Operation.print
    result_count = None
    ins = Operands(ElementType | TensorType)
    outs = Operands()

    def check(self) -> None:
        types = tuple(value.type for value in self.outs)
        self.require(types and types == self.result_types, "each of its outs has a result")

    @classmethod
    def parse_operands(cls, parser: Parser, attributes: dict[str, Attribute]) -> Self:
        """Parses `{attributes} keyword = value ins(...) outs(...) keyword = value {attributes}`."""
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
        op = cls.parse_operands(parser, syntax.parse_properties(parser))
        op.attributes |= parser.parse_optional_attr_dict()
        syntax.claim_properties(op)
        op.parse_results(parser)
        return op


class Looping(DestinationStyle):
    """At each point of the loops, `step` makes new elements of the outs from those of all operands.

    The loops that an out's map leaves out run in order, so iterator types add nothing.
    """

    arity: ClassVar[int | None] = None  # An op that sets this has that many ins, and one out.

    @property
    def maps(self) -> Sequence[AffineMap]:
        raise NotImplementedError

    def step(self, iteration: Iteration, xs: Sequence[Scalar]) -> Sequence[Scalar]:
        raise NotImplementedError

    def check(self) -> None:
        super().check()
        counts = len(self.ins), len(self.outs)
        self.require(self.arity is None or counts == (self.arity, 1), f"it has {self.arity} ins")
        maps = self.maps
        shapes = [(m.num_dims, m.num_symbols, len(m.results)) for m in maps]
        fits = maps and shapes == [(maps[0].num_dims, 0, rank_of(x)) for x in self.operands]
        self.require(fits, "each operand has a map from the loops to its dimensions")
        sized = {d for m in maps for d in _bare(m.results)}
        self.require(len(sized) == maps[0].num_dims, "each loop takes its size from an operand")
        for sizes in self.sizes_by_loop(shape_of):
            equal_size(self, *sizes)
        self.nests(STATIC)[0].open_checks()

    def sizes_by_loop(self, shape: Callable[[Value], Sequence[T]]) -> list[list[T]]:
        """Returns, for each loop, the operands' sizes that it ranges over. They must be equal."""
        found: dict[int, list[T]] = {}
        for value, indices in reversed(list(zip(self.operands, self.maps, strict=True))):
            for d, index in enumerate(indices.results):
                if isinstance(index, AffineDimExpr):
                    found.setdefault(index.position, []).append(shape(value)[d])
        return [found[d] for d in range(len(found))]

    def nests(self, scope: Scope) -> tuple[Iteration, list["OutputGroup"]]:
        """Returns the checks that the loops make, and a nest for each group of outs."""
        by_loop = self.sizes_by_loop(scope.shape)
        sizes = [min(equal, key=lambda size: size.known is None) for equal in by_loop]
        iteration = Iteration(self, scope, sizes)

        def element(value: Value, indices: AffineMap) -> Scalar:
            if isinstance(value.type, ElementType):
                return scope.scalar(value)
            at = [affine(index, iteration.loops) for index in indices.results]
            for index, i, size in zip(indices.results, at, scope.shape(value), strict=True):
                if not isinstance(index, AffineDimExpr):
                    iteration.keep_within(i, size)
            return read(value, at)

        elements, count = list(map(element, self.operands, self.maps)), len(self.ins)
        held = accumulators(list(map(element_of, self.outs)))
        values = self.step(iteration, elements[:count] + held)
        return iteration, _Outputs(self, iteration, elements[count:], values).groups()

    def evaluate(self, env: Interpreter) -> Any:
        for sizes in self.sizes_by_loop(lambda value: env[value].shape):
            env.require_equal(self, *sizes)
        iteration, groups = self.nests(Scope.of(env))
        iteration.evaluate(env)
        results = env.all(self.outs)
        for nest, permutations in groups:
            env.require_equal(self, *(env[out].shape for out in nest.destinations))
            arrays = run_nest(nest.simplified(), env)
            for (n, order), x in zip(permutations.items(), arrays, strict=True):
                x = converted(x, element_of(self.outs[n]))
                results[n] = x.transpose(order).reshape(results[n].shape)
        return results


class OutputGroup(NamedTuple):
    """Holds a nest that computes some outs, but for their order of dimensions and any unit ones."""

    nest: Nest
    permutations: dict[int, list[int]]  # By the out's position, this transposes the nest's result.


class _Outputs:
    """Computes the outs in groups: those whose maps keep the same loops share a nest."""

    def __init__(
        self, op: Looping, iteration: Iteration, starts: Sequence[Scalar], values: Sequence[Scalar]
    ) -> None:
        self.op, self.iteration, self.starts = op, iteration, starts
        self.maps = [indices.results for indices in op.maps[len(op.ins) :]]
        self.held = accumulators([start.type for start in starts])
        # An element that just one point reaches still holds its first value there.
        once: dict[Scalar, Scalar] = {
            self.held[n]: start
            for n, start in enumerate(starts)
            if self._is_covered(n) and len(_bare(self.maps[n])) == len(iteration.loops)
        }
        self.values = substitute(values, once)
        iteration.checks = [Check(substitute([x], once)[0], text) for x, text in iteration.checks]

    def _is_covered(self, n: int) -> bool:
        """Returns whether the kept loops reach each element exactly once."""
        indices, shape = self.maps[n], type_of(self.op.outs[n]).shape
        units = list(zip(indices, shape, strict=True)).count((AffineConstantExpr(0), 1))
        return len(set(_bare(indices))) + units == len(indices)

    def _totals_in(self, members: Sequence[int]) -> set[int]:
        found = nodes(self.values[n] for n in members)
        return {node.position for node in found if isinstance(node, Accumulator)}

    def groups(self) -> list[OutputGroup]:
        """Groups the outs, without those that nothing uses, such as the index beside a maximum."""
        needed = {n for n, result in enumerate(self.op.results) if result.uses}
        needed = needed or set(range(len(self.held)))
        while more := self._totals_in(list(needed)) - needed:
            needed |= more
        groups: dict[Hashable, list[int]] = {}
        for n in sorted(needed):
            kept, shape = frozenset(_bare(self.maps[n])), type_of(self.op.outs[n]).shape
            groups.setdefault(kept if self._is_covered(n) else (self.maps[n], shape), []).append(n)
        if not all(self._totals_in(members) <= set(members) for members in groups.values()):
            raise self.op.error("does not support outs that reduce differently and interact")
        return list(map(self._group, groups.values()))

    def _group(self, members: Sequence[int]) -> OutputGroup:
        indices, held = self.maps[members[0]], [self.held[n] for n in members]
        kept = list(dict.fromkeys(_bare(indices)))
        others = [d for d in range(len(self.iteration.loops)) if d not in kept]
        sizes, renamed = self.iteration.reordered(kept + others)
        renamed.update(zip(held, accumulators([x.type for x in held]), strict=True))
        nest = Nest(tuple(sizes), len(kept), tuple(self.values[n] for n in members))
        if self._is_covered(members[0]):
            nest = replace(nest, initial=tuple(self.starts[n] for n in members))
            orders = {n: list(map(kept.index, _bare(self.maps[n]))) for n in members}
        else:
            target = tuple(affine(index, self.iteration.loops) for index in indices)
            outs = tuple(self.op.outs[n] for n in members)
            nest = replace(nest, target=target, destinations=outs)
            orders = {n: list(range(len(indices))) for n in members}
        nest = nest.with_roots(substitute(nest.roots, renamed))
        return OutputGroup(with_wide_totals(nest), orders)


class WithBody(Looping):
    terminator = linalg.Yield
    body = Body()

    def check(self) -> None:
        elements = list(map(element_of, self.operands))
        check_body(self, self.body, self.taken(elements), elements[len(self.ins) :])
        super().check()

    def taken(self, elements: list[ElementType]) -> list[ElementType]:
        return elements

    def step(self, iteration: Iteration, xs: Sequence[Scalar]) -> Sequence[Scalar]:
        return iteration.run(self.body, xs[: len(self.body.args)])


class Loops(WithBody):
    """Stands for an input's `linalg.generic`. refc's own op is a special case of it."""

    name = "linalg_ext.generic"
    indexing_maps = Property(MAPS)

    @property
    def maps(self) -> Sequence[AffineMap]:
        return self.indexing_maps
