"""This module finds out whether Fourier transforms and the maps around them can be one kernel.

Such a kernel holds whole transforms in the cache. It computes the first one's operands by any
formula, hands each result on to the next transform term by term, and ends in epilogues:

    map -> fft -> map -> fft -> map, map
"""

from collections.abc import Sequence
from typing import NamedTuple

from refc.dialects import linalg
from refc.dialects.core.op import Op, Value
from refc.dialects.linalg.nest import accumulators, loops_over
from refc.dialects.scalar.expression import (
    TRUE,
    ZERO,
    Apply,
    Index,
    Loop,
    Read,
    Scalar,
    all_of,
    constant,
    nodes,
    read,
    reads_in,
    substitute,
    terms_of,
)
from refc.dialects.scalar.ranges import within
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.traversal import users_in


class Transform(NamedTuple):
    """One op, and its operands as formulas of the loops over them.

    In a later transform's formulas, accumulators stand for the results of the one before.
    """

    op: linalg.Fft
    operands: tuple[Scalar, ...]

    @property
    def operand_loops(self) -> tuple[Index, ...]:
        return loops_over(sizes_of(self.op.ins[0]))

    @property
    def result_loops(self) -> tuple[Index, ...]:
        return loops_over(sizes_of(self.op.results[0]))


class Write(NamedTuple):
    """Says that `tensor[position] = element` where `guard` holds, in the last transform's loops."""

    tensor: Value
    element: Scalar
    position: tuple[Index, ...]
    guard: Scalar = TRUE


class FftChain(NamedTuple):
    transforms: list[Transform]
    writes: list[Write]


def terms_from(op: linalg.Fft) -> list[Scalar]:
    """Returns the accumulators that stand for the parts of a term of the op's result."""
    return accumulators([op.element_type] * len(op.results))


def as_fft_chain(ops: Sequence[Op]) -> FftChain | None:
    """Returns what the ops compute, if they are transforms and maps that can be one kernel."""
    members = [op for op in ops if isinstance(op, linalg.Fft | linalg.Structured | linalg.Sort)]
    ffts = [op for op in members if isinstance(op, linalg.Fft)]
    maps = {op: op.nest for op in members if isinstance(op, linalg.Generic) and op.is_map}
    if not ffts or len(ffts) + len(maps) < len(members):
        return None
    inside = {result for op in members for result in op.results}
    formula_of: dict[Value, Scalar] = {
        x: y for op, nest in maps.items() for x, y in zip(op.results, nest.values, strict=True)
    }
    transforms: list[Transform] = []
    for fft in ffts:
        index = loops_over(sizes_of(fft.ins[0]))
        own = [formula_of.get(x, read(x, index)) for x in fft.ins]
        operands = _handed_on(transforms[-1].op, fft, own) if transforms else own
        if operands is None or fft.roots in inside:
            return None
        transforms.append(Transform(fft, tuple(operands)))
    last, index = ffts[-1], transforms[-1].result_loops
    writes = [Write(*pair, index) for pair in zip(last.results, terms_from(last), strict=True)]
    feeding = {x.owner for fft in ffts for x in fft.ins}
    for op, nest in maps.items():
        if op not in feeding:
            if (more := epilogue_writes(last, nest, op.results)) is None:
                return None
            writes += more
    # Only the last transform and its epilogues reach memory, and the kernel reads none of that.
    formulas = [x for _, operands in transforms for x in operands] + [x.element for x in writes]
    hidden = inside - {write.tensor for write in writes}
    assert last.parent
    is_closed = all(user in members for x in hidden for user in users_in(last.parent, x))
    if is_closed and inside.isdisjoint(node.tensor for node in reads_in(*formulas)):
        return FftChain(transforms, writes)
    return None


def _handed_on(
    source: linalg.Fft, op: linalg.Fft, operands: Sequence[Scalar]
) -> list[Scalar] | None:
    """Puts the terms of `source` into the operands of `op`, if both transform the same rows."""
    d, sizes, source_sizes = op.dimension, sizes_of(op.ins[0]), sizes_of(source.results[0])
    others = sizes[:d] + sizes[d + 1 :] == source_sizes[:d] + source_sizes[d + 1 :]
    is_alike = source.dimension == d and source.element_type is op.element_type
    if not (others and is_alike and op.given <= source.kept):
        return None
    own = (read(part, loops_over(sizes)) for part in source.results)
    return substitute(operands, dict(zip(own, terms_from(source), strict=True)))


def epilogue_writes(
    op: linalg.Fft, nest: linalg.Nest, results: Sequence[Value]
) -> list[Write] | None:
    """Returns a map's results in the loops over a transform's, if it can follow term by term.

    The map may transpose, reshape and slice the terms, or spread each one over two elements.
    """
    reads = [node for node in reads_in(*nest.values) if node.tensor in op.results]
    if len({node.args for node in reads}) != 1:
        return None
    terms = {node: terms_from(op)[op.results.index(node.tensor)] for node in reads}
    solutions = [_solved(reads[0], nest, which) for which in (0, 1)]
    if solutions[0] == solutions[1]:
        solutions.pop()
    writes: list[Write] = []
    for solution in solutions:
        if solution is None:
            return None
        position = tuple(substitute(nest.index, solution))
        guard = all_of(map(within, position, nest.sizes))
        elements = substitute(nest.values, solution | terms)
        writes += (Write(*x, position, guard) for x in zip(results, elements, strict=True))
    return writes


def _solved(node: Read, nest: linalg.Nest, which: int) -> dict[Scalar, Scalar] | None:
    """Returns the nest's loops, and the parts of the read's index, as loops over what it reads.

    If two points read each element, `which` chooses between them.
    """
    sizes = sizes_of(node.tensor)
    # A read out of bounds, as in padding, is a point of the map that no term would reach.
    if all_of(map(within, node.args, sizes)) is not TRUE:
        return None
    # Each pair says that an expression of the nest's loops has a value. A size of 1 says nothing.
    equations = zip(node.args, loops_over(sizes), strict=True)
    pending = [(index, value) for index, value in equations if value is not ZERO]
    solution: dict[Scalar, Scalar] = {}
    choices = 0
    while pending:
        # A deeper expression goes first, so that a remainder is known before its quotient.
        pending.sort(key=lambda pair: (len(nodes(pair[:1])), _is_division(pair[0], "rem")))
        index, value = pending.pop()
        terms, offset = terms_of(index)
        if list(terms.values()) != [1] or (atom := next(iter(terms))) in solution:
            return None
        solution[atom] = value - offset
        if _is_division(atom, "div"):
            dividend, divisor = atom.args
            if dividend % divisor not in solution:
                if divisor.known != 2:
                    return None
                solution[dividend % divisor], choices = constant(which), choices + 1
            pending.append((dividend, solution[atom] * divisor + solution[dividend % divisor]))
        if offset and not isinstance(atom, Loop):
            return None
    for loop in nest.parallel_loops:
        if loop not in solution:
            if not (isinstance(loop, Loop) and loop.size.known == 2):
                return None
            solution[loop], choices = constant(which), choices + 1
    has_quotients = all(
        isinstance(x, Loop)
        or (_is_division(x, "div", "rem") and x.args[0] // x.args[1] in solution)
        for x in solution
    )
    return solution if has_quotients and choices <= 1 else None


def _is_division(node: Scalar, *primitives: str) -> bool:
    return isinstance(node, Apply) and node.primitive in primitives and bool(node.args[1].known)
