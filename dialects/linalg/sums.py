"""This module widens running totals to f32, which is part of the meaning of a narrow sum."""

from collections.abc import Sequence
from dataclasses import replace

from refc.dialects.core.types import sum_type
from refc.dialects.linalg.nest import Nest, accumulators
from refc.dialects.scalar.expression import Accumulator, Apply, Scalar, nodes

_ROUNDING = ("add", "sub", "mul", "div", "fma")


def widened(x: Scalar) -> Scalar:
    return x.to(sum_type(x.type))


def widened_steps(steps: Sequence[Scalar]) -> list[Scalar] | None:
    """Returns the steps on f32 totals, or None if they round no narrow total."""
    totals = accumulators([sum_type(step.type) for step in steps])
    new: dict[Scalar, Scalar] = {}  # This maps the nodes that depend on a total.
    rounds = False
    for node in nodes(steps):
        if isinstance(node, Accumulator):
            new[node] = totals[node.position]
        elif any(arg in new for arg in node.args):
            primitive = node.primitive if isinstance(node, Apply) else ""
            rounds |= primitive in _ROUNDING and sum_type(node.type) is not node.type
            widen = _term if primitive == "add" else widened
            args = [new[arg] if arg in new else widen(arg) for arg in node.args]
            if primitive == "bitcast":
                args = [args[0].to(node.args[0].type)]
            new[node] = widened(node.with_args(tuple(args)))
    return [new[step] if step in new else widened(step) for step in steps] if rounds else None


def _term(x: Scalar) -> Scalar:
    """Widens a term. A product is not rounded before it is added, as in any other contraction."""
    if isinstance(x, Apply) and x.primitive == "mul":
        return x.with_args(tuple(map(widened, x.args)))
    return widened(x)


def with_wide_totals(nest: Nest) -> Nest:
    """Returns the nest with its narrow running totals in f32. The caller rounds its results."""
    steps = widened_steps(nest.values)
    if steps is None or (nest.destinations and not nest.ordered_loops):
        return nest
    return replace(nest, values=tuple(steps), initial=tuple(map(widened, nest.initial)))
