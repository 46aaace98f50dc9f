"""This module defines one stage of IREE's Fourier transform."""

import math
from collections.abc import Sequence

from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.constraints import rank_of
from refc.dialects.core.types import INDEX, TensorType, element_of
from refc.dialects.linalg.generic import print_ins_and_outs
from refc.dialects.linalg.nest import Nest
from refc.dialects.linalg_ext import OneNest, WithSettings, paired_sizes
from refc.dialects.scalar.expression import ONE, Scalar, apply, read, select
from refc.dialects.upstream.tensor.bodies import Check, Iteration, Scope


class FftStage(WithSettings, OneNest):
    """Makes the radix-2 butterflies of one stage, along the last dimension of its two outs.

    It takes the stage, from 1, and perhaps the two parts of its roots of unity.
    """

    name = "iree_linalg_ext.fft"

    def check(self) -> None:
        super().check()
        fits = len(self.ins) in (1, 3) and self.ins[0].type is INDEX
        self.require(fits, "it takes a stage, and perhaps two parts of its roots")
        fits = len(self.outs) == 2 and len(set(self.result_types)) == 1 and self.type.rank > 0
        self.require(fits and self.element_type.is_float, "its outs are two parts of one type")
        for x in self.ins[1:]:
            fits = isinstance(x.type, TensorType) and rank_of(x) == 1
            self.require(fits and element_of(x) is self.element_type, "its roots are vectors")
        self.check_nest()

    def equal_sizes(self, scope: Scope) -> Sequence[Sequence[Scalar]]:
        return paired_sizes(scope, *self.outs)

    def nest(self, scope: Scope) -> tuple[Iteration, Nest]:
        iteration, type = Iteration(self, scope, scope.shape(self.outs[0])), self.element_type
        (*row, i), (stage, *roots) = iteration.loops, self.ins
        half = apply("shift_left", ONE, scope.scalar(stage) - 1)
        fits = (half > 0) & (iteration.sizes[-1] % (2 * half)).eq(0)
        iteration.checks.append(Check(fits, f"{self.name} has a stage that its length lacks"))
        k, is_first = i % half, i % (2 * half) < half
        if roots:
            cos, sin = (iteration.read(part, [k]) for part in roots)
        else:
            angle = k.to(type) * -math.pi / half.to(type)
            cos, sin = apply("cos", angle), apply("sin", angle)
        first = select(is_first, i, i - half)
        (a, b), (c, d) = ([read(x, [*row, j]) for x in self.outs] for j in (first, first + half))
        turned = cos * c - sin * d, cos * d + sin * c
        values = tuple(select(is_first, x + y, x - y) for x, y in zip((a, b), turned, strict=True))
        return iteration, Nest(tuple(iteration.sizes), self.type.rank, values)

    def parse_results(self, parser: Parser) -> None:
        if parser.parse_optional_punctuation(":"):
            self.require(tuple(syntax.parse_types(parser)) == self.result_types, "types are kept")

    def print(self, printer: Printer) -> None:
        syntax.print_attributes(self, printer)
        print_ins_and_outs(self, printer)
        printer.print_string(f" : {syntax.spell_types(self.result_types)}")
