"""This module gives the meaning of the body of a reduction, a scatter or a scan.

A sum that is held in bf16 stops growing at 256 times its terms. So a body that does arithmetic on
floats narrower than f32 runs in f32, and its op rounds each result once.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from xdsl.ir import Block

from refc.dialects.core.allowance import BYTES_PER_STEP, spend
from refc.dialects.core.constraints import rank_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op, Value, ops_of, yielded
from refc.dialects.core.types import ElementType, element_of, sum_type
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import Read, Scalar, captured, constant, read
from refc.dialects.scalar.primitives import converted
from refc.dialects.stablehlo.elementwise import Constant, Elementwise
from refc.dialects.upstream.func import Call
from refc.elements import Array

_ROUNDING = ("add", "subtract", "multiply", "divide")
_ON_BITS = ("bitcast_convert", "next_after", "broadcast_next_after")
# These only copy when they give a scalar.
_COPIES = ("stablehlo.reshape", "stablehlo.broadcast_in_dim")


class Combiner:
    def __init__(self, body: Block, repeats: bool = True) -> None:
        """Takes `repeats=False` if no element goes through the body twice."""
        self.body = body
        self.is_widened = repeats and _rounds(body) and _is_formula(body)

    def held_as(self, element: ElementType) -> ElementType:
        """Returns the type in which elements stay between the steps."""
        return sum_type(element) if self.is_widened else element

    def held(self, arrays: Sequence[Array], results: Sequence[Value]) -> list[Array]:
        pairs = zip(arrays, map(element_of, results), strict=True)
        return [converted(x, self.held_as(element)) for x, element in pairs]

    def rounded(self, arrays: Sequence[Array], results: Sequence[Value]) -> list[Array]:
        pairs = zip(arrays, map(element_of, results), strict=True)
        return [converted(x, element) if self.is_widened else x for x, element in pairs]

    def formula(self, arguments: Sequence[Scalar]) -> list[Scalar]:
        """Returns what a widened body returns."""
        return _formula(self.body, arguments)

    @cached_property
    def _on_leaves(self) -> tuple[list[Scalar], list[Scalar]]:
        stand_ins = Block(arg_types=[sum_type(element_of(x)) for x in self.body.args])
        leaves = list(map(captured, stand_ins.args))
        return leaves, self.formula(leaves)

    def run(self, env: Interpreter, arguments: Sequence[Array]) -> list[Array]:
        """Runs the body on whole arrays of held elements, position by position."""
        if not self.is_widened:
            return env.run_elementwise(self.body, arguments)

        def outer_value(node: Scalar, _: list[Array]) -> Array:
            assert isinstance(node, Read)
            return np.asarray(env[node.tensor])

        leaves, roots = self._on_leaves
        shape, steps = np.broadcast_shapes(*map(np.shape, arguments)), len(ops_of(self.body))
        env.count_steps(steps)
        spend(steps * max(BYTES_PER_STEP, math.prod(shape)))
        results = evaluate(roots, dict(zip(leaves, arguments, strict=True)), outer_value)
        return [np.broadcast_to(result, shape) for result in results]


def _rounds(body: Block) -> bool:
    def rounds(op: Op) -> bool:
        if isinstance(op, Call):
            return _rounds(op.function.body)
        is_arithmetic = op.name.partition(".")[2].removeprefix("broadcast_") in _ROUNDING
        return is_arithmetic and sum_type(op.element_type) is not op.element_type

    return any(map(rounds, ops_of(body)[:-1]))


def _is_formula(body: Block) -> bool:
    """Returns whether the body is elementwise in its arguments."""
    if len({rank_of(x) for x in (*body.args, *yielded(body))}) > 1:
        return False
    for op in ops_of(body):
        if any(x.owner is not body and rank_of(x) and not _is_in(x, body) for x in op.operands):
            return False
        if isinstance(op, Call):
            fits = _is_formula(op.function.body)
        elif isinstance(op, Constant) or op.name in _COPIES:
            fits = not any(map(rank_of, (*op.operands, op.result)))
        else:
            fits = op.is_terminator or (isinstance(op, Elementwise) and op.is_elementwise)
        if not fits:
            return False
    return True


def _is_in(value: Value, body: Block) -> bool:
    return isinstance(value.owner, Op) and value.owner.parent is body


def _formula(body: Block, arguments: Sequence[Scalar]) -> list[Scalar]:
    known: dict[Value, Scalar] = dict(zip(body.args, arguments, strict=True))

    def wide(value: Value) -> Scalar:
        x = known[value] if value in known else read(value, ())
        return x.to(sum_type(x.type))

    for op in ops_of(body)[:-1]:
        xs = list(map(wide, op.operands))
        if isinstance(op, Call):
            xs = _formula(op.function.body, xs)
        elif isinstance(op, Constant):
            xs = [constant(op.value.array, op.element_type)]
        elif isinstance(op, Elementwise):
            if op.name.partition(".")[2] in _ON_BITS:
                xs = [x.to(element_of(own)) for x, own in zip(xs, op.operands, strict=True)]
            xs = [op.formula(*xs)]
        known.update(zip(op.results, xs, strict=True))
    return list(map(wide, yielded(body)))
