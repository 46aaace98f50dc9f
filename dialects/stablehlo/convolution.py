"""This module defines `convolution`, and `dynamic_conv`, whose padding is an operand."""

from typing import Any, Self

import numpy as np
from xdsl.ir import Attribute, Operation
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.algorithms import contract
from refc.dialects.core.constraints import known_integers, rank_of, shape_of, spelled
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT, INTS
from refc.dialects.core.op import Operand, Property
from refc.dialects.core.types import compatible, element_of
from refc.dialects.core.windows import Window, sliding
from refc.dialects.scalar.primitives import converted
from refc.dialects.stablehlo.attributes import CONV, PADDING, REVERSAL, Padding
from refc.dialects.stablehlo.common import holds_integers, pick
from refc.dialects.stablehlo.contraction import Contracting
from refc.dialects.stablehlo.quantized_rules import axis_of, check_quantized_product
from refc.elements import Array

__all__ = ["Convolution", "Convolving", "DynamicConv"]

# The numbers are those of their constraints.
_STEPS = {"window_strides": 2, "lhs_dilation": 5, "rhs_dilation": 7}


class Convolving(Contracting):
    dimension_numbers = Property(CONV)
    window_strides = Property(INTS, "stride", ())
    lhs_dilation = Property(INTS, "lhs_dilate", ())
    rhs_dilation = Property(INTS, "rhs_dilate", ())
    window_reversal = Property(REVERSAL, "reverse", ())
    feature_group_count = Property(INT)
    batch_group_count = Property(INT)

    def padded_windows(self, padding: Padding) -> list[Window]:
        count = rank_of(self.lhs) - 2
        strides, lhs_dilation, rhs_dilation = (getattr(self, name)[:count] for name in _STEPS)
        return Window.each(count, strides, padding, lhs_dilation, rhs_dilation)

    @property
    def reversed_dims(self) -> list[int]:
        """Returns the dimensions that are reversed, counted among the spatial ones."""
        return [d for d, is_reversed in enumerate(self.window_reversal) if is_reversed]

    def check_padded(self, padding: Padding | None) -> None:
        """Checks the op. `padding` is None if it is known only when the program runs."""
        self._check_layout()
        count = rank_of(self.lhs) - 2
        for name, number in _STEPS.items():
            steps = getattr(self, name)
            # StableHLO lets a surplus pass when the padding is computed, and exporters gave one.
            has_surplus = padding is None and len(steps) > count
            each = len(steps) in (0, count) or has_surplus
            self.require(each, f"(C{number}) {name} covers each spatial dimension")
            self.require(min(steps, default=1) > 0, f"(C{number + 1}) {name} is positive")
        for number, name, given in ((4, "padding", padding), (9, "reverse", self.window_reversal)):
            each = len(given or ()) in (0, count)
            self.require(each, f"(C{number}) {name} covers each spatial dimension")
        self.require(len(self.precision_config) <= 2, "(C24) an operand has at most one precision")
        self._check_elements()
        self._check_sizes(padding)

    def _check_layout(self) -> None:
        rank = rank_of(self.lhs)
        self.require(rank_of(self.rhs) == rank, "(C1) lhs and rhs have the same rank")
        for number, dims in zip((12, 17, 19), self.dimension_numbers, strict=True):
            self.require(len(dims) == rank, f"(C{number}) there are as many roles as dimensions")
            each_once = sorted(dims) == list(range(rank))
            self.require(each_once, f"(C{number + 1}) each dimension has one role")
        self.require(self.type.rank == rank, "(C26) the result has the operands' rank")

    def _check_elements(self) -> None:
        layout, lhs, rhs = self.dimension_numbers, element_of(self.lhs), element_of(self.rhs)
        check_quantized_product(self, self.lhs, self.rhs, "C28 C31 C32 C33 C34")
        are_f8 = all(element.is_float and element.bits == 8 for element in (lhs, rhs))
        is_same = lhs is rhs or are_f8 or rhs.kind == "q"
        self.require(is_same, "(C27) lhs and rhs have the same element type")
        for number, value, d in (
            (29, self.rhs, layout.kernel[0]),
            (30, self.result, layout.output[1]),
        ):
            is_features = axis_of(value) in (None, d)
            self.require(is_features, f"(C{number}) the quantized axis is the output features")

    def _check_sizes(self, padding: Padding | None) -> None:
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
        self.require(0 not in extents, "the kernel's window is not empty")
        counts = list(map(Window.positions, self.padded_windows(padding or ()), sizes, extents))
        expected = [batch and batch // batches, filters]
        expected += [None] * len(counts) if padding is None else counts
        fits = compatible(expected, pick(self.type.shape, layout.output))
        self.require(fits, f"(C25) batch, features and spatial sizes are {spelled(expected)}")

    def convolve(self, env: Interpreter, padding: Padding) -> Array:
        layout, (lhs, rhs) = self.dimension_numbers, self.factors(env)
        lhs, rhs = lhs.transpose(layout.input), rhs.transpose(layout.kernel)
        rhs = np.flip(rhs, tuple(2 + d for d in self.reversed_dims))
        groups = self.feature_group_count * self.batch_group_count
        env.require_equal(self, lhs.shape[1], rhs.shape[1] * self.feature_group_count)
        rank, spatial = lhs.ndim, range(2, lhs.ndim)
        inside = [rank + d for d in spatial]
        parts, windows = [], [Window(), Window(), *self.padded_windows(padding)]
        images = np.split(lhs, groups, 0 if self.batch_group_count > 1 else 1)
        for image, kernel in zip(images, np.split(rhs, groups), strict=True):
            patches = sliding(image, 0, windows, (1, 1, *kernel.shape[2:]))
            patches = patches.squeeze((rank, rank + 1))
            loops = [0, rank, *spatial, *inside], [1, rank, *inside]
            parts.append(contract(patches, loops[0], kernel, loops[1], range(rank)))
        total = np.concatenate(parts, 1).transpose(np.argsort(layout.output))
        return converted(total, self.element_type)


class Convolution(Convolving):
    name = "stablehlo.convolution"
    padding = Property(PADDING, "pad", ())

    def check(self) -> None:
        self.check_padded(self.padding)

    def evaluate(self, env: Interpreter) -> Any:
        return self.convolve(env, self.padding)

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
        printer.print_operands(self.operands)
        printer.print_string(f" dim_numbers = {CONV.text_of(self.dimension_numbers)}")
        printer.print_string(f", window = {{{syntax.spell_keywords(self)}}}")
        in_window = [field.key for field in self.property_fields if field.keyword]
        syntax.print_rest(self, printer, ["dimension_numbers", *in_window], short=False)


class DynamicConv(Convolving):
    name = "stablehlo.dynamic_conv"
    print = Operation.print
    padding = Operand()

    def check(self) -> None:
        self._check_layout()
        each = holds_integers(self.padding, rank_of(self.lhs) - 2, 2)
        self.require(each, "(C4) each spatial dimension has a low and a high integer padding")
        known = known_integers(self.padding)
        self.check_padded(None if None in known else _pairs(known))

    def evaluate(self, env: Interpreter) -> Any:
        return self.convolve(env, _pairs(env[self.padding]))


def _pairs(padding: Any) -> Padding:
    return tuple((int(low), int(high)) for low, high in np.reshape(padding, (-1, 2)))
