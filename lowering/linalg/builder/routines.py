"""This module decides which matrices are small, and emits LAPACK's routines on those."""

import math
from collections.abc import Sequence

from refc.dialects import linalg
from refc.dialects.core.config import Config
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import element_of, type_of
from refc.dialects.linalg.routines import Problem
from refc.dialects.linalg.routines.op import batch_type, stored_shape
from refc.dialects.scalar.expression import constant, product
from refc.dialects.upstream import scf
from refc.lowering.linalg.builder import Builder
from refc.lowering.linalg.builder.movement import emit_bitcast
from refc.lowering.linalg.builder.unrolling import unroll

# A batch of at least so many matrices is compiled if each holds at most so many real numbers.
# LAPACK was measured to be about as quick at these limits. A longer batch fills more lanes.
_MOST_NUMBERS = {0: 16 * 16, 8: 32 * 32, 32: 64 * 64}
_DYNAMIC_BATCH = 8  # A dynamic size counts as this much, since it may well be short.
_LONGEST_UNROLLED = 4  # Unrolled code grows with the cube of the side.
_MOST_UNROLLED_ELEMENTS = 48  # The operands have no more, which bounds the right-hand sides.


def small_problem(target: str | None, config: Config, operands: Sequence[Value]) -> Problem | None:
    """Returns the problem that a call poses, if a kernel solves it sooner than LAPACK."""
    problem = Problem.of(target, config, [type_of(x).shape for x in operands])
    if problem is None or any(element_of(x) is not problem.type for x in operands):
        return None
    count = math.prod(_DYNAMIC_BATCH if n is None else n for n in type_of(operands[0]).shape[:-2])
    most = max(numbers for shortest, numbers in _MOST_NUMBERS.items() if count >= shortest)
    parts = [*problem.operands, *problem.results]
    return problem if all(math.prod(stored_shape(part)) <= most for part in parts) else None


def emit_routine(b: Builder, problem: Problem, operands: Sequence[Value]) -> list[Value]:
    """Returns the results that the routine computes."""
    batch_rank = len(b.shape(operands[0])) - 2
    batch = [
        b.equal(*sizes) for sizes in zip(*(b.shape(x)[:batch_rank] for x in operands), strict=True)
    ]
    count = b.size(product(batch))
    if count.known == 1 and _is_tiny(problem) and _is_in_loop(b.anchor_op):
        return unroll(b, problem, operands)
    ins = []
    for x, part in zip(operands, problem.operands, strict=True):
        sizes = [count, *map(constant, stored_shape(part))]
        ins.append(
            emit_bitcast(b, x, sizes, part.type.part)
            if part.type.is_complex
            else b.reshape(x, sizes)
        )
    parts = [part for part in problem.results if part.is_computed]
    types = (batch_type(count.known, part) for part in parts)
    op = b.insert(
        linalg.SmallMatrices.build(*types, ins=ins, target=problem.target, config=problem.config)
    )
    results = []
    for x, part in zip(op.results, parts, strict=True):
        sizes = [*batch, *map(constant, part.shape)]
        results.append(
            emit_bitcast(b, x, sizes, part.type) if part.type.is_complex else b.reshape(x, sizes)
        )
    return results


def _is_tiny(problem: Problem) -> bool:
    is_short = max(problem.shapes[0]) <= _LONGEST_UNROLLED and not problem.routine.iterates
    return is_short and sum(map(math.prod, problem.shapes)) <= _MOST_UNROLLED_ELEMENTS


def _is_in_loop(op: Op) -> bool:
    parent = op.parent_op()
    return isinstance(parent, scf.While) or (isinstance(parent, Op) and _is_in_loop(parent))
