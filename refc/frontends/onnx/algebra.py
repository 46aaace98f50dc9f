"""Simplifies arithmetic on sizes, so that sizes which are equal are written alike.

PyTorch's exports come with a formula for each size, but an ONNX model has only the ops that compute
it. Those guard against cases that cannot arise, which would hide that two sizes are the same:

    (batch * length * 384) // (batch * 384)     ->    length
    select(length == -1, 1, length)             ->    length
    min(length, length + 1)                     ->    length

A size is put in the normal form of a polynomial. Its atoms are what is no sum or product: the sizes
of the arguments, quotients, minima and so on. Comparisons are decided by interval arithmetic.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction

from refc.dialects.core.types import INDEX
from refc.dialects.scalar.expression import (
    FALSE,
    TRUE,
    Apply,
    Captured,
    Index,
    Linear,
    Scalar,
    linear,
    nodes,
    product,
)
from refc.dialects.upstream import tensor
from refc.frontends.arrays.sizes import SIZE_BITS

Monomial = tuple[int, ...]  # This lists the serial numbers of its atoms, in descending order.
Polynomial = dict[Monomial, int | Fraction]
Interval = tuple[float, float]

_ANY_SIZE, _ANY_INDEX = (0, 2**SIZE_BITS), (-math.inf, math.inf)
_MAX_CASES = 4  # A bound is sought by splitting at most this many atoms into cases.
_MAX_TERMS = 64  # A product with more terms than this is left as an atom.


def _sum(terms: Iterable[tuple[Monomial, int | Fraction]]) -> Polynomial:
    total: Polynomial = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
    return {monomial: factor for monomial, factor in total.items() if factor}


def _plus(x: Polynomial, y: Polynomial, factor: int | Fraction = 1) -> Polynomial:
    return _sum([*x.items(), *((monomial, factor * n) for monomial, n in y.items())])


def _times(x: Polynomial, y: Polynomial) -> Polynomial:
    return _sum((tuple(sorted(a + b, reverse=True)), x[a] * y[b]) for a in x for b in y)


def _exact_quotient(x: Polynomial, y: Polynomial) -> Polynomial | None:
    """Does long division, and returns None if it leaves a remainder."""
    quotient: Polynomial = {}
    while x and y:
        top, bottom = (max(p, key=lambda monomial: (len(monomial), monomial)) for p in (x, y))
        rest = list(top)
        for atom in bottom:
            if atom not in rest:
                return None
            rest.remove(atom)
        if x[top] % y[bottom]:
            return None
        quotient[tuple(rest)] = factor = x[top] // y[bottom]
        x = _plus(x, _times({tuple(rest): factor}, y), -1)
    return quotient if y else None


def primitive_of(x: Scalar) -> str | None:
    return x.primitive if isinstance(x, Apply) else None


class Algebra:
    """Simplifies the sizes of one program, by what it has learned of their ranges so far."""

    def __init__(self) -> None:
        self._atoms: list[Index] = []
        self._serials: dict[Index, int] = {}
        self._ranges: dict[Index, Interval] = {}
        self._simplified: dict[Scalar, Scalar] = {}
        self._intervals: dict[Index, Interval] = {}

    def simplify(self, root: Scalar) -> Scalar:
        done = self._simplified
        for node in nodes([root], done.__contains__):
            done[node] = self._simpler(node.with_args(tuple(done[arg] for arg in node.args)))
        return done[root]

    def learn_size(self, size: Index) -> None:
        """Records that a tensor has this size. If it is `2 * n - 1`, then `n` is at least 1."""
        terms = self._polynomial(size)
        offset = terms.pop((), 0)
        if len(terms) != 1:
            return
        [(monomial, factor)] = terms.items()
        if len(monomial) == 1 and factor > 0:
            low, high = self._interval(atom := self._atoms[monomial[0]])
            if (least := -(offset // factor)) > low:
                self._ranges[atom] = least, min(high, _ANY_SIZE[1] + abs(least))
                self._forget()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Drops at the end what was learned in a region, since a call may not enter it."""
        outer = dict(self._ranges)
        try:
            yield
        finally:
            if self._ranges != outer:
                self._ranges = outer
                self._forget()

    def _forget(self) -> None:
        self._simplified, self._intervals = {}, {}

    def is_bounded(self, x: Index) -> bool:
        """Returns whether `x` is computed from sizes, and not from any number in a tensor."""
        return self._bounds(self._polynomial(x))[0] > -math.inf

    def at_most(self, x: Index, y: Index, gap: int = 0) -> bool:
        """Returns whether `x + gap <= y` is certain."""
        difference = _plus(self._polynomial(x), self._polynomial(y), -1)
        return self._is_below_one(_plus(difference, {(): gap}), _MAX_CASES)

    def exact_quotient(self, x: Index, y: Index) -> Index | None:
        """Returns `x / y` if the divisor cancels, and else None."""
        quotient = _exact_quotient(self._polynomial(x), self._polynomial(y))
        return None if quotient is None else self._expression(quotient)

    def _simpler(self, node: Scalar) -> Scalar:
        if isinstance(node, Linear):
            return self._expression(self._polynomial(node))
        if not isinstance(node, Apply) or node.args[-1].type is not INDEX:
            return node
        x, y = node.args[0], node.args[-1]
        match node.primitive:
            case "mul":
                return self._expression(self._polynomial(node))
            case "div" | "rem":
                return self._divided(node, x, y)
            case "min" | "max":
                for small, large in ((x, y), (y, x)):
                    if self.at_most(small, large):
                        return small if node.primitive == "min" else large
            case "lt" | "le" | "gt" | "ge":
                small, large = (x, y) if node.primitive[0] == "l" else (y, x)
                gap = int(node.primitive[1] == "t")
                if self.at_most(small, large, gap):
                    return TRUE
                return FALSE if self.at_most(large, small, 1 - gap) else node
            case "eq" | "ne" if self._differ(x, y):
                return FALSE if node.primitive == "eq" else TRUE
            case "select" if primitive_of(x) == "eq" and set(x.args) == set(node.args[1:]):
                return y
        return node

    def _differ(self, x: Index, y: Index) -> bool:
        """Returns whether `x != y` is certain, by their order or as `2 * n` differs from 1."""
        difference = _plus(self._polynomial(x), self._polynomial(y), -1)
        offset, step = difference.pop((), 0), math.gcd(*map(int, difference.values()))
        return bool(step and offset % step) or self.at_most(x, y, 1) or self.at_most(y, x, 1)

    def _divided(self, node: Apply, x: Index, y: Index) -> Index:
        """Takes the multiples of the divisor out of a quotient or a remainder."""
        top, is_quotient = self._polynomial(x), node.primitive == "div"
        if (whole := _exact_quotient(top, self._polynomial(y))) is not None:
            return self._expression(whole if is_quotient else {})
        if y.known is None or y.known <= 0 or self._bounds(top)[0] < 0:
            return node
        whole = _sum((m, n // y.known) for m, n in top.items() if not m or n % y.known == 0)
        rest = _plus(top, whole, -y.known)
        low, high = self._bounds(rest)
        if low < 0:
            return node
        left = self._expression(rest)
        if not is_quotient:
            return left if high < y.known else left % y
        return self._expression(
            whole if high < y.known else _plus(whole, self._polynomial(left // y))
        )

    def _polynomial(self, x: Index) -> Polynomial:
        if x.known is not None:
            return _sum([((), x.known)])
        if isinstance(x, Linear):
            total = _sum([((), x.offset)])
            for term, factor in zip(x.args, x.factors, strict=True):
                total = _plus(total, self._polynomial(term), factor)
            return total
        if primitive_of(x) == "mul" and x not in self._serials:
            expanded = _times(*map(self._polynomial, x.args))
            if len(expanded) <= _MAX_TERMS:
                return expanded
        if x not in self._serials:
            self._serials[x] = len(self._atoms)
            self._atoms.append(x)
        return {(self._serials[x],): 1}

    def _expression(self, polynomial: Polynomial) -> Index:
        def monomial(serials: Monomial) -> Index:
            return product(self._atoms[n] for n in reversed(serials))

        return linear((monomial(m), int(factor)) for m, factor in sorted(polynomial.items()))

    def _is_below_one(self, polynomial: Polynomial, depth: int) -> bool:
        """Proves a bound. Where intervals are too coarse, it looks into the newest atom."""
        low, high = self._bounds(polynomial)
        if high < 1 or low >= 1 or not depth:
            return high < 1
        singles = (m for m in polynomial if len(m) == 1 and self._atoms[m[0]].args)
        if (newest := max(singles, default=None)) is None:
            return False
        atom, factor = self._atoms[newest[0]], polynomial[newest]
        rest = {m: n for m, n in polynomial.items() if m != newest}

        def holds_for(value: Polynomial) -> bool:
            return self._is_below_one(_plus(rest, value, factor), depth - 1)

        primitive, (x, y) = primitive_of(atom), (atom.args[0], atom.args[-1])
        if primitive in ("min", "max", "select"):
            one_suffices = primitive == ("min" if factor > 0 else "max")
            cases = (holds_for(self._polynomial(arg)) for arg in atom.args[-2:])
            return any(cases) if one_suffices else all(cases)
        if (
            primitive == "div"
            and (y.known or 0) > 0
            and self._bounds(top := self._polynomial(x))[0] >= 0
        ):
            divisor = y.known or 1
            rounded = top if factor > 0 else _plus(top, {(): 1 - divisor})
            return holds_for(_plus({}, rounded, Fraction(1, divisor)))
        return False

    def _bounds(self, polynomial: Polynomial) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, factor in polynomial.items():
            ends: list[float] = [factor, factor]  # type: ignore[list-item]
            for serial in monomial:
                others = self._interval(self._atoms[serial])
                products = [a * b if a and b else 0 for a in ends for b in others]
                ends = [min(products), max(products)]
            low, high = low + ends[0], high + ends[1]
        return low, high

    def _interval(self, atom: Index) -> Interval:
        if atom in self._ranges:
            return self._ranges[atom]
        if atom not in self._intervals:
            # The arguments go first, so that a long chain of sizes does not recurse.
            for node in nodes([atom], self._intervals.__contains__):
                self._intervals[node] = self._ranges.get(node) or self._interval_from_args(node)
        return self._intervals[atom]

    def _interval_from_args(self, x: Scalar) -> Interval:
        if isinstance(x, Captured):
            return _ANY_SIZE if isinstance(x.value.owner, tensor.Dim) else _ANY_INDEX
        if x.type is not INDEX or not isinstance(x, Apply):
            return _ANY_INDEX
        if x.primitive == "convert":
            return x.args[0].type.limits if x.args[0].type.bits == 1 else _ANY_INDEX
        if x.primitive not in ("min", "max", "select", "div", "rem"):
            return _ANY_INDEX
        (a, b), (c, d) = (self._bounds(self._polynomial(arg)) for arg in x.args[-2:])
        match x.primitive:
            case "min":
                return min(a, c), min(b, d)
            case "max":
                return max(a, c), max(b, d)
            case "select":
                return min(a, c), max(b, d)
            case "div" if a >= 0 and c == d > 0:
                return a // c, b if b == math.inf else b // c
            case "rem" if a >= 0 and c > 0:
                return 0, min(b, d - 1)
        return (0, b) if a >= 0 and c >= 0 else (-max(-a, b), max(-a, b))
