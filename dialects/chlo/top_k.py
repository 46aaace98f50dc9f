"""This module defines `chlo.top_k`, which takes the start of a stable sort of the last axis."""

from typing import Any, Self

import numpy as np
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.constraints import rank_of, require_shape, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INT
from refc.dialects.core.op import Op, Operand, Property, Value
from refc.dialects.core.types import I32, compatible, element_of
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import Scalar, captured
from refc.dialects.scalar.formulas.bits import total_order_key
from refc.dialects.stablehlo.common import at_most, holds_integers
from refc.dialects.stablehlo.custom_call import CustomCall
from refc.dialects.stablehlo.dynamic_calls import check_counts
from refc.elements import Array

__all__ = ["TopK"]


def sort_key(x: Scalar, largest: bool) -> Scalar:
    """Returns an integer that is least for the element that comes first."""
    key = total_order_key(x) if x.type.is_float else x
    return ~key if largest else key


def _top_k(env: Interpreter, operand: Value, k: int, largest: bool) -> list[Array]:
    x, element = env[operand], captured(operand)
    if not 0 <= k <= x.shape[-1]:
        raise ValueError(f"k is {k}, but the last size is {x.shape[-1]}")
    [keys] = evaluate([sort_key(element, largest)], {element: x})
    places = np.argsort(keys, kind="stable")[..., :k]
    return [np.take_along_axis(x, places, -1), places.astype(np.int32)]


class TopK(Op):
    """Floats are in IEEE's total order. Among equals the earlier one comes first."""

    name = "chlo.top_k"
    result_count = 2
    operand = Operand()
    k = Property(INT, keyword="k")
    is_stable = Property(FLAG, keyword="is_stable", default=True)
    largest = Property(FLAG, keyword="largest", default=True)  # Only mhlo.topk has this.
    # This changes only how the op is lowered.
    searches = Property(FLAG, default=False, key="refc.searches")

    def check(self) -> None:
        shape, element = shape_of(self.operand), element_of(self.operand)
        self.require(element.kind in "biuf", "it takes booleans, integers or floats")
        self.require(shape, "the operand has a dimension")
        self.require(at_most([self.k], shape[-1:]), "k is between 0 and the last size")
        require_shape(self, (*shape[:-1], self.k))
        elements = list(map(element_of, self.results))
        self.require(elements == [element, I32], f"it gives {element} and i32")

    def evaluate(self, env: Interpreter) -> Any:
        return _top_k(env, self.operand, self.k, self.largest)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        with parser.in_parens():
            operands = syntax.parse_operands(parser)
            attributes = syntax.parse_keywords(cls, parser)
        return syntax.parse_rest(cls, parser, operands, attributes)

    def print(self, printer: Printer) -> None:
        with printer.in_parens():
            printer.print_ssa_value(self.operand)
            printer.print_string(f", {syntax.spell_keywords(self)}")
        syntax.print_attributes(self, printer, ("k", "is_stable", "largest"))
        printer.print_string(f" : {self.operand.type} -> ({syntax.spell_types(self.result_types)})")


class DynamicTopK(CustomCall):
    """Computes `chlo.top_k`, with k as its second operand."""

    targets = ("stablehlo.dynamic_top_k",)

    def check(self) -> None:
        super().check()
        check_counts(self, 2, 2)
        operand, k = self.inputs
        self.require(holds_integers(k), "k is an integer scalar")
        is_ordered = rank_of(operand) > 0 and element_of(operand).kind in "biuf"
        self.require(is_ordered, "the operand has a dimension, and booleans, integers or floats")
        fits = compatible((*shape_of(operand)[:-1], None), *map(shape_of, self.results))
        self.require(fits, "the results have the operand's shape, but for the last size")
        elements = list(map(element_of, self.results))
        self.require(elements == [element_of(operand), I32], "it gives values and i32 indices")

    def evaluate(self, env: Interpreter) -> Any:
        return _top_k(env, self.inputs[0], int(env[self.inputs[1]]), largest=True)
