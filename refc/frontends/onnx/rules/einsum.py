"""Lowers `Einsum` to one contraction for each pair of operands, from left to right."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.onnx.registry import rule

# A label is a letter. The axes that "..." stands for are labelled "-1", "-2" and so on.
Labels = list[str]


def _labels(term: str, rank: int) -> Labels:
    before, dots, after = term.partition("...")
    hidden = range(len(before) + len(after) - rank, 0) if dots else ()
    return [*before, *map(str, hidden), *after]


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    inputs = list(map(_labels, terms, ranks))
    uses = Counter(label for labels in inputs for label in labels)
    hidden = sum(label.startswith("-") for label in uses)
    if not arrow:
        right = "..." + "".join(sorted(x for x, n in uses.items() if n == 1 and x.isalpha()))
    output = _labels(right, len(right) - len("...") + hidden)
    is_well_formed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", x) for x in (*terms, right))
    fits = len(terms) == len(ranks) and list(map(len, inputs)) == list(ranks)
    if not (is_well_formed and fits and len(set(output) & set(uses)) == len(output)):
        raise xp.Unsupported(f"has the equation {equation!r}, which does not fit its inputs")
    return inputs, output


class _Term(NamedTuple):
    array: Array
    labels: Labels

    def axes(self, labels: Labels) -> list[int]:
        return list(map(self.labels.index, labels))

    def diagonal(self) -> "_Term":
        """Takes the diagonal of the axes that share a label."""
        for label, uses in Counter(self.labels).items():
            if uses > 1:
                axes = [d for d, x in enumerate(self.labels) if x == label]
                along = xp.iota([self.array.shape[axes[0]]])
                labels = [label, *(x for x in self.labels if x != label)]
                return _Term(xp.gather(self.array, dict.fromkeys(axes, along)), labels).diagonal()
        return self

    def keeping(self, needed: Labels) -> "_Term":
        """Sums over the axes that are not needed later."""
        if not (summed := [x for x in self.labels if x not in needed]):
            return self
        total = xp.total(self.array.widened(), self.axes(summed))
        return _Term(total, [x for x in self.labels if x in needed])

    def starting_with(self, first: Labels, sizes: Mapping[str, Size]) -> "_Term":
        labels = first + [x for x in self.labels if x not in first]
        array = self.array.permute(self.axes(labels))
        shape = [sizes.get(x, size) for x, size in zip(labels, array.shape, strict=True)]
        return _Term(array.broadcast(shape), labels)


def _product(x: _Term, y: _Term, needed: Labels) -> _Term:
    x, y = x.keeping(needed + y.labels), y.keeping(needed + x.labels)
    shared = [label for label in x.labels if label in y.labels]
    shapes = ([z.array.shape[d] for d in z.axes(shared)] for z in (x, y))
    sizes = dict(zip(shared, xp.broadcast_shapes(*shapes), strict=True))
    batch, summed = [n for n in shared if n in needed], [n for n in shared if n not in needed]
    x, y = x.starting_with(batch, sizes), y.starting_with(batch, sizes)
    a, b = x.array, y.array
    a, b = (a, b) if a.dtype is b.dtype else (a.widened(), b.widened())
    product = xp.contract(a, b, x.axes(summed), y.axes(summed), len(batch))
    return _Term(product, batch + [n for n in x.labels + y.labels if n not in shared])


@rule("Einsum")
def einsum(*operands: Array, equation: str) -> Array:
    inputs, output = _parse(equation, [x.rank for x in operands])
    total, *others = (term.diagonal() for term in map(_Term, operands, inputs))
    for n, term in enumerate(others, 2):
        total = _product(total, term, output + [x for labels in inputs[n:] for x in labels])
    return total.keeping(output).starting_with(output, {}).array.to(operands[0].dtype)
