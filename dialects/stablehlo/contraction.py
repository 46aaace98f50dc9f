"""Sums of products: `dot_general` and `convolution`.

Operands are converted to the result's element type. Floats narrower than f32 are multiplied and
summed in f32, and rounded once.
"""

from typing import Any, ClassVar, Self

import numpy as np
from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.algorithms import contract
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT, INTS, list_kind, read_ints
from refc.dialects.core.op import Op, Operand, Property
from refc.dialects.core.types import F32, ElementType, compatible
from refc.dialects.scalar.primitives import compute
from refc.dialects.stablehlo.attributes import (
    CONV,
    DOT,
    PADDING,
    PRECISION,
    REVERSAL,
    DotDimensions,
)
from refc.dialects.stablehlo.common import (
    Window,
    in_range,
    is_unique,
    others,
    pick,
    rank_of,
    shape_of,
    sliding,
)
from refc.elements import Array

__all__ = ["Convolution", "DotGeneral"]

_PRECISIONS = list_kind(PRECISION)


class Contracting(Op):
    lhs = Operand()
    rhs = Operand()
    precision_config = Property(_PRECISIONS, default=())  # every product is at full precision

    @property
    def sum_type(self) -> ElementType:
        element = self.element_type
        return F32 if element.is_float and element.bits < 32 else element

    def factors(self, env: Interpreter) -> list[Array]:
        return [compute("convert", [x], self.sum_type) for x in env.all(self.operands)]


class DotGeneral(Contracting):
    name = "stablehlo.dot_general"
    dot_dimension_numbers = Property(DOT)

    def loops(self) -> tuple[list[int], list[int]]:
        """The loop of each dimension of `lhs` and `rhs`: first the result's, then those summed."""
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
        self.require(len(self.precision_config) in (0, 2), "(C11) each operand has a precision")
        expected = pick(lhs, lhs_batch + others(len(lhs), lhs_batch, lhs_sum))
        expected += pick(rhs, others(len(rhs), rhs_batch, rhs_sum))
        self.require(compatible(expected, self.type.shape), f"(C12) the shape is {list(expected)}")
        if "algorithm" in self.attributes | self.properties:
            raise self.error("with an algorithm is not supported")

    def evaluate(self, env: Interpreter) -> Any:
        (lhs, rhs), (lhs_loops, rhs_loops) = self.factors(env), self.loops()
        for loop in set(lhs_loops) & set(rhs_loops):
            env.require_equal(
                self, lhs.shape[lhs_loops.index(loop)], rhs.shape[rhs_loops.index(loop)]
            )
        total = contract(lhs, lhs_loops, rhs, rhs_loops, range(self.type.rank))
        return compute("convert", [total], self.element_type)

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
            parser.raise_error(f"{cls.name} with an algorithm is not supported")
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
        syntax.print_rest(self, printer, ["dot_dimension_numbers", "precision_config"], short=False)


