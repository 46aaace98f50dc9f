"""Ops that state their meaning once, as loop nests on a `Machine`.

One machine runs the nests on NumPy arrays, one checks what the types already show, and the
lowering has a third that writes them as ops.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Block, Operation

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import (
    INDEX,
    ElementType,
    compatible,
    element_of,
    tensor_type,
    type_of,
)
from refc.dialects.linalg.evaluation import evaluate_in, run_nest, run_sort
from refc.dialects.linalg.nest import Nest, accumulators, loops_over
from refc.dialects.linalg.sums import widened_steps
from refc.dialects.scalar.expression import (
    ONE,
    Index,
    Scalar,
    as_scalar,
    captured,
    constant,
    read,
    substitute,
)
from refc.dialects.upstream.expressions import expression_of
from refc.errors import failed_assertion

Sizes = Sequence[Index | int]
Step = Callable[[Index, Sequence[Value]], Sequence[Value]]
Order = Callable[[Sequence[Scalar], Sequence[Scalar]], Scalar]


class Machine:
    def __init__(self, op: Op) -> None:
        self.op = op

    def shape(self, value: Value) -> tuple[Index, ...]:
        raise NotImplementedError

    def scalar(self, value: Value) -> Scalar:
        """A scalar from outside the op, for a nest to use."""
        raise NotImplementedError

    def leaf(self, x: Scalar) -> Scalar:
        """An integer or a boolean that depends on no loop, computed once."""
        raise NotImplementedError

    def check(self, condition: Scalar, message: str, values: Sequence[Scalar] = ()) -> None:
        """Ends the call unless `condition` holds. `{0}` stands for the first value."""
        raise NotImplementedError

    def run(self, nest: Nest) -> Sequence[Value]:
        raise NotImplementedError

    def reshape(self, value: Value, sizes: Sequence[Index]) -> Value:
        raise NotImplementedError

    def sort(self, values: Sequence[Value], axis: int, precedes: Order) -> Sequence[Value]:
        """A stable sort of tensors of one shape. `precedes` takes an element of each, twice."""
        raise NotImplementedError

    def repeat(self, count: Index, values: Sequence[Value], step: Step) -> Sequence[Value]:
        for n in range(1 if count.known is None else count.known):
            values = step(constant(n), values)
        return values

    def start(self, out: Value, index: Sequence[Index]) -> Scalar:
        """What an element of an output holds before the op."""
        return read(out, index)

    def index(self, value: Value) -> Index:
        return self.leaf(self.scalar(value))

    def require(self, condition: Scalar, complaint: str, *values: Scalar) -> None:
        self.check(condition, f"{self.op.name} {complaint}", values)

    def size(self, size: Index | int) -> Index:
        size = self.leaf(as_scalar(size))
        self.require(size >= 0, "has the negative size {0}", size)
        return size if size.known is None else constant(max(size.known, 0))

    def equal(self, *sizes: Index) -> Index:
        """The one size that all of these must be."""
        first, *rest = sorted(map(self.leaf, sizes), key=lambda size: size.known is None)
        for size in rest:
            self.require(size.eq(first), "needs equal sizes, but has {0} and {1}", first, size)
        return first

    def tabulate(self, sizes: Sequence[Index], element: Callable[..., Scalar]) -> Value:
        """result[i] = element(*i)."""
        return self.run(Nest(tuple(sizes), len(sizes), (element(*loops_over(sizes)),)))[0]

    def fold(
        self,
        sizes: Sequence[Index],
        parallel: int,
        values: Sequence[Scalar],
        initial: Sequence[Scalar],
    ) -> Sequence[Value]:
        """A reduction over the loops after the first `parallel`, or a map if it has one step."""
        if any(size is not ONE for size in sizes[parallel:]):
            return self.run(Nest(tuple(sizes), parallel, tuple(values), tuple(initial)))
        held = accumulators([start.type for start in initial])
        once = substitute(values, dict(zip(held, initial, strict=True)))
        return self.run(Nest(tuple(sizes[:parallel]), parallel, tuple(once)))

    def convert(self, value: Value, type: ElementType) -> Value:
        if element_of(value) is type:
            return value
        return self.tabulate(self.shape(value), lambda *index: read(value, index).to(type))

    def scatter(self, nest: Nest, may_collide: bool = True) -> Sequence[Value]:
        """Where updates may meet, narrow floats are summed in f32 and rounded once."""
        steps = widened_steps(nest.values) if may_collide and nest.ordered_loops else None
        if steps is None:
            return self.run(nest)
        wide = tuple(map(self.convert, nest.destinations, (step.type for step in steps)))
        totals = self.run(replace(nest, values=tuple(steps), destinations=wide))
        return list(map(self.convert, totals, map(element_of, nest.destinations)))


def placeholder(type: Attribute) -> Value:
    """A value that no program holds."""
    return Block(arg_types=[type]).args[0]


class _Scope(Interpreter):
    """The tensors that an op makes along the way, in front of the program's."""

    def __init__(self, outer: Interpreter) -> None:
        super().__init__()
        self.outer = outer
        self.own: dict[Value, Any] = {}

    def __getitem__(self, value: Value) -> Any:
        return self.own[value] if value in self.own else self.outer[value]


