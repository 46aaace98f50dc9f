"""This module defines `dot_general`, and what `convolution` shares with it.

Operands are converted to the result's element type. Floats narrower than f32 are multiplied and
summed in f32, and rounded once.
"""

from typing import Any, ClassVar, Self

from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.algorithms import contract
from refc.dialects.core.constraints import rank_of, require_shape, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import list_kind, read_ints
from refc.dialects.core.op import Op, Operand, Option, Property
from refc.dialects.core.quantized import quantization_of
from refc.dialects.core.types import ElementType, compatible, element_of, working_type
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import Scalar, captured
from refc.dialects.scalar.primitives import converted
from refc.dialects.stablehlo.attributes import DOT, PRECISION, DotDimensions
from refc.dialects.stablehlo.common import in_range, is_unique, others, pick
from refc.dialects.stablehlo.dot_algorithm import ALGORITHM, DotAlgorithm
from refc.dialects.stablehlo.quantized_rules import axis_of, check_quantized_product
from refc.elements import Array

__all__ = ["DotGeneral"]

_PRECISIONS = list_kind(PRECISION)


class Contracting(Op):
    lhs = Operand()
    rhs = Operand()
    precision_config = Property(_PRECISIONS, default=())  # Every product is at full precision.

    def factor(self, x: Scalar, side: int) -> Scalar:
        """Returns an element of lhs (0) or rhs (1), as it is multiplied."""
        return x.to(self.working_type)

    def factors(self, env: Interpreter) -> list[Array]:
        return [
            evaluate([self.factor(captured(x), side)], {captured(x): env[x]})[0]
            for side, x in enumerate((self.lhs, self.rhs))
        ]


