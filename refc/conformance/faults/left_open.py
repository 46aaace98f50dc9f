"""Finds the elements of an op's results that StableHLO leaves to the implementation.

refc makes a choice for each (`spec/numerics.md`), but another compiler need not share it. The
overflow of unsigned integers is not among them, since programs that hash count on its wrapping.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refc.conformance.faults.program import StepLimited, Values
from refc.dialects.core.op import Op, ops_of
from refc.dialects.core.types import element_of
from refc.dialects.stablehlo.common import others
from refc.elements import Array, info_of
from refc.host.comparison import equal

# A rule takes an op, the values that it uses, and its results. It masks them all alike.
_Rule = Callable[[Any, Values, Sequence[Array]], Any]
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "negate": np.negative,
    "abs": np.abs,
}


def open_elements(op: Op, values: Values, results: Sequence[Array]) -> Any:
    """Returns a mask that broadcasts to each result, or False."""
    rule = _RULES.get(op.name)
    return rule(op, values, results) if rule else False


def _division(op: Any, values: Values, _: Sequence[Array]) -> Any:
    x, y, element = values[op.lhs], values[op.rhs], element_of(op.lhs)
    if not element.is_integer:
        return False
    overflows = element.kind == "i" and (x == info_of(element.dtype).min) & (y == -1)
    return (y == 0) | overflows


def _overflow(op: Any, values: Values, results: Sequence[Array]) -> Any:
    """Masks the signed results that have wrapped, which are far from the exact ones."""
    if op.element_type.kind != "i":
        return False
    source = op.operands[0].owner
    if op.name == "stablehlo.abs" and _is_square(source):  # XLA takes a square to be positive.
        return values[op.operands[0]] < 0
    exact = _ARITHMETIC[op.name.partition(".")[2]](*(values[x].astype(float) for x in op.operands))
    return abs(exact - results[0].astype(float)) > 2.0 ** (op.element_type.bits - 1)


def _is_square(op: object) -> bool:
    return isinstance(op, Op) and op.name == "stablehlo.multiply" and len(set(op.operands)) == 1


def _shift(op: Any, values: Values, _: Sequence[Array]) -> Any:
    count = values[op.rhs].astype(np.int64)
    return (count < 0) | (count >= element_of(op.rhs).bits)


def _power(op: Any, values: Values, _: Sequence[Array]) -> Any:
    return element_of(op.rhs).kind == "i" and values[op.rhs] < 0


def _convert(op: Any, values: Values, _: Sequence[Array]) -> Any:
    if not (element_of(op.operands[0]).kind in "fc" and op.element_type.kind in "iu"):
        return False
    whole, limits = np.trunc(values[op.operands[0]].real), info_of(op.element_type.dtype)
    return ~((whole >= float(limits.min)) & (whole < float(int(limits.max) + 1)))


def _initial_values(op: Any, values: Values, _: Sequence[Array]) -> Any:
    """A reduction may use its initial values any number of times."""
    starts = [values[x] for x in op.init_values]
    env = StepLimited(np.inf)
    env.run_ops([], values)
    types = [element_of(x).dtype for x in op.body.args]
    twice = env.run(op.body, [x.astype(t) for x, t in zip(starts * 2, types, strict=True)])
    return not all(equal(*pair).all() for pair in zip(starts, twice, strict=True))


def _depends_on_order(
    op: Op, values: Values, results: Sequence[Array], axes: dict[Any, Any]
) -> Any:
    """Masks what changes if each operand in `axes` is reversed along those axes."""
    flipped = {x: np.flip(values[x], along) for x, along in axes.items()}
    again = StepLimited(np.inf).run_ops([op], {**values, **flipped})
    return np.any([~equal(x, again[r]) for x, r in zip(results, op.results, strict=True)], 0)


def _collisions(op: Any, values: Values, results: Sequence[Array]) -> Any:
    """Of the updates that overwrite one element, any may be the last."""
    numbers, indices = op.scatter_dimension_numbers, op.scatter_indices
    if len(ops_of(op.update_computation)) > 1 or numbers.input_batching_dims:
        return False
    axes = {x: others(values[x].ndim, numbers.update_window_dims) for x in op.updates}
    axes[indices] = others(values[indices].ndim, [numbers.index_vector_dim])
    return axes.keys().isdisjoint(op.inputs) and _depends_on_order(op, values, results, axes)


def _ties(op: Any, values: Values, results: Sequence[Array]) -> Any:
    if op.is_stable:
        return False
    # Reversing leaves the middle one of three ties in its place, so the whole row is open.
    moved = _depends_on_order(op, values, results, dict.fromkeys(op.inputs, op.dimension))
    return moved.any(op.dimension, keepdims=True)


def _other_triangle(op: Any, _: Values, results: Sequence[Array]) -> Any:
    """The other triangle is open, and all of the factor if the matrix is not positive definite."""
    [factor] = results
    below = np.tri(factor.shape[-1], dtype=bool)
    return ~(below if op.lower else below.T) | (factor != factor)


_RULES: dict[str, _Rule] = {
    f"stablehlo.{name}": rule
    for names, rule in (
        (" ".join(_ARITHMETIC), _overflow),
        ("divide remainder", _division),
        ("shift_left shift_right_logical shift_right_arithmetic", _shift),
        ("power", _power),
        ("convert", _convert),
        ("reduce reduce_window", _initial_values),
        ("scatter", _collisions),
        ("sort", _ties),
        ("cholesky", _other_triangle),
    )
    for name in names.split()
}
