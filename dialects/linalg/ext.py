"""This module defines scatter, sort and scan, which `linalg.generic` cannot express."""

from collections.abc import Sequence
from typing import Any, Self

from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INT
from refc.dialects.core.op import Body, Operands, Property, Terminator, Value, last_op
from refc.dialects.core.types import BOOL, INDEX, ElementType, compatible, element_of, type_of
from refc.dialects.linalg.evaluation import run_scan, run_sort
from refc.dialects.linalg.generic import Structured, Yield, parse_ins_and_outs
from refc.dialects.linalg.nest import Comparator, Nest, accumulators, combiners, loops_over
from refc.dialects.scalar.expression import Scalar, read
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.expressions import lift
from refc.dialects.upstream.tensor import Sized, dynamic_sizes


class ExtYield(Terminator):
    name = "iree_linalg_ext.yield"


class Scatter(Structured):
    """Updates `outs` at computed indices, once for each point of loops of the given `sizes`.

    The body takes the loop counters and the elements that are there now. It yields the index,
    which must not depend on those elements, and the new elements.
    """

    name = "linalg_ext.scatter"
    sizes = Operands(ElementType)
    outs = Operands()
    parallel = Property(INT, "parallel")
    body = Body()

    def check(self) -> None:
        self.check_outs()
        counters, elements = (INDEX,) * len(self.sizes), tuple(map(element_of, self.outs))
        self.require(tuple(size.type for size in self.sizes) == counters, "the sizes are indices")
        self.require(0 <= self.parallel <= len(counters), "the parallel loops are among its loops")
        self.require(
            self.body.arg_types == counters + elements, "the body takes counters and elements"
        )
        yields = last_op(self.body).operand_types == (INDEX,) * self.type.rank + elements
        self.require(yields, "the body yields an index and elements")

    @property
    def nest(self) -> Nest:
        sizes, rank = tuple(map(expression_of, self.sizes)), self.type.rank
        held = accumulators(list(map(element_of, self.outs)))
        roots = tuple(lift(self.body, [*loops_over(sizes), *held]))
        return Nest(sizes, self.parallel, roots[rank:], (), roots[:rank], self.outs)


