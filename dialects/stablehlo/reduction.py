"""This module defines ops that combine or order elements with a function of the program's own."""

import math
from collections.abc import Sequence
from typing import Any, Self

from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.algorithms import fold, sort_along
from refc.dialects.core.constraints import rank_of, require_shape, same_element, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INT, INTS, read_ints
from refc.dialects.core.op import Body, Op, Operands, Property
from refc.dialects.core.types import Shape, compatible
from refc.dialects.core.windows import Window, sliding
from refc.dialects.stablehlo.attributes import PADDING, Dims
from refc.dialects.stablehlo.combiners import Combiner
from refc.dialects.stablehlo.common import (
    Return,
    combiner_fault,
    in_range,
    is_comparator,
    is_unique,
    others,
    pick,
    same_shape,
    same_type,
)
from refc.elements import Array

__all__ = ["Reduce", "ReduceWindow", "Reducing", "Sort"]

_COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")


class Reducing(Op):
    takes_per_axis = False
    result_count = None
    has_equal_groups = True
    terminator = Return
    inputs = Operands()
    init_values = Operands()
    body = Body()

    def check_operands(self, count: str, shapes: str, elements: str, body: str) -> None:
        inputs, inits = self.inputs, self.init_values
        self.require(len(inputs) == len(self.results) > 0, f"({count}) each input has a result")
        self.require(same_shape(*inputs), f"({shapes}) the inputs have the same shape")
        same = all(map(same_element, inputs, inits))
        self.require(same, f"({elements}) the initial values have the inputs' element types")
        fault = combiner_fault(self.body, self, inputs, list(map(shape_of, inits)))
        self.require(not fault, f"({body}) {fault}")

    def check_initial_shapes(self, sizes: Shape) -> None:
        """The specification wants scalars. StableHLO also verifies any selection of `sizes`."""
        for init in self.init_values:
            remaining = iter(sizes)
            found = (any(compatible([size], [n]) for n in remaining) for size in shape_of(init))
            self.require(all(found), "(I2) the initial values are scalars")

    def require_scalars(self) -> None:
        if any(map(rank_of, self.init_values)):
            raise self.error("is not supported with initial values that are not scalars")


def _reduce_trailing(
    op: Op,
    body: Block,
    env: Interpreter,
    arrays: Sequence[Array],
    inits: Sequence[Array],
    kept: int,
) -> list[Array]:
    """Reduces all but the first `kept` dimensions."""
    combiner = Combiner(body)
    rows = [x.reshape(*x.shape[:kept], math.prod(x.shape[kept:])) for x in arrays]
    held = combiner.held(inits, op.results), combiner.held(rows, op.results)
    totals = fold(lambda left, right: combiner.run(env, left + right), *held)
    return combiner.rounded(totals, op.results)


def reduce_windows(
    op: Op,
    body: Block,
    env: Interpreter,
    inputs: Sequence[Array],
    inits: Sequence[Array],
    windows: Sequence[Window],
    extents: Dims,
) -> list[Array]:
    env.require_equal(op, *(x.shape for x in inputs))
    arrays = [sliding(x, init, windows, extents) for x, init in zip(inputs, inits, strict=True)]
    return _reduce_trailing(op, body, env, arrays, inits, len(extents))


class Reduce(Reducing):
    name = "stablehlo.reduce"
    dimensions = Property(INTS)

    def check(self) -> None:
        self.check_operands("C3", "C1", "C2", "C6")
        shape = shape_of(self.inputs[0])
        self.require(in_range(self.dimensions, len(shape)), "(C4) the dimensions are in range")
        self.require(is_unique(self.dimensions), "(C5) the dimensions are unique")
        kept = pick(shape, others(len(shape), self.dimensions))
        self.check_initial_shapes(kept)
        require_shape(self, kept, "C7")

    def evaluate(self, env: Interpreter) -> Any:
        self.require_scalars()
        env.require_equal(self, *(env[value].shape for value in self.inputs))
        kept = others(rank_of(self.inputs[0]), self.dimensions)
        arrays = [x.transpose((*kept, *sorted(self.dimensions))) for x in env.all(self.inputs)]
        return _reduce_trailing(self, self.body, env, arrays, env.all(self.init_values), len(kept))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def input_and_init() -> tuple[UnresolvedOperand, UnresolvedOperand]:
            with parser.in_parens():
                value = parser.parse_unresolved_operand()
                parser.parse_keyword("init")
                parser.parse_punctuation(":")
                return value, parser.parse_unresolved_operand()

        pairs = parser.parse_comma_separated_list(parser.Delimiter.NONE, input_and_init)
        applied = parser.parse_identifier() if parser.parse_optional_keyword("applies") else None
        for word in ("across", "dimensions", "="):
            parser.parse_characters(word)
        attributes = {"dimensions": INTS.encode(read_ints(parser))}
        attributes |= parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        names = [value for value, _ in pairs] + [init for _, init in pairs]
        operands, types = syntax.parse_function_signature(parser, names)
        body = _applying(parser, applied, operands[-1].type) if applied else _reducer(parser)
        return syntax.assemble(cls, operands, types, attributes, [body])

    def print(self, printer: Printer) -> None:
        def print_pair(pair: Sequence[Any]) -> None:
            with printer.in_parens():
                printer.print_list(pair, printer.print_ssa_value, " init: ")

        def print_arguments(position: int) -> None:
            with printer.in_parens():
                pair = self.body.args[position :: len(self.inputs)]
                printer.print_list(pair, printer.print_block_argument)

        printer.print_list(zip(self.inputs, self.init_values, strict=True), print_pair)
        printer.print_string(f" across dimensions = {list(self.dimensions)}")
        syntax.print_attributes(self, printer, ["dimensions"])
        printer.print_string(" : ")
        printer.print_function_type(self.operand_types, self.result_types)
        printer.print_string(" reducer")
        printer.print_list(range(len(self.inputs)), print_arguments, " ")
        printer.print_string(" ")
        printer.print_region(self.regions[0], print_entry_block_args=False)


