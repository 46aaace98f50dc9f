"""This module reads the scalar body of an op such as `linalg.generic` as expressions.

A body is the meaning of its op, so the interpreter and the lowering both start from here. A body
may also assert, and read tensors at any index. Each of those becomes a `Check`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
from xdsl.ir import Block
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.allowance import spend
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.constraints import rank_of, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT, read_int
from refc.dialects.core.op import Op, Property, Value, ops_of, yielded
from refc.dialects.core.types import INDEX, ElementType, Shape
from refc.dialects.scalar.elementwise import ElementwiseOp
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import (
    TRUE,
    ZERO,
    Accumulator,
    Captured,
    Index,
    Loop,
    Read,
    Scalar,
    captured,
    constant,
    loop,
    nodes,
    read,
    select,
    terms_of,
)
from refc.dialects.scalar.ranges import bounds, within
from refc.dialects.upstream import arith, cf, scf, tensor
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.tensor import gather
from refc.elements import Array
from refc.errors import failed_assertion

_MOST_UNROLLED_STEPS = 1024  # The loops in a body may take this many steps in all.


class Guarded(scf.Choice):
    """Stands for `scf.if` in a body. Both regions run, and only the chosen one can fail."""

    name = "linalg_ext.if"


class Unrolled(scf.Counting):
    """Stands for `scf.for` in a body. Each step that it may take is computed under a guard."""

    name = "linalg_ext.for"


class LoopIndex(Op):
    """Gives the counter of one loop of the enclosing op."""

    result_accepts = ElementType
    dim = Property(INT)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return syntax.parse_rest(cls, parser, [], {"dim": INT.encode(read_int(parser))})

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.dim} : index")


class Check(NamedTuple):
    holds: Scalar
    message: str


class Scope(NamedTuple):
    """Tells a body the shapes of the tensors, and the scalars, that are defined outside it."""

    shape: Callable[[Value], Sequence[Index]]
    scalar: Callable[[Value], Scalar] = expression_of

    @staticmethod
    def of(env: Interpreter) -> "Scope":
        return Scope(lambda value: list(map(constant, env[value].shape)))


def symbolic_sizes(shape: Shape) -> list[Index]:
    """Returns the static sizes as constants, and a new unknown for each dynamic one."""
    unknowns = map(captured, Block(arg_types=[INDEX] * len(shape)).args)
    return [x if size is None else constant(size) for size, x in zip(shape, unknowns, strict=True)]


STATIC = Scope(lambda value: symbolic_sizes(shape_of(value)))  # The verifier knows only types.


class Iteration:
    """Stands for any one iteration of some loops, and gathers the checks that its body makes."""

    def __init__(self, op: Op, scope: Scope, sizes: Sequence[Index]) -> None:
        self.op, self.scope, self.sizes = op, scope, sizes
        self.loops = tuple(map(loop, count(), sizes))
        self.checks: list[Check] = []
        self._known: dict[Value, Scalar] = {}
        self._unrolled_steps = 0.0

    def read(self, value: Value, index: Sequence[Index], guard: Scalar = TRUE) -> Scalar:
        for i, size in zip(index, self.scope.shape(value), strict=True):
            self.keep_within(i, size, guard)
        return read(value, index)

    def keep_within(self, index: Index, size: Index, guard: Scalar = TRUE) -> None:
        """Checks an index, and an affine one at its extremes alone, which the host can do."""
        holds, (terms, offset) = within(index, size), terms_of(index)
        if holds is not TRUE and guard is TRUE and all(isinstance(t, Loop) for t in terms):
            reaches = [(t.size - 1, k) for t, k in terms.items() if isinstance(t, Loop)]
            least = sum((last * k for last, k in reaches if k < 0), constant(offset))
            greatest = sum((last * k for last, k in reaches if k > 0), constant(offset))
            holds = (least >= 0) & (greatest < size)
        self.checks.append(Check(~guard | holds, f"{self.op.name} has an index out of range"))

    def run(self, block: Block, arguments: Sequence[Scalar], guard: Scalar = TRUE) -> list[Scalar]:
        """Returns what a block of scalar ops yields."""
        self._known.update(zip(block.args, arguments, strict=True))
        for op in ops_of(block)[:-1]:
            self._known.update(zip(op.results, self._results(op, guard), strict=True))
        return self._lifted(yielded(block))

    def _lifted(self, values: Sequence[Value]) -> list[Scalar]:
        return [self._known[x] if x in self._known else self.scope.scalar(x) for x in values]

    def _results(self, op: Op, guard: Scalar) -> list[Scalar]:
        if all(isinstance(type, ElementType) for type in op.result_types):
            xs = self._lifted([x for x in op.operands if isinstance(x.type, ElementType)])
            match op:
                case arith.Constant() if isinstance(op.value, NumberAttr):
                    return [expression_of(op.result)]
                case ElementwiseOp():
                    return [op.formula(*xs)]
                case LoopIndex() if op.dim < len(self.loops):
                    return [self.loops[op.dim]]
                case tensor.Extract():
                    return [self.read(op.tensor, xs, guard)]
                case tensor.Dim() if xs[0].known in range(rank_of(op.source)):
                    return [self.scope.shape(op.source)[xs[0].known or 0]]
                case cf.Assert():
                    self.checks.append(Check(~guard | xs[0], op.msg))
                    return []
                case Guarded():
                    first = self.run(op.then, [], guard & xs[0])
                    second = self.run(op.otherwise, [], guard & ~xs[0])
                    return [select(xs[0], *pair) for pair in zip(first, second, strict=True)]
                case Unrolled():
                    return self._unroll(op, xs, guard)
        raise op.error(f"is not supported in the body of {self.op.name}")

    def _unroll(self, op: Unrolled, operands: Sequence[Scalar], guard: Scalar) -> list[Scalar]:
        lower, upper, step, *values = operands
        if step.known is None or step.known <= 0:
            raise op.error("in a body needs a positive constant step")
        span = max(bounds(upper - lower)[1], 0)
        self._unrolled_steps += min(span / step.known, _MOST_UNROLLED_STEPS + 1)
        if self._unrolled_steps > _MOST_UNROLLED_STEPS:
            limit = f"known to take at most {_MOST_UNROLLED_STEPS} steps"
            raise op.error(f"in a body is not supported unless it is {limit}")
        for offset in range(0, int(span), step.known):
            runs = lower + offset < upper
            following = self.run(op.body, [lower + offset, *values], guard & runs)
            values = [select(runs, *pair) for pair in zip(following, values, strict=True)]
        return values

    def open_checks(self) -> list[Check]:
        """Returns each check that might fail, once."""
        checks = [check for check in dict.fromkeys(self.checks) if check.holds is not TRUE]
        if any(isinstance(node, Accumulator) for node in nodes(c.holds for c in checks)):
            raise self.op.error("does not support a check or index that depends on a running total")
        return checks

    def evaluate(self, env: Interpreter, *roots: Scalar) -> list[Array]:
        """Makes the checks in every iteration, and returns the roots' values in all of them."""
        sizes = [size.known or 0 for size in self.sizes]
        checks = self.open_checks() if all(sizes) else []
        spend(math.prod(sizes) if checks or roots else 0)
        grid = loop_grid(self.loops, sizes)
        for holds, message in checks:
            if not evaluate_in(env, [holds], grid)[0].all():
                raise failed_assertion(message, [], self.op.where)
        return [np.broadcast_to(x, sizes) for x in evaluate_in(env, roots, grid)]

    def reordered(self, order: Sequence[int]) -> tuple[list[Index], dict[Scalar, Scalar]]:
        """Returns the sizes of these loops in this order, and the counter that each then has."""
        sizes = [self.sizes[d] for d in order]
        pairs = ((self.loops[d], loop(n, self.sizes[d])) for n, d in enumerate(order))
        return sizes, {old: new for old, new in pairs if old is not ZERO}


def check_body(
    op: Op, body: Block, takes: Sequence[ElementType], yields: Sequence[ElementType]
) -> None:
    op.require(body.arg_types == tuple(takes), f"the body takes {_listed(takes)}")
    gives = [value.type for value in yielded(body)]
    op.require(gives == list(yields), f"the body yields {_listed(yields)}")


def _listed(types: Sequence[ElementType]) -> str:
    return f"({', '.join(map(str, types))})"


def evaluate_in(
    env: Interpreter, roots: Sequence[Scalar], known: Mapping[Scalar, Any]
) -> list[Array]:
    """Evaluates expressions whose reads and captured scalars are values of the interpreter."""

    def resolve(node: Scalar, args: list[Array]) -> Any:
        if isinstance(node, Read):
            return gather(env[node.tensor], args)
        assert isinstance(node, Captured), node
        return env[node.value]

    return evaluate(roots, known, resolve)


def loop_grid(loops: Sequence[Scalar], sizes: Sequence[int]) -> dict[Scalar, Array]:
    """Gives each loop counter its range along an axis of its own, for `evaluate_in`."""
    axes = zip(loops, np.indices(sizes, np.int64, sparse=True), strict=True)
    return {counter: axis for counter, axis in axes if counter.known is None}