class _OnArrays(Machine):
    def __init__(self, op: Op, env: Interpreter) -> None:
        super().__init__(op)
        self.env = _Scope(env)

    def _held(self, array: Any, element: ElementType) -> Value:
        value = placeholder(tensor_type(np.shape(array), element))
        self.env.own[value] = np.asarray(array)
        return value

    def shape(self, value: Value) -> tuple[Index, ...]:
        return tuple(map(constant, self.env[value].shape))

    def scalar(self, value: Value) -> Scalar:
        return constant(self.env[value], element_of(value))

    def leaf(self, x: Scalar) -> Scalar:
        return constant(evaluate_in(self.env, [x], {})[0], x.type) if x.known is None else x

    def check(self, condition: Scalar, message: str, values: Sequence[Scalar] = ()) -> None:
        if not self.leaf(condition).known:
            raise failed_assertion(
                message, [self.leaf(x).known or 0 for x in values], self.op.where
            )

    def run(self, nest: Nest) -> Sequence[Value]:
        pairs = zip(run_nest(nest, self.env), nest.values, strict=True)
        return [self._held(array, value.type) for array, value in pairs]

    def reshape(self, value: Value, sizes: Sequence[Index]) -> Value:
        return self._held(self.env[value].reshape([n.known for n in sizes]), element_of(value))

    def sort(self, values: Sequence[Value], axis: int, precedes: Order) -> Sequence[Value]:
        left, right = _elements_of(values), _elements_of(values)
        arrays = [self.env[value] for value in values]
        ordered = run_sort(self.env, arrays, axis, precedes(left, right), left + right)
        return list(map(self._held, ordered, map(element_of, values)))


def _elements_of(values: Sequence[Value]) -> list[Scalar]:
    return [captured(placeholder(element_of(value))) for value in values]


class _OnTypes(Machine):
    def shape(self, value: Value) -> tuple[Index, ...]:
        sizes = type_of(value).shape
        return tuple(captured(placeholder(INDEX)) if n is None else constant(n) for n in sizes)

    def scalar(self, value: Value) -> Scalar:
        return expression_of(value)

    def index(self, value: Value) -> Index:
        return captured(value)  # even a constant, since the op may never run

    def leaf(self, x: Scalar) -> Scalar:
        return x

    def check(self, condition: Scalar, message: str, values: Sequence[Scalar] = ()) -> None:
        pass

    def require(self, condition: Scalar, complaint: str, *values: Scalar) -> None:
        if condition.known == 0:
            raise self.op.error(
                complaint.format(*("?" if x.known is None else x.known for x in values))
            )

    def run(self, nest: Nest) -> Sequence[Value]:
        shape = [size.known for size in nest.sizes[: nest.parallel]]
        return nest.destinations or [placeholder(tensor_type(shape, x.type)) for x in nest.values]

    def reshape(self, value: Value, sizes: Sequence[Index]) -> Value:
        return placeholder(tensor_type([size.known for size in sizes], element_of(value)))

    def sort(self, values: Sequence[Value], axis: int, precedes: Order) -> Sequence[Value]:
        precedes(_elements_of(values), _elements_of(values))  # which checks the comparator
        return values


class Formulated(Op):
    """It is read in MLIR's pretty syntax, and prints in the generic one."""

    print = Operation.print

    def check_form(self) -> None:
        """The constraints that `formula` counts on."""

    def formula(self, m: Machine) -> Sequence[Value]:
        raise NotImplementedError

    def check(self) -> None:
        self.check_form()
        try:
            found = self.formula(_OnTypes(self))
        except ValueError as error:  # a tensor past the limits
            raise self.error(f"cannot be computed: {error}") from None
        for value, result in zip(found, self.results, strict=True):
            fits = compatible(type_of(value).shape, type_of(result).shape)
            self.require(fits and element_of(value) is element_of(result), f"it gives {value.type}")

    def evaluate(self, env: Interpreter) -> Any:
        machine = _OnArrays(self, env)
        results = [machine.env[value] for value in self.formula(machine)]
        return results[0] if self.result_count == 1 else results