class Sort(Sized):
    """Sorts stably, even where it need not. Only IREE needs `outs`, as storage for the results.

    The comparator takes two elements of each input, and says if the first go first.
    """

    name = "iree_linalg_ext.sort"
    result_count = None
    terminator = ExtYield
    ins = Operands()
    outs = Operands()
    dimension = Property(INT, "dimension")
    needed = Property(
        INT, default=0
    )  # If this is positive, later results of a row may be anything.
    is_stable = Property(FLAG, default=True)
    comparator = Body()

    def dynamic_sizes(self, position: int) -> Sequence[Value]:
        return dynamic_sizes(self.ins[position])

    def check(self) -> None:
        types = [tuple(x.type for x in each) for each in (self.ins, self.outs or self.ins)]
        self.require(self.ins and types == [self.result_types] * 2, "the types are kept")
        self.require(compatible(*(type_of(x).shape for x in self.ins)), "the inputs have one shape")
        self.require(0 <= self.dimension < self.type.rank, "the dimension is in range")
        takes = tuple(element_of(value) for value in self.ins for _ in range(2))
        gives = last_op(self.comparator).operand_types
        fits = self.comparator.arg_types == takes and gives == (BOOL,)
        self.require(fits, "the comparator takes two elements of each input and yields an i1")

    def strictly(self, holds: Comparator) -> Comparator:
        """Returns a strict order, since an unstable sort may have a comparator such as `<=`."""

        def one_way_only(pairs: list[Scalar]) -> Scalar:
            return holds(pairs) & ~holds([pairs[n ^ 1] for n in range(len(pairs))])

        return holds if self.is_stable else one_way_only

    def _precedes(self, pairs: list[Scalar]) -> Scalar:
        return self.strictly(lambda xs: lift(self.comparator, xs)[0])(pairs)

    def precedes(self, left: Sequence[Scalar], right: Sequence[Scalar]) -> Scalar:
        return self._precedes([x for pair in zip(left, right, strict=True) for x in pair])

    def evaluate(self, env: Interpreter) -> Any:
        arrays, types = env.all(self.ins), list(map(element_of, self.ins))
        env.require_equal(self, *(x.shape for x in arrays))
        return run_sort(env, arrays, types, self.dimension, self._precedes)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        if parser._current_token.text.startswith("%"):  # This is the syntax of refc 0.1.0.
            operands = syntax.parse_operands(parser)
            return syntax.parse_rest(cls, parser, operands, syntax.parse_keywords(cls, parser))
        attributes = parser.parse_optional_attr_dict() | {"is_stable": FLAG.encode(False)}
        while setting := parser.parse_optional_keyword_in(("dimension", "is_stable")):
            with parser.in_parens():
                attributes[setting] = parser.parse_attribute()
        if FLAG.decode(attributes["is_stable"]):
            del attributes["is_stable"]
        (ins, outs), body = parse_ins_and_outs(parser), parser.parse_region()
        parser.parse_punctuation("->")
        # IREE once sorted its outs, and had no ins.
        return syntax.assemble(cls, ins or outs, syntax.parse_types(parser), attributes, [body])

    def print(self, printer: Printer) -> None:
        syntax.print_attributes(self, printer, ["dimension", "is_stable"])
        printer.print_string(f" dimension({self.dimension})" + " is_stable(true)" * self.is_stable)
        for keyword, values in (("ins", self.ins), ("outs", self.outs or self.ins)):
            printer.print_string(f" {keyword}")
            with printer.in_parens():
                syntax.print_typed_operands(printer, values)
        printer.print_string(" ")
        printer.print_region(self.regions[0])
        printer.print_string(f" -> {syntax.spell_types(self.result_types)}")


class Scan(Sized):
    """Combines each element with all that come before it along a dimension, or else after it.

    The body takes an earlier element of each input, and then a later one of each. It is taken to be
    associative, but not commutative. With a `period`, it starts anew every so many elements.
    """

    name = "linalg_ext.scan"
    result_count = None
    terminator = Yield
    ins = Operands()
    dimension = Property(INT, "dimension")
    is_reversed = Property(FLAG, default=False)
    period = Property(INT, default=0)
    body = Body()

    def dynamic_sizes(self, position: int) -> Sequence[Value]:
        return dynamic_sizes(self.ins[position])

    def check(self) -> None:
        self.require(self.ins and self.operand_types == self.result_types, "the types are kept")
        self.require(len({type_of(x).shape for x in self.ins}) == 1, "the inputs have one shape")
        self.require(0 <= self.dimension < self.type.rank, "the dimension is in range")
        self.require(self.period >= 0, "the period is not negative")
        elements = tuple(map(element_of, self.ins))
        fits = self.body.arg_types == elements * 2 and last_op(self.body).operand_types == elements
        self.require(fits, "the body takes two elements of each input and yields one")

    def combined(self, totals: Sequence[Scalar], terms: Sequence[Scalar]) -> list[Scalar]:
        """Returns the totals once they have met `terms`, which the scan reaches next."""
        return lift(self.body, [*terms, *totals] if self.is_reversed else [*totals, *terms])

    @property
    def primitives(self) -> list[str] | None:
        """The primitive that combines each input, if the body is just such commutative ones."""
        held = accumulators(list(map(element_of, self.ins)))
        terms = [read(x, [0] * self.type.rank) for x in self.ins]
        found = combiners(self.combined(held, terms)) or ()
        return [name for name, _ in found] if [term for _, term in found] == terms else None

    def evaluate(self, env: Interpreter) -> Any:
        arrays, count = env.all(self.ins), len(self.ins)
        sides = accumulators(list(map(element_of, self.ins)) * 2)
        steps = self.combined(sides[:count], sides[count:])
        return run_scan(env, arrays, sides, steps, self.dimension, self.is_reversed, self.period)
