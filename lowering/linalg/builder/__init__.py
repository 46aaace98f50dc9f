"""This package holds the `Builder`, and the helpers that keep each lowering short.

A lowering describes one element of its result as a scalar expression. `tabulate`, `fold` and
`scatter` turn that into a map, a reduction or an update in place. `require` and `equal` check, when
the program runs, what dynamic sizes hide from the verifier.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, TypeVar

from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.config import Config
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import INDEX, ElementType, TensorType, compatible, element_of, type_of
from refc.dialects.linalg.nest import (
    Comparator,
    Nest,
    accumulators,
    comparator_arguments,
    loops_over,
)
from refc.dialects.scalar.expression import (
    TRUE,
    Index,
    Scalar,
    as_scalar,
    captured,
    constant,
    maximum,
    minimum,
    product,
    read,
)
from refc.dialects.scalar.indices import Indices
from refc.dialects.stablehlo.combiners import Combiner
from refc.dialects.stablehlo.common import pick
from refc.dialects.stablehlo.indexing import FARTHEST_OFFSET
from refc.dialects.upstream import arith
from refc.dialects.upstream.mixed_lists import DYNAMIC, mixed
from refc.dialects.upstream.tensor import Empty, Sized, sizes_of
from refc.elements import Array
from refc.lowering.linalg.builder.host import HostValues, suits_host, traced
from refc.lowering.linalg.builder.nests import emit_body, emit_nest, emit_sizes, type_with
from refc.lowering.linalg.builder.regions import inline_body
from refc.lowering.rewriting import Inserter, replace

OpT = TypeVar("OpT", bound=Op)
Sizes = Sequence[Index | int]
Lowering = Callable[[OpT, "Builder"], Value | Sequence[Value]]
LOWERINGS: dict[type[Op], Lowering[Any]] = {}
_INPUT_DIALECTS = ("stablehlo", "chlo", "shape", "func")


def lowers(*classes: type[OpT]) -> Callable[[Lowering[OpT]], Lowering[OpT]]:
    """Registers the lowering of some op classes and their subclasses.

    The docstring of a lowering is its rule, which the reference pages show.
    """

    def register(lowering: Lowering[OpT]) -> Lowering[OpT]:
        LOWERINGS.update(dict.fromkeys(classes, lowering))
        return lowering

    return register


class Builder(Inserter):
    """Inserts ops before the op being lowered. It returns each size as a constant or a leaf."""

    def __init__(self, anchor: Op) -> None:
        super().__init__(anchor)
        self.host = HostValues()

    @property
    def anchor_op(self) -> Op:
        assert isinstance(self.anchor, Op)
        return self.anchor

    def lower(self, op: Op) -> Sequence[Value]:
        """Replaces `op`, and returns what stands for its results."""
        self.anchor = op
        lowering = next((LOWERINGS[cls] for cls in type(op).__mro__ if cls in LOWERINGS), None)
        if lowering is None:
            if op.dialect_name() in _INPUT_DIALECTS and not op.is_terminator:
                raise op.error("has no lowering to linalg")
            return op.results
        values = lowering(op, self)
        values = [values] if isinstance(values, Value) else values
        self.anchor = op
        refined = list(map(self.refined, values, op.results))
        if not refined or refined != list(op.results):  # A lowering may leave its op in place.
            replace(op, refined)
        return refined

    def shape(self, value: Value) -> tuple[Index, ...]:
        return sizes_of(value)

    def leaf(self, index: Index) -> Index:
        """Computes `index` once on the host, and returns it as a leaf of other expressions."""
        return captured(self.emit(index)) if index.known is None else index

    def size(self, size: Index | int) -> Index:
        size = as_scalar(size)
        if size.known is None:
            return self.leaf(size)
        if size.known >= 0:
            return size
        self.require_sizes(size)
        return as_scalar(0)

    def on_host(self, value: Value, *index: int, type: ElementType = INDEX) -> Scalar:
        """Returns an element of an integer or boolean tensor, for the host to use."""
        return self.host.resolve(read(value, index).to(type))

    def for_host(self, x: Scalar) -> Scalar:
        """Makes an integer or a boolean available to the host. A kernel computes it if need be."""
        x = self.host.resolve(x)
        return x if suits_host(x) else read(self.tabulate([], lambda: x), ())

    def host_scalar(self, value: Value) -> Scalar:
        """Returns an integer or boolean scalar of the program, computed once for the host."""
        return self.leaf(self.for_host(traced(value)))

    def mixed(self, numbers: Sequence[int], values: Sequence[Value]) -> list[Index]:
        """Returns the items of a list such as `[1, %n]`."""
        return list(map(as_scalar, mixed(numbers, map(self.host_scalar, values))))

    def integers_in(self, vector: Value) -> list[Index]:
        """Returns the elements of a short integer vector, of any sign."""
        count = type_of(vector).count
        if count is None:
            raise self.anchor_op.error("needs its sizes in a tensor whose length is static")
        return [self.leaf(self.on_host(vector, d)) for d in range(count)]

    def sizes_in(self, shape: Value) -> list[Index]:
        """Returns the elements of a shape tensor, which must not be negative."""
        return self.checked_sizes(self.integers_in(shape))

    def checked_sizes(self, sizes: Iterable[Index]) -> list[Index]:
        leaves = list(map(self.size, sizes))
        self.require_sizes(*leaves)
        return leaves

    def result_sizes(self, op: Sized) -> list[Index]:
        """Returns the sizes of a result whose dynamic ones are operands."""
        numbers = [DYNAMIC if size is None else size for size in op.type.shape]
        return self.checked_sizes(self.mixed(numbers, op.dynamic_sizes(0)))

    def declared_sizes(self, sizes: Sizes, type: TensorType) -> list[Index]:
        """Returns `sizes`, checked against those that a type fixes or bounds."""
        for size, bound in zip(map(as_scalar, sizes), type.bounds, strict=False):
            if bound is not None:
                self.require(size <= bound, f"has a size of {{0}}, past its bound of {bound}", size)
        pairs = zip(sizes, type.shape, strict=True)
        return [self.size(size) if n is None else self.equal(n, size) for size, n in pairs]

    def require(self, condition: Scalar, complaint: str, *values: Scalar) -> None:
        """Checks, when the program runs, what dynamic sizes hid from the verifier."""
        self.check(condition, f"{self.anchor.name} {complaint}", values)

    def require_sizes(self, *sizes: Index) -> None:
        for size in sizes:
            self.require(size >= 0, "has the negative size {0}", size)

    def check(self, condition: Scalar, message: str, values: Sequence[Scalar] = ()) -> None:
        if condition is TRUE or (condition := self.for_host(condition)) is TRUE:
            return
        holds = self.emit(condition)
        asserts = (use.operation for use in holds.uses if isinstance(use.operation, flow.Assert))
        if not any(op.parent and op.parent.is_ancestor(self.anchor) for op in asserts):
            operands = [self.emit(value) for value in values]
            self.insert(flow.Assert.build(condition=holds, values=operands, message=message))

    def equal(self, *sizes: Index | int) -> Index:
        """Checks that sizes are equal, and returns the one that they all are."""
        first, *rest = sorted(map(self.size, sizes), key=lambda size: size.known is None)
        for size in rest:
            if size is not first:
                self.require(size.eq(first), "needs equal sizes, but has {0} and {1}", first, size)
        return first

    def common_shape(self, *values: Value) -> list[Index]:
        return [self.equal(*sizes) for sizes in zip(*map(sizes_of, values), strict=True)]

    def reshape(self, value: Value, sizes: Sizes, declared: Any = None) -> Value:
        """Reshapes `value`. `declared` is a type to give, which may leave static sizes dynamic."""
        shape = list(map(self.size, sizes))
        type = declared or type_with(shape, element_of(value))
        if type == value.type and tuple(shape) == sizes_of(value):
            return value
        if not compatible([type.count], [type_of(value).count]):  # A check has failed by then.
            return self.insert(Empty.build(type, sizes=[])).result
        dynamic = [self.emit(size) for size, n in zip(shape, type.shape, strict=True) if n is None]
        return self.insert(flow.Reshape.build(type, source=value, sizes=dynamic)).result

    def checked_reshape(self, value: Value, sizes: Indices) -> Value:
        """Reshapes `value`, once the sizes are known to cover it exactly."""
        self.equal(product(sizes_of(value)), product(sizes))
        return self.reshape(value, sizes)

    def refined(self, value: Value, declared: Value) -> Value:
        """Returns `value` with the static sizes that the program declares for it, and no bounds."""
        if not isinstance(value.type, TensorType) or not isinstance(declared.type, TensorType):
            return value
        if value.type == declared.type and value.type.is_static:
            return value
        return self.reshape(value, self.declared_sizes(sizes_of(value), declared.type))

    def extract(self, value: Value, index: Sequence[Index | int] = ()) -> Scalar:
        return read(value, index)

    def offset(self, value: Value, index: Indices = ()) -> Index:
        """Reads an element as an index, and clamps one that is so large that a sum could wrap."""
        element, limit = read(value, index), FARTHEST_OFFSET
        if element.type.bits == 64:
            element = maximum(element, -limit) if element.type.kind == "i" else element
            element = minimum(element, limit)
        return element.to(INDEX)

    def inline(self, body: Block, arguments: Sequence[Scalar]) -> list[Scalar]:
        """Returns what a StableHLO region on scalar tensors returns."""
        return inline_body(self, self.lower, body, arguments)

    def combine(self, combiner: Combiner, arguments: Sequence[Scalar]) -> list[Scalar]:
        """Takes one step of a reduction or a scatter, in the types in which it holds its totals."""
        types = (combiner.held_as(element_of(x)) for x in combiner.body.args)
        held = [x.to(type) for x, type in zip(arguments, types, strict=True)]
        return combiner.formula(held) if combiner.is_widened else self.inline(combiner.body, held)

    def rounded(self, totals: Sequence[Value], results: Sequence[Value]) -> list[Value]:
        """Converts `totals` to the element types of `results`."""
        return [self.convert(x, element_of(r)) for x, r in zip(totals, results, strict=True)]

    def constant(self, array: Array, type: ElementType) -> Value:
        return self.insert(arith.Constant.of(DenseAttr.of(array, type))).result

    def host_call(
        self,
        target: str,
        ins: Sequence[Value],
        outs: Iterable[tuple[Indices, ElementType]] = (),
        config: Config | None = None,
    ) -> Sequence[Value]:
        """Calls a function of the host, whose results have these shapes and element types."""
        types, sizes = [], []
        for shape, element in outs:
            types.append(type_with(shape, element))
            sizes += emit_sizes(self, shape)
        fields: Any = {} if config is None else {"config": config}
        call = flow.HostCall.build(*types, ins=ins, sizes=sizes, target=target, **fields)
        return self.insert(call).results

    def nest(self, nest: Nest) -> Sequence[Value]:
        """Emits any nest. The destinations of a scatter first take the types of its values."""
        sizes = self.common_shape(*nest.destinations)
        pairs = zip(nest.destinations, nest.values, strict=False)
        outs = tuple(self.convert(self.reshape(out, sizes), x.type) for out, x in pairs)
        return emit_nest(self, dataclasses.replace(nest, destinations=outs).simplified())

    def tabulate(self, sizes: Sizes, element: Callable[..., Scalar]) -> Value:
        """Computes result[i] = element(*i)."""
        shape = tuple(map(self.size, sizes))
        return emit_nest(self, Nest(shape, len(shape), (element(*loops_over(shape)),)))[0]

    def map(self, value: Value, formula: Callable[[Scalar], Scalar]) -> Value:
        """Computes result[i] = formula(value[i])."""
        return self.tabulate(sizes_of(value), lambda *index: formula(read(value, index)))

    def convert(self, value: Value, type: ElementType) -> Value:
        return value if element_of(value) is type else self.map(value, lambda x: x.to(type))

    def fold(
        self,
        sizes: Sizes,
        reduced: Sizes,
        initial: Sequence[Scalar],
        step: Callable[[list[Scalar], Indices, Indices], Sequence[Scalar]],
    ) -> Sequence[Value]:
        """Starts results[i] at `initial`, and applies step(results[i], i, k) for each k."""
        shape = tuple(map(self.size, (*sizes, *reduced)))
        loops, held = loops_over(shape), accumulators([start.type for start in initial])
        values = tuple(step(held, loops[: len(sizes)], loops[len(sizes) :]))
        return self.nest(Nest(shape, len(sizes), values, tuple(initial)))

    def sum(
        self, sizes: Sizes, reduced: Sizes, type: ElementType, term: Callable[..., Scalar]
    ) -> Value:
        """Computes result[i] as the sum of term(i, k) over each k in `reduced`."""
        zero = constant(0, type)
        return self.fold(sizes, reduced, [zero], lambda held, i, k: [held[0] + term(i, k)])[0]

    def loop_sizes(
        self, values: Sequence[Value], loops: Sequence[Sequence[int]]
    ) -> dict[int, Index]:
        """Returns the size of each loop, given the loop that indexes each dimension of `values`."""
        placed = list(zip(chain(*loops), chain(*map(sizes_of, values)), strict=True))
        found = {n: [size for loop, size in placed if loop == n] for n in sorted(chain(*loops))}
        return {n: self.equal(*sizes) for n, sizes in found.items()}

    def contract(
        self,
        values: Sequence[Value],
        loops: Sequence[Sequence[int]],
        rank: int,
        type: ElementType,
        factor: Callable[[Scalar, int], Scalar] = lambda x, side: x,
    ) -> Value:
        """Multiplies two tensors that `loops` index, and sums all but the first `rank` loops."""
        sizes = list(self.loop_sizes(values, loops).values())

        def term(i: Indices, k: Indices) -> Scalar:
            lhs, rhs = (factor(read(values[n], pick((*i, *k), loops[n])), n) for n in (0, 1))
            return lhs.to(type) * rhs.to(type)

        return self.sum(sizes[:rank], sizes[rank:], type, term)

    def scatter(
        self,
        destinations: Sequence[Value],
        sizes: Sizes,
        ordered: Sequence[int],
        step: Callable[[list[Scalar], Indices], tuple[Indices, Sequence[Scalar]]],
    ) -> Sequence[Value]:
        """Updates tensors for each i in `sizes`. step(elements, i) gives an index and values.

        Only points that differ in no dimension but the `ordered` ones may reach the same element.
        """
        order = sorted(range(len(sizes)), key=ordered.__contains__)
        shape = tuple(self.size(sizes[d]) for d in order)
        index = [loops_over(shape)[order.index(d)] for d in range(len(sizes))]
        target, values = step(accumulators(list(map(element_of, destinations))), index)
        parallel = len(sizes) - len(ordered)
        nest = Nest(shape, parallel, tuple(values), (), tuple(target), tuple(destinations))
        return emit_nest(self, nest)

    def sort(self, values: Sequence[Value], axis: int, precedes: Comparator) -> Sequence[Value]:
        """Sorts tensors of one shape together, and keeps equal elements in their order."""
        sizes = self.common_shape(*values)
        ins = [self.reshape(value, sizes) for value in values]
        pairs = comparator_arguments(map(element_of, ins))
        body, types = emit_body(pairs, [precedes(pairs)], linalg.ExtYield), (x.type for x in ins)
        return self.insert(
            linalg.Sort.build(*types, ins=ins, dimension=axis, comparator=body)
        ).results

    def comparator(self, body: Block) -> Comparator:
        return lambda pairs: self.inline(body, pairs)[0]
