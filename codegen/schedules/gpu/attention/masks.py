"""This module finds what a mask that is computed from positions does to a whole tile of scores.

It is interval arithmetic: each integer in the mask's formula is bounded by its values at the tile's
corners. The causal mask `query >= key` surely shows a tile if its first query is at least its last
key, and surely hides one if its last query is less than its first key.
"""

from collections.abc import Mapping
from typing import NamedTuple

from refc.dialects.core.types import BOOL
from refc.dialects.scalar import expression
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import FALSE, TRUE, Apply, Constant, Index, Linear, Scalar

Range = tuple[Scalar, Scalar]  # It is the least and the greatest value. False is less than true.
_ANYTHING = FALSE, TRUE
_LARGEST_FACTOR = 1 << 16  # Up to this, no range over a tile is as wide as its type.


class Mask(NamedTuple):
    """A logit is at most `hidden`, unless each condition in `shows` has the value given there."""

    shows: dict[Scalar, Scalar]
    hidden: float

    def over(self, ranges: Mapping[Scalar, Range]) -> Range:
        """Returns whether it surely shows all of a tile, and whether it may show any of it."""
        shown = expression.all_of(x if wanted is TRUE else ~x for x, wanted in self.shows.items())
        return _Bounds(ranges).of(shown) or _ANYTHING


def mask_in(logit: Scalar, query: Index, key: Index) -> Mask | None:
    """Finds the conditions on positions that make the logit a constant when they fail."""
    shows, hidden, probe = {}, [], _Bounds({query: (query, query), key: (key, key)})
    for node in expression.nodes([logit]):
        if not (isinstance(node, Apply) and node.primitive == "select" and node.type.is_float):
            continue
        condition = node.args[0]
        for outcome in (TRUE, FALSE) if probe.of(condition) != _ANYTHING else ():
            [rest] = expression.substitute([logit], {condition: ~outcome})
            if all(isinstance(x, Apply | Constant) for x in expression.nodes([rest])):
                shows[condition] = outcome
                hidden.append(float(evaluate([rest], {})[0]))
    is_ordered = all(value < float("inf") for value in hidden)
    return Mask(shows, max(hidden)) if shows and is_ordered else None


class _Bounds:
    """The ranges of expressions, given those of some loops. None stands for an unknown one."""

    def __init__(self, ranges: Mapping[Scalar, Range]) -> None:
        self._ranges = ranges
        self._known: dict[Scalar, Range | None] = dict(ranges)
        self._in_order = TRUE  # It is false if a range has wrapped around.

    def of(self, root: Scalar) -> Range | None:
        for node in expression.nodes([root], self._known.__contains__):
            args = [self._known[arg] for arg in node.args]
            is_exact = args == [(arg, arg) for arg in node.args]
            if is_exact and self._ranges.keys().isdisjoint(expression.nodes([node])):
                self._known[node] = node, node
                continue
            known = [x for x in args if x is not None]
            found = self._through(node, known) if len(known) == len(args) else None
            self._known[node] = found or (_ANYTHING if node.type is BOOL else None)
        if (found := self._known[root]) is None or found == _ANYTHING:
            return found
        return found[0] & self._in_order, found[1] | ~self._in_order

    def _ordered(self, x: Range) -> Range:
        self._in_order &= x[0] <= x[1]
        return x

    def _through(self, node: Scalar, args: list[Range]) -> Range | None:
        if isinstance(node, Linear) and max(map(abs, node.factors)) <= _LARGEST_FACTOR:
            pairs = list(zip(args, node.factors, strict=True))
            lows = ((high if n < 0 else low, n) for (low, high), n in pairs)
            highs = ((low if n < 0 else high, n) for (low, high), n in pairs)
            return expression.linear(lows, node.offset), expression.linear(highs, node.offset)
        if not isinstance(node, Apply):
            return None
        x, y = args[0], args[-1]
        if x[0].type is BOOL:
            return _on_booleans(node, args)
        if not x[0].type.is_integer or x[0].type.bits < 32:
            return None
        match node.primitive:
            case "convert" if node.type.is_integer and node.type.bits >= 32:
                low, high = self._ordered(x)
                return low.to(node.type), high.to(node.type)
            case "add":
                return x[0] + y[0], x[1] + y[1]
            case "sub":
                return x[0] - y[1], x[1] - y[0]
            case "lt" | "le" | "gt" | "ge":
                (a, b), (c, d) = self._ordered(x), self._ordered(y)
                corners = ((b, c), (a, d)) if node.primitive in ("lt", "le") else ((a, d), (b, c))
                return node.with_args(corners[0]), node.with_args(corners[1])
        return None


def _on_booleans(node: Apply, args: list[Range]) -> Range | None:
    x, y = args[0], args[-1]
    match node.primitive:
        case "and" | "or":
            return node.with_args((x[0], y[0])), node.with_args((x[1], y[1]))
        case "xor" if y == (TRUE, TRUE):
            return ~x[1], ~x[0]
        case "select" if node.type is BOOL:
            return x[0] & args[1][0] | ~x[1] & y[0], x[1] & args[1][1] | ~x[0] & y[1]
    return None