class DotGeneral(Contracting):
    name = "stablehlo.dot_general"
    has_symmetric_weights: ClassVar[bool] = True  # This matters only if rhs is quantized.
    dot_dimension_numbers = Property(DOT)
    algorithm = Option(ALGORITHM)

    @property
    def _float_algorithm(self) -> DotAlgorithm | None:
        """Returns the algorithm if it applies.

        It names float types, so other products stay exact.
        """
        are_floats = all(element_of(x).is_float for x in (self.lhs, self.rhs, self.result))
        return self.algorithm if are_floats else None

    @property
    def working_type(self) -> ElementType:
        algorithm = self._float_algorithm
        return working_type(algorithm.sum_type if algorithm else self.element_type)

    def factor(self, x: Scalar, side: int) -> Scalar:
        algorithm = self._float_algorithm
        return (algorithm.rounded(x, side) if algorithm else x).to(self.working_type)

    def loops(self) -> tuple[list[int], list[int]]:
        """Returns the loop of each dimension of `lhs` and `rhs`.

        Those that are summed come last.
        """
        n = self.dot_dimension_numbers
        batch = n.lhs_batching_dimensions, n.rhs_batching_dimensions
        summed = n.lhs_contracting_dimensions, n.rhs_contracting_dimensions
        ranks = rank_of(self.lhs), rank_of(self.rhs)
        loops, next_free = ([0] * ranks[0], [0] * ranks[1]), len(batch[0])
        result_rank = sum(ranks) - len(batch[0]) - 2 * len(summed[0])
        for side in (0, 1):
            free = others(ranks[side], batch[side], summed[side])
            for dims, first in ((batch[side], 0), (free, next_free), (summed[side], result_rank)):
                for offset, d in enumerate(dims):
                    loops[side][d] = first + offset
            next_free += len(free)
        return loops

    def check(self) -> None:
        lhs_batch, rhs_batch, lhs_sum, rhs_sum = vars(self.dot_dimension_numbers).values()
        lhs, rhs = shape_of(self.lhs), shape_of(self.rhs)
        self.require(len(lhs_batch) == len(rhs_batch), "(C1) the batching dimensions pair up")
        self.require(len(lhs_sum) == len(rhs_sum), "(C2) the contracting dimensions pair up")
        self.require(is_unique(lhs_batch + lhs_sum), "(C3) the dimensions of lhs are unique")
        self.require(is_unique(rhs_batch + rhs_sum), "(C4) the dimensions of rhs are unique")
        placed = ((lhs_batch, lhs), (lhs_sum, lhs), (rhs_batch, rhs), (rhs_sum, rhs))
        for number, (dims, shape) in enumerate(placed, 5):
            self.require(in_range(dims, len(shape)), f"(C{number}) the dimensions are in range")
        self.require(
            compatible(pick(lhs, lhs_batch), pick(rhs, rhs_batch)), "(C9) batch sizes are equal"
        )
        self.require(
            compatible(pick(lhs, lhs_sum), pick(rhs, rhs_sum)), "(C10) contracted sizes are equal"
        )
        self.require(len(self.precision_config) <= 2, "(C11) an operand has at most one precision")
        expected = pick(lhs, lhs_batch + others(len(lhs), lhs_batch, lhs_sum))
        expected += pick(rhs, others(len(rhs), rhs_batch, rhs_sum))
        require_shape(self, expected, "C12")
        check_quantized_product(self, self.lhs, self.rhs, "C14 C17 C18 C19 C20")
        if self.has_symmetric_weights and (weights := quantization_of(element_of(self.rhs))):
            self.require(not any(weights.zero_points), "(C15) the zero points of rhs are 0")
            self.require(axis_of(self.rhs) not in rhs_sum, "(C16) the quantized axis is not summed")
        if self.algorithm:
            self.algorithm.check(self)
            is_default = set(self.precision_config) <= {"DEFAULT"}
            self.require(is_default, "(C21) with an algorithm, each precision is DEFAULT")

    def evaluate(self, env: Interpreter) -> Any:
        (lhs, rhs), (lhs_loops, rhs_loops) = self.factors(env), self.loops()
        for loop in set(lhs_loops) & set(rhs_loops):
            env.require_equal(
                self, lhs.shape[lhs_loops.index(loop)], rhs.shape[rhs_loops.index(loop)]
            )
        total = contract(lhs, lhs_loops, rhs, rhs_loops, range(self.type.rank))
        return converted(total, self.element_type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def pair(keyword: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
            if not parser.parse_optional_keyword(keyword):
                return (), ()
            parser.parse_punctuation("=")
            left = read_ints(parser)
            parser.parse_keyword("x")
            right = read_ints(parser)
            parser.parse_optional_punctuation(",")
            return left, right

        operands = syntax.parse_operands(parser)
        numbers = DotDimensions(*pair("batching_dims"), *pair("contracting_dims"))
        attributes = {"dot_dimension_numbers": DOT.encode(numbers)}
        if parser.parse_optional_keyword("precision"):
            attributes["precision_config"] = syntax.parse_value(_PRECISIONS, parser)
            parser.parse_optional_punctuation(",")
        if parser.parse_optional_keyword("algorithm"):
            attributes["algorithm"] = syntax.parse_value(ALGORITHM, parser)
        return syntax.parse_rest(cls, parser, operands, attributes)

    def print(self, printer: Printer) -> None:
        lhs_batch, rhs_batch, lhs_sum, rhs_sum = map(
            list, vars(self.dot_dimension_numbers).values()
        )
        syntax.print_operands(printer, self.operands)
        if lhs_batch:
            printer.print_string(f", batching_dims = {lhs_batch} x {rhs_batch}")
        printer.print_string(f", contracting_dims = {lhs_sum} x {rhs_sum}")
        if self.precision_config:
            printer.print_string(f", precision = [{', '.join(self.precision_config)}]")
        if self.algorithm:
            printer.print_string(f", algorithm = {ALGORITHM.text_of(self.algorithm)}")
        syntax.print_rest(self, printer, [field.key for field in self.property_fields], short=False)