def _applying(parser: Parser, name: str, scalar: Attribute) -> Region:
    """Returns the body that `applies name` stands for."""
    combiner = parser.ctx.get_op(name)
    if not issubclass(combiner, Op) or name.partition(".")[2] not in _COMMUTATIVE:
        parser.raise_error(f"stablehlo.reduce applies a commutative binary op, not {name}")
    block = Block(arg_types=[scalar, scalar])
    combined = combiner.create(operands=block.args, result_types=[scalar])
    block.add_ops([combined, Return.build(values=combined.results)])
    return Region(block)


def _reducer(parser: Parser) -> Region:
    """Parses `reducer(%a0, %b0) (%a1, %b1) {...}`, whose block takes all a's and then all b's."""
    parser.parse_keyword("reducer")
    arguments: list[Parser.Argument] = []
    while pair := syntax.parse_arguments(parser):
        arguments += pair
    return parser.parse_region(arguments[::2] + arguments[1::2])


class ReduceWindow(Reducing):
    name = "stablehlo.reduce_window"
    print = Operation.print
    window_dimensions = Property(INTS)
    window_strides = Property(INTS, default=())
    base_dilations = Property(INTS, default=())
    window_dilations = Property(INTS, default=())
    padding = Property(PADDING, default=())

    @property
    def windows(self) -> list[Window]:
        return Window.each(
            len(self.window_dimensions),
            self.window_strides,
            self.padding,
            self.base_dilations,
            self.window_dilations,
        )

    def check(self) -> None:
        self.check_operands("C1", "C2", "C3", "C13")
        shape = shape_of(self.inputs[0])
        self.require(
            len(self.window_dimensions) == len(shape), "(C4) the window has the inputs' rank"
        )
        self.require(min(self.window_dimensions, default=1) > 0, "(C5) the window is not empty")
        for number, name in (
            (6, "window_strides"),
            (8, "base_dilations"),
            (10, "window_dilations"),
        ):
            steps = getattr(self, name)
            self.require(len(steps) in (0, len(shape)), f"(C{number}) {name} cover each dimension")
            self.require(min(steps, default=1) > 0, f"(C{number + 1}) {name} are positive")
        self.require(len(self.padding) in (0, len(shape)), "(C12) padding covers each dimension")
        self.check_initial_shapes(self.window_dimensions)
        counts = list(map(Window.positions, self.windows, shape, self.window_dimensions))
        require_shape(self, counts, "C15")

    def evaluate(self, env: Interpreter) -> Any:
        self.require_scalars()
        operands = env.all(self.inputs), env.all(self.init_values)
        return reduce_windows(self, self.body, env, *operands, self.windows, self.window_dimensions)


def sort_together(
    op: Op, comparator: Block, env: Interpreter, inputs: Sequence[Array], dimension: int
) -> list[Array]:
    env.require_equal(op, *(x.shape for x in inputs))
    return sort_along(lambda pairs: env.run_elementwise(comparator, pairs)[0], inputs, dimension)


class Sort(Op):
    """Sorts stably, whatever `is_stable` says."""

    name = "stablehlo.sort"
    takes_per_axis = False
    print = Operation.print
    result_count = None
    terminator = Return
    inputs = Operands()
    dimension = Property(INT, default=-1)
    is_stable = Property(FLAG, default=False)
    comparator = Body()

    def check(self) -> None:
        inputs = self.inputs
        self.require(inputs, "(C1) there is an input")
        kept = len(inputs) == len(self.results) and all(map(same_type, inputs, self.results))
        self.require(kept, "(C2) the types are kept")
        self.require(same_shape(*inputs), "(C3) the shapes are the same")
        rank = self.type.rank
        self.require(-rank <= self.dimension < rank, "(C4) the dimension is in range")
        fits = is_comparator(self.comparator, inputs)
        self.require(fits, "(C5) the comparator takes two elements of each input and gives an i1")

    def evaluate(self, env: Interpreter) -> Any:
        return sort_together(self, self.comparator, env, env.all(self.inputs), self.dimension)
