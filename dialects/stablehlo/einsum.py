"""This module defines `einsum` and `unary_einsum`, with NumPy's equations."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from refc.dialects.core.constraints import rank_of, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING
from refc.dialects.core.op import Op, Operand, Property
from refc.dialects.core.types import compatible
from refc.dialects.scalar.primitives import converted

Label = str | int  # A label is a letter, or counts the dimensions of `...` back from -1.
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class Summing(Op):
    """Multiplies its operands, and sums over the labels that the result lacks, as `dot` does.

    Under `...`, and only there, a size of 1 stretches to the other operand's.
    """

    einsum_config = Property(STRING, "config")

    def labels(self) -> list[list[Label]]:
        """Returns the labels of each operand's dimensions, and then those of the result's."""
        inputs, arrow, output = self.einsum_config.replace(" ", "").partition("->")
        terms = inputs.split(",")
        self.require(len(terms) == len(self.operands), "the equation has a term for each operand")
        if not arrow:
            letters = sorted(letter for letter in inputs if letter.isalpha())
            output = "..." + "".join(letter for letter in letters if letters.count(letter) == 1)
        ranks = [*map(rank_of, self.operands), self.type.rank]
        return list(map(self._labels_of, [*terms, output], ranks))

    def _labels_of(self, term: str, rank: int) -> list[Label]:
        if not (match := _TERM.fullmatch(term)):
            raise self.error(f"cannot read the term {term!r}: it takes letters and one '...'")
        before, dots, after = match.groups()
        unnamed = rank - len(before + after)
        self.require(unnamed == 0 or (dots and unnamed > 0), f"{term!r} has the rank {rank}")
        return [*before, *range(-unnamed, 0), *after]

    def sizes(self, shapes: Sequence[Sequence[Any]], one: object = 1) -> dict[Label, list[Any]]:
        """Returns, for each label, the operands' sizes that must be equal."""
        found: dict[Label, list[Any]] = {}
        for labels, shape in zip(self.labels()[:-1], shapes, strict=True):
            for label, size in zip(labels, shape, strict=True):
                stretches = isinstance(label, int) and size == one
                found.setdefault(label, []).extend([] if stretches else [size])
        return {label: sizes or [one] for label, sizes in found.items()}

    def check(self) -> None:
        output, sizes = self.labels()[-1], self.sizes(list(map(shape_of, self.operands)))
        is_known = len(set(output) & set(sizes)) == len(output)
        self.require(is_known, "the result's labels are unique, and are the operands'")
        unnamed = {label for label in sizes if isinstance(label, int)}
        self.require(unnamed <= set(output), "the result keeps what '...' stands for")
        for label, size in zip(output, self.type.shape, strict=True):
            sizes[label].append(size)
        for label, equal in sizes.items():
            self.require(compatible(*zip(equal)), f"the sizes of {label!r} are equal")

    def evaluate(self, env: Interpreter) -> Any:
        factors = [converted(x, self.working_type) for x in env.all(self.operands)]
        sizes = self.sizes([x.shape for x in factors])
        for equal in sizes.values():
            env.require_equal(self, *equal)
        *inputs, output = ([list(sizes).index(x) for x in labels] for labels in self.labels())
        arguments = [part for pair in zip(factors, inputs, strict=True) for part in pair]
        total = np.einsum(*arguments, output, optimize=True)
        return converted(total, self.element_type)


class Einsum(Summing):
    name = "stablehlo.einsum"
    has_short_form = False
    lhs = Operand()
    rhs = Operand()


class UnaryEinsum(Summing):
    name = "stablehlo.unary_einsum"
    operand = Operand()
