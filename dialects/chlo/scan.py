"""This module defines `chlo.scan`, a loop that carries values and stacks what each step gives."""

from typing import Any, Self

import numpy as np
from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.attributes import IntsAttr
from refc.dialects.core.constraints import rank_of, shape_of, without
from refc.dialects.core.declaration import SEGMENT_SIZES
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INT
from refc.dialects.core.op import Body, Op, Operands, Property, Value, yielded
from refc.dialects.core.types import I32, TensorType, compatible, element_of
from refc.dialects.stablehlo.combiners import Combiner
from refc.dialects.stablehlo.common import Return, same_type

__all__ = ["Scan"]

_RESULT_SIZES = "resultSegmentSizes"  # It is redundant, since each init has a carry.


class Scan(Op):
    """The body takes a slice of each input and the carries, and gives output slices and carries."""

    name = "chlo.scan"
    result_count = None
    terminator = Return
    inputs = Operands()
    inits = Operands()
    dimension = Property(INT)
    scan_dim_size = Property(INT, default=-1)
    is_reverse = Property(FLAG, default=False)
    is_associative = Property(FLAG, default=False)  # The steps run in order all the same.
    body = Body()

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.results[: len(self.results) - len(self.inits)]

    @property
    def stated_lengths(self) -> list[int]:
        """Returns the number of steps according to the attribute and to each output's type."""
        lengths = [shape_of(output)[self.dimension] for output in self.outputs]
        return [n for n in (self.scan_dim_size, *lengths) if n is not None and n >= 0]

    def check(self) -> None:
        takes, gives, d = self.body.args, yielded(self.body), self.dimension
        self.require(len(takes) == len(self.operands), "the body takes a value for each operand")
        enough = len(gives) == len(self.results) >= len(self.inits)
        self.require(enough, "the body gives a value for each result, the carries last")
        are_tensors = all(isinstance(value.type, TensorType) for value in (*takes, *gives))
        self.require(are_tensors, "the body takes and gives tensors")
        stacked, ins, outs = (*self.inputs, *self.outputs), len(self.inputs), len(self.outputs)
        self.require(stacked, "there is an input or an output")
        self.require(all(0 <= d < rank_of(x) for x in stacked), "the dimension is in range")
        lengths = {*self.stated_lengths, *(shape_of(x)[d] for x in self.inputs)} - {None}
        self.require(len(lengths) <= 1, "the sizes along the dimension are equal")
        self.require(lengths or self.inputs, "an input, a type or scan_dim_size gives the length")
        for whole, part in zip(stacked, (*takes[:ins], *gives[:outs]), strict=True):
            rest = without(shape_of(whole), d)
            fits = compatible(rest, shape_of(part)) and element_of(whole) is element_of(part)
            self.require(fits, f"the body has a slice of {whole.type} in the place of {part.type}")
        carries = map(same_type, self.inits, takes[ins:], gives[outs:], self.results[outs:])
        self.require(all(carries), "each carry keeps its type")

    def evaluate(self, env: Interpreter) -> Any:
        inputs = [np.moveaxis(x, self.dimension, 0) for x in env.all(self.inputs)]
        lengths = [*map(len, inputs), *self.stated_lengths]
        env.require_equal(self, *lengths)
        order = slice(None, None, -1 if self.is_reverse else 1)
        if not lengths[0]:
            return [*map(self._empty, self.outputs), *env.all(self.inits)]
        combiner, steps, carries = Combiner(self.body), [], env.all(self.inits)
        for k in range(lengths[0])[order]:
            arguments = [*(x[k, ...] for x in inputs), *carries]
            if combiner.is_widened:
                env.require_equal(self, *map(np.shape, arguments))
                steps.append(combiner.run(env, combiner.held(arguments, self.body.args)))
            else:
                steps.append(env.run(self.body, arguments))
            carries = steps[-1][len(self.outputs) :]
        columns = list(zip(*steps, strict=True))[: len(self.outputs)]
        stacked = [np.stack(column[order], self.dimension) for column in columns]
        return combiner.rounded([*stacked, *carries], self.results)

    def _empty(self, output: Value) -> Any:
        shape = list(shape_of(output))
        shape[self.dimension] = 0
        if None in shape:
            raise ValueError(f"with no step, nothing gives the sizes of {output.type}")
        return np.empty([size or 0 for size in shape], element_of(output).dtype)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        inputs = syntax.parse_operands_in_parens(parser)
        parser.parse_keyword("inits")
        inits = syntax.parse_operands_in_parens(parser)
        parser.parse_keyword("dimension")
        attributes: dict[str, Attribute] = {
            "dimension": syntax.parse_value(INT, parser),
            SEGMENT_SIZES: IntsAttr.of([len(inputs), len(inits)], I32),
        }
        attributes |= syntax.parse_keyword_attributes(parser)
        body = parser.parse_region()
        parser.parse_punctuation(":")
        operands, types = syntax.parse_function_signature(parser, [*inputs, *inits])
        return syntax.assemble(cls, operands, types, attributes, [body])

    def print(self, printer: Printer) -> None:
        printer.print_operands(self.inputs)
        printer.print_string(" inits")
        printer.print_operands(self.inits)
        printer.print_string(f" dimension={self.dimension}")
        syntax.print_attributes(self, printer, ["dimension", _RESULT_SIZES], keyword=True)
        printer.print_string(" ")
        printer.print_region(self.regions[0])
        printer.print_string(" : ")
        printer.print_function_type(self.operand_types, self.result_types)