class Convolution(Contracting):
    name = "stablehlo.convolution"
    dimension_numbers = Property(CONV)
    window_strides = Property(INTS, "stride", ())
    padding = Property(PADDING, "pad", ())
    lhs_dilation = Property(INTS, "lhs_dilate", ())
    rhs_dilation = Property(INTS, "rhs_dilate", ())
    window_reversal = Property(REVERSAL, "reverse", ())
    feature_group_count = Property(INT)
    batch_group_count = Property(INT)

    _WINDOW: ClassVar = (
        "window_strides",
        "padding",
        "lhs_dilation",
        "rhs_dilation",
        "window_reversal",
    )

    @property
    def windows(self) -> list[Window]:
        steps = self.window_strides, self.padding, self.lhs_dilation, self.rhs_dilation
        return Window.each(rank_of(self.lhs) - 2, *steps)

    @property
    def reversed_dims(self) -> list[int]:
        """Counted among the spatial dimensions."""
        return [d for d, is_reversed in enumerate(self.window_reversal) if is_reversed]

    def check(self) -> None:
        layout, rank = self.dimension_numbers, rank_of(self.lhs)
        self.require(rank_of(self.rhs) == rank, "(C1) lhs and rhs have the same rank")
        self.require(self.type.rank == rank, "(C26) the result has their rank")
        for number, dims in zip((12, 17, 19), layout, strict=True):
            self.require(len(dims) == rank, f"(C{number}) each dimension has a role")
        for number, name in zip((2, 4, 5, 7, 9), self._WINDOW, strict=True):
            each = len(getattr(self, name)) in (0, rank - 2)
            self.require(each, f"(C{number}) {name} covers each spatial dimension")
        for number, name in ((3, "window_strides"), (6, "lhs_dilation"), (8, "rhs_dilation")):
            self.require(min(getattr(self, name), default=1) > 0, f"(C{number}) {name} is positive")
        self._check_sizes()

    def _check_sizes(self) -> None:
        layout = self.dimension_numbers
        features, batches = self.feature_group_count, self.batch_group_count
        self.require(features > 0, "(C21) feature_group_count is positive")
        self.require(batches > 0, "(C22) batch_group_count is positive")
        self.require(1 in (features, batches), "(C23) only one kind of group is used")
        batch, channels, *sizes = pick(shape_of(self.lhs), layout.input)
        filters, depth, *extents = pick(shape_of(self.rhs), layout.kernel)
        self.require((batch or 0) % batches == 0, "(C10) the groups divide the batch")
        self.require((channels or 0) % features == 0, "(C11) the groups divide the input features")
        fits = compatible([depth], [channels and channels // features])
        self.require(fits, "(C14) the kernel has the input features of one group")
        self.require((filters or 0) % batches == 0, "(C15) batch groups divide the output features")
        self.require(
            (filters or 0) % features == 0, "(C16) feature groups divide the output features"
        )
        expected = [
            batch and batch // batches,
            filters,
            *map(Window.positions, self.windows, sizes, extents),
        ]
        fits = compatible(expected, pick(self.type.shape, layout.output))
        self.require(fits, f"(C25) batch, features and spatial sizes are {expected}")

    def evaluate(self, env: Interpreter) -> Any:
        layout, (lhs, rhs) = self.dimension_numbers, self.factors(env)
        lhs, rhs = lhs.transpose(layout.input), rhs.transpose(layout.kernel)
        rhs = np.flip(rhs, tuple(2 + d for d in self.reversed_dims))
        groups = self.feature_group_count * self.batch_group_count
        env.require_equal(self, lhs.shape[1], rhs.shape[1] * self.feature_group_count)
        rank, spatial = lhs.ndim, range(2, lhs.ndim)
        inside = [rank + d for d in spatial]
        parts = []
        images = np.split(lhs, groups, 0 if self.batch_group_count > 1 else 1)
        for image, kernel in zip(images, np.split(rhs, groups), strict=True):
            patches = sliding(
                image, 0, [Window(), Window(), *self.windows], (1, 1, *kernel.shape[2:])
            )
            patches = patches.squeeze((rank, rank + 1))
            loops = [0, rank, *spatial, *inside], [1, rank, *inside]
            parts.append(contract(patches, loops[0], kernel, loops[1], range(rank)))
        total = np.concatenate(parts, 1).transpose(np.argsort(layout.output))
        return compute("convert", [total], self.element_type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = syntax.parse_operands_in_parens(parser)
        parser.parse_keyword("dim_numbers")
        attributes: dict[str, Attribute] = {"dimension_numbers": syntax.parse_value(CONV, parser)}
        for word in (",", "window", "="):
            parser.parse_characters(word)
        with parser.in_braces():
            attributes |= syntax.parse_keywords(cls, parser)
        return syntax.parse_rest(cls, parser, operands, attributes)

    def print(self, printer: Printer) -> None:
        assert CONV.spell
        printer.print_operands(self.operands)
        printer.print_string(f" dim_numbers = {CONV.spell(self.dimension_numbers)}")
        printer.print_string(f", window = {{{syntax.spell_keywords(self)}}}")
        syntax.print_rest(self, printer, ["dimension_numbers", *self._WINDOW], short=False)
