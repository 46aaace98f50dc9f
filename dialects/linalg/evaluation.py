"""This module runs a nest on NumPy arrays, with each loop as one axis."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from refc.dialects.core.algorithms import collision_free_rounds, contract, fold, sort_along
from refc.dialects.core.allowance import BYTES_PER_STEP, spend
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.types import ElementType
from refc.dialects.linalg.nest import Comparator, Nest, combiners, comparator_arguments
from refc.dialects.scalar.expression import Accumulator, Scalar, loops_in, nodes
from refc.dialects.scalar.primitives import compute, converted
from refc.dialects.upstream.tensor.bodies import evaluate_in, loop_grid
from refc.elements import Array

# A step takes the totals so far, and the points to visit.
Step = Callable[[Sequence[Array], Any], list[Array]]


def run_sort(
    env: Interpreter,
    arrays: Sequence[Array],
    types: Sequence[ElementType],
    axis: int,
    precedes: Comparator,
) -> list[Array]:
    """Sorts arrays of these element types together, and keeps equal elements in their order."""
    pairs = comparator_arguments(types)
    test = precedes(pairs)
    return sort_along(
        lambda xs: evaluate_in(env, [test], dict(zip(pairs, xs, strict=True)))[0], arrays, axis
    )


def run_scan(
    env: Interpreter,
    arrays: Sequence[Array],
    sides: Sequence[Scalar],
    steps: Sequence[Scalar],
    axis: int,
    is_reversed: bool,
    period: int,
) -> list[Array]:
    """Scans arrays together in log n rounds. `steps` combine the `sides`: totals, then terms."""
    order, length = slice(None, None, -1 if is_reversed else 1), arrays[0].shape[axis]
    held = [np.moveaxis(x, axis, 0)[order].copy() for x in arrays]
    runs = np.arange(length)[order] // (period or length or 1)
    for spacing in (2**n for n in range((min(length, period or length) - 1).bit_length())):
        spend(BYTES_PER_STEP + held[0].nbytes)
        later = spacing + np.flatnonzero(runs[spacing:] == runs[:-spacing])
        operands = [x[at] for at in (later - spacing, later) for x in held]
        totals = evaluate_in(env, steps, dict(zip(sides, operands, strict=True)))
        for x, total in zip(held, totals, strict=True):
            x[later] = total
    return [np.moveaxis(x[order], 0, axis) for x in held]


def run_nest(nest: Nest, env: Interpreter) -> list[Array]:
    sizes = tuple(map(int, evaluate_in(env, nest.sizes, {})))
    shape = sizes[: nest.parallel]
    spend(8 * sum(sizes) + math.prod(sizes) // (8 if nest.factors() else 1))
    grid = loop_grid(nest.loops, sizes)

    def everywhere(roots: Sequence[Scalar]) -> list[Array]:
        return [np.broadcast_to(x, sizes) for x in evaluate_in(env, roots, grid)]

    if nest.is_map:
        return everywhere(nest.values)
    if nest.destinations:
        return _scatter(nest, env, sizes, evaluate_in(env, nest.target, grid), everywhere)
    once = shape + (1,) * (len(sizes) - len(shape))
    initial = [
        np.broadcast_to(x, once).reshape(shape) for x in evaluate_in(env, nest.initial, grid)
    ]
    if 0 in sizes:
        return initial
    if factors := nest.factors():
        return [initial[0] + _contract(factors, evaluate_in(env, factors, grid), sizes, len(shape))]
    if parts := combiners(nest.values):
        terms = [x.reshape(*shape, -1) for x in everywhere([term for _, term in parts])]
        return [
            fold(partial(_combine, primitive, term.type), [first], [items])[0]
            for (primitive, term), first, items in zip(parts, initial, terms, strict=True)
        ]
    step = _stepper(nest, env, everywhere)
    for point in np.ndindex(sizes[len(shape) :]):
        initial = step(initial, (..., *point))
    return [np.broadcast_to(x, shape) for x in initial]


def _combine(
    primitive: str, type: ElementType, left: list[Array], right: list[Array]
) -> list[Array]:
    return [compute(primitive, left + right, type)]


def _contract(
    factors: Sequence[Scalar], arrays: list[Array], sizes: tuple[int, ...], parallel: int
) -> Array:
    operands = []
    for factor, array in zip(factors, arrays, strict=True):
        loops = sorted(loops_in(factor) | set(range(parallel, len(sizes))))
        spread = np.broadcast_to(array, [n if d in loops else 1 for d, n in enumerate(sizes)])
        operands.append((spread.reshape([sizes[d] for d in loops]), loops))
    used = loops_in(*factors)
    total = contract(*operands[0], *operands[1], [d for d in range(parallel) if d in used])
    return total.reshape([sizes[d] if d in used else 1 for d in range(parallel)])


def _stepper(
    nest: Nest, env: Interpreter, everywhere: Callable[[Sequence[Scalar]], list[Array]]
) -> Step:
    """Returns a step for which all that does not depend on the accumulators is computed already."""
    dependent: set[Scalar] = set()
    for node in nodes(nest.values):
        if isinstance(node, Accumulator) or not dependent.isdisjoint(node.args):
            dependent.add(node)
    inputs = [
        x for x in (*nest.values, *(a for n in dependent for a in n.args)) if x not in dependent
    ]
    arrays = dict(zip(inputs, everywhere(inputs), strict=True))

    def step(held: Sequence[Array], points: Any) -> list[Array]:
        spend(BYTES_PER_STEP)
        known = {node: array[points] for node, array in arrays.items()}
        return evaluate_in(
            env, nest.values, known | dict(zip(nest.accumulators, held, strict=True))
        )

    return step


def _scatter(
    nest: Nest,
    env: Interpreter,
    sizes: tuple[int, ...],
    targets: list[Array],
    everywhere: Callable[[Sequence[Scalar]], list[Array]],
) -> list[Array]:
    pairs = zip(env.all(nest.destinations), nest.values, strict=True)
    results = [converted(x, value.type).copy() for x, value in pairs]
    if not math.prod(sizes):
        return results
    step = _stepper(nest, env, everywhere)
    for source, target in collision_free_rounds(sizes, targets, results[0].shape):
        held = [result.reshape(-1)[target] for result in results]
        values = step(held, np.unravel_index(source, sizes) if sizes else ...)
        for result, value in zip(results, values, strict=True):
            result.reshape(-1)[target] = value
    return results
