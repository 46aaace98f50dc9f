"""This module unrolls a routine on one tiny matrix into scalar expressions, and so into maps.

The routine's loops run at compile time, its arrays hold expressions, and `when` becomes a select.
Each result is then a map that picks an expression by its index. A reader with a constant index
sees that expression alone:

    l = potrf(a : 2x2)    ->    l[i, j] = select(i == 0, select(j == 0, sqrt(a[0, 0]), ...), ...)
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType
from refc.dialects.linalg.routines import Problem
from refc.dialects.linalg.routines.tracer import Position, Storage, Tracer, View
from refc.dialects.scalar.expression import TRUE, Index, Scalar, as_scalar, constant, select
from refc.lowering.linalg.builder import Builder


def unroll(b: Builder, problem: Problem, operands: Sequence[Value]) -> list[Value]:
    """Returns the computed results of a routine that does not iterate, for a batch of one."""
    t, views = _Unroller(), []
    batch = [1] * (len(b.shape(operands[0])) - 2)
    for tensor, (type, shape, _) in zip(operands, problem.operands, strict=True):
        views.append(view := t.array("operand", type, *shape))
        for index in np.ndindex(shape):
            view[index] = b.extract(tensor, [0] * len(batch) + list(index))
    return [
        b.tabulate([*batch, *x.shape], partial(_element, x, len(batch)))
        for x in problem.trace(t, views)
    ]


def _element(x: View, batch_rank: int, *index: Index) -> Scalar:
    def among(prefix: tuple[int, ...]) -> Scalar:
        """Picks one of the elements whose index starts with `prefix`."""
        if len(prefix) == len(x.shape):
            return x[prefix]
        value = among((*prefix, 0))
        for n in range(1, x.shape[len(prefix)]):
            value = select(index[batch_rank + len(prefix)].eq(n), among((*prefix, n)), value)
        return value

    return among(())


@dataclass
class _Unroller(Tracer):
    mask: Scalar = TRUE

    def array(self, name: str, type: ElementType, *shape: int) -> View:
        return View.of(_Expressions(self), type, shape)

    def registers(self, name: str, initial: Sequence[Scalar]) -> Storage:
        return _Expressions(self, {constant(n): x for n, x in enumerate(initial)})

    def range(self, start: Position, stop: Position) -> Iterator[Index]:
        first, end = as_scalar(start).known, as_scalar(stop).known
        assert first is not None and end is not None
        return map(constant, range(first, end))

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        outer, self.mask = self.mask, self.mask & condition
        yield
        self.mask = outer

    def until(self, is_done: Callable[[], Scalar], limit: int) -> AbstractContextManager[None]:
        raise AssertionError("an iteration cannot be unrolled")


@dataclass(frozen=True)
class _Expressions:
    t: _Unroller
    values: dict[Index, Scalar] = field(default_factory=dict)

    def load(self, address: Index) -> Scalar:
        return self.values[address]

    def store(self, address: Index, value: Scalar) -> None:
        self.values[address] = select(self.t.mask, value, self.values.get(address, value))
