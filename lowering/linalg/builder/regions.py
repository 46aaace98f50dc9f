"""This module turns a StableHLO region, such as a reducer or a comparator, into expressions.

Elementwise ops have a formula. Any other op is lowered as usual, on placeholders, and its loops
are then unrolled for just the elements that the body needs.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product

from xdsl.ir import Block

from refc.dialects import flow, linalg, stablehlo
from refc.dialects.core.op import Op, Value, captures, ops_of
from refc.dialects.core.types import INDEX, type_of
from refc.dialects.linalg import Nest
from refc.dialects.scalar.expression import (
    Constant,
    Index,
    Read,
    Scalar,
    all_of,
    constant,
    nodes,
    read,
    rewrite,
    select,
    substitute,
)
from refc.dialects.scalar.indices import loops_at, ravel, switch, unravel
from refc.dialects.upstream import tensor
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.rewriting import Inserter

Lower = Callable[[Op], Sequence[Value]]
Position = tuple[Index, ...]
MAX_UNROLLED_STEPS = 4096  # The loops in a body may take this many steps in all.
MAX_UNROLLED_OPS = 32_768  # Bodies nest, so their steps multiply.
_UNSUPPORTED = "is not supported in a reducer or comparator"


def inline_body(
    b: Inserter, lower: Lower, body: Block, arguments: Sequence[Scalar]
) -> list[Scalar]:
    inliner = _Inliner(b, lower)
    for argument, element in zip(body.args, arguments, strict=True):
        inliner.define(argument, element)
    return [inliner.at(value, ()) for value in inliner.run(body)]


class _Inliner:
    def __init__(self, b: Inserter, lower: Lower) -> None:
        self._b, self._lower_op = b, lower
        self._elements: dict[Value, Callable[[Position], Scalar]] = {}
        self._steps = self._ops = 0

    def define(self, value: Value, element: Scalar) -> None:
        self._elements[value] = lambda _: element

    def at(self, value: Value, index: Position) -> Scalar:
        """Returns an element of a tensor of the body, or of one that it captures."""
        return self._elements[value](index) if value in self._elements else read(value, index)

    def run(self, block: Block) -> Sequence[Value]:
        *ops, returning = ops_of(block)
        for op in ops:
            on_scalars = not any(type_of(value).rank for value in (*op.operands, *op.results))
            if on_scalars and isinstance(op, stablehlo.Constant):
                self.define(op.result, Constant(op.element_type, (), op.value.data[0]))
            elif on_scalars and isinstance(op, stablehlo.Elementwise):
                self.define(op.result, op.formula(*(self.at(x, ()) for x in op.operands)))
            elif isinstance(op, stablehlo.Branching):
                self._branch(op)
            else:
                self._lower(op)
        return returning.operands

    def _branch(self, op: stablehlo.Branching) -> None:
        """Computes every branch, and selects one."""
        selector = self.at(op.selector, ()).to(INDEX)
        branches = list(map(self.run, op.blocks))

        def element(position: int, index: Position) -> Scalar:
            *values, last = (self.at(values[position], index) for values in branches)
            return switch(selector, zip(op.cases, values, strict=True), last)

        for position, result in enumerate(op.results):
            self._elements[result] = partial(element, position)

    def _lower(self, op: Op) -> None:
        b, anchor = self._b, self._b.anchor
        inner = [x for x in (*op.operands, *captures(op)) if x in self._elements]
        if not op.is_pure or not all(type_of(value).is_static for value in (*inner, *op.results)):
            raise op.error(_UNSUPPORTED)
        placeholders: dict[Value, Value] = {}
        for value in inner:
            placeholders[value] = b.insert(tensor.Empty.build(value.type)).result
            self._elements[placeholders[value]] = self._elements[value]
        copy = b.insert(op.clone(placeholders))
        previous = copy.prev_op
        results = self._lower_op(copy)
        b.anchor = anchor
        added: list[Op] = []
        while (new := (added[-1] if added else anchor).prev_op) is not previous:
            assert isinstance(new, Op)
            added.append(new)
        for new in reversed(added):
            if any(value in self._elements for value in (*new.operands, *captures(new))):
                self._unroll(new, op)
        for result, value in zip(op.results, results, strict=True):
            self._elements[result] = partial(self.at, value)

    def _unroll(self, new: Op, source: Op) -> None:
        """Defines the elements of an op that `source` was lowered to."""
        if isinstance(new, flow.Reshape) and new.type.is_static:
            self._elements[new.result] = partial(self._reshaped, new)
        elif isinstance(new, linalg.Structured):
            elements = cache(partial(self._nest_at, source, new.nest))
            for position, result in enumerate(new.results):
                self._elements[result] = partial(lambda n, index: elements(index)[n], position)
        else:
            raise source.error(_UNSUPPORTED)

    def _reshaped(self, op: flow.Reshape, index: Position) -> Scalar:
        return self.at(
            op.source, tuple(unravel(ravel(index, op.type.static_shape), sizes_of(op.source)))
        )

    def _nest_at(self, source: Op, nest: Nest, index: Position) -> list[Scalar]:
        def resolved(
            roots: Sequence[Scalar], point: Position, held: Sequence[Scalar]
        ) -> list[Scalar]:
            known = loops_at(nest.loops[: len(point)], point)
            known.update(zip(nest.accumulators, held, strict=False))
            return rewrite(substitute(roots, known), self._resolved)

        if nest.is_map:
            return resolved(nest.values, index, ())
        if nest.initial:
            held = resolved(nest.initial, index, ())
            for point in self._points(source, nest, nest.parallel):
                held = resolved(nest.values, index + point, held)
            return held
        held = [self.at(destination, index) for destination in nest.destinations]
        for point in self._points(source, nest, 0):
            hits = all_of(map(Scalar.eq, resolved(nest.target, point, ()), index))
            pairs = zip(resolved(nest.values, point, held), held, strict=True)
            held = [select(hits, new, old) for new, old in pairs]
        return held

    def _resolved(self, node: Scalar) -> Scalar:
        return self.at(node.tensor, node.args) if isinstance(node, Read) else node

    def _points(self, source: Op, nest: Nest, first_loop: int) -> list[Position]:
        sizes = nest.sizes[first_loop:]
        counts = [size.known or 0 for size in sizes]
        self._steps += math.prod(counts)
        if self._steps > MAX_UNROLLED_STEPS or any(size.known is None for size in sizes):
            raise source.error(f"{_UNSUPPORTED} unless it takes at most {MAX_UNROLLED_STEPS} steps")
        self._ops += math.prod(counts) * len(nodes(nest.values))
        if self._ops > MAX_UNROLLED_OPS:
            raise source.error(f"{_UNSUPPORTED} if it unrolls to over {MAX_UNROLLED_OPS} ops")
        return [tuple(map(constant, point)) for point in product(*map(range, counts))]
