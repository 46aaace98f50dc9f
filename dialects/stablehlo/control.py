"""This module defines loops, branches and barriers."""

from collections.abc import Sequence
from typing import Any, Self

from xdsl.ir import Block, Operation
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Body, Op, Operand, Operands, Value, yielded
from refc.dialects.core.traits import RECURSIVE_EFFECTS
from refc.dialects.core.types import BOOL, I32, tensor_type
from refc.dialects.stablehlo.common import Return
from refc.dialects.stablehlo.custom_call import CustomCall
from refc.dialects.stablehlo.tuples import VALUES, types_match

__all__ = ["Branching", "Case", "CustomCall", "If", "OptimizationBarrier", "While"]


def _match(first: Sequence[Value], second: Sequence[Value]) -> bool:
    return types_match((value.type for value in first), (value.type for value in second))


class While(Op):
    name = "stablehlo.while"
    traits = RECURSIVE_EFFECTS
    result_count = None
    result_accepts = VALUES
    terminator = Return
    inits = Operands(VALUES)
    cond = Body()
    body = Body()

    def check(self) -> None:
        decides = [value.type for value in yielded(self.cond)] == [tensor_type((), BOOL)]
        self.require(decides and _match(self.inits, self.cond.args), "(C1) cond tests the operands")
        steps = _match(self.inits, self.body.args) and _match(self.inits, yielded(self.body))
        self.require(steps, "(C2) the body takes and gives the operands' types")
        self.require(_match(self.inits, self.results), "(C3) the results have the operands' types")

    def evaluate(self, env: Interpreter) -> Any:
        values = env.all(self.inits)
        while env.run(self.cond, values)[0]:
            values = env.run(self.body, values)
        return values

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        names, operands = syntax.parse_bindings(parser)
        types = syntax.parse_types(parser) if parser.parse_optional_punctuation(":") else []
        values = parser.resolve_operands(operands, types, parser.pos)
        extra = syntax.parse_keyword_attributes(parser)
        arguments = [name.resolve(type) for name, type in zip(names, types, strict=True)]
        regions = []
        for keyword in ("cond", "do"):
            parser.parse_keyword(keyword)
            regions.append(parser.parse_region(arguments))
        return syntax.assemble(cls, values, types, extra, regions)

    def print(self, printer: Printer) -> None:
        groups = self.inits, self.cond.args, self.body.args, self.results
        if len({tuple(value.type for value in group) for group in groups}) > 1:
            Operation.print(self, printer)  # The pretty syntax states each type only once.
            return

        def bind(n: int) -> None:
            # The two blocks share their arguments' names, for which xDSL has no public way.
            printer._ssa_values[self.body.args[n]] = printer.print_ssa_value(self.cond.args[n])
            printer.print_string(" = ")
            printer.print_ssa_value(self.inits[n])

        with printer.in_parens():
            printer.print_list(range(len(self.inits)), bind)
        printer.print_string(f" : {syntax.spell_types(self.operand_types)}" if self.inits else "")
        syntax.print_attributes(self, printer, keyword=True)
        for keyword, region in zip(("cond", "do"), self.regions, strict=True):
            printer.print_string(f" {keyword} ")
            printer.print_region(region, print_entry_block_args=False)


class Branching(Op):
    traits = RECURSIVE_EFFECTS
    result_count = None
    result_accepts = VALUES
    terminator = Return
    selector = Operand()
    print = Operation.print  # StableHLO has only the generic form.

    @property
    def cases(self) -> Sequence[int]:
        """Returns the selector's value for each branch but the last, which is the default."""
        return [1] if isinstance(self, If) else range(len(self.blocks) - 1)

    def branch(self, selector: int) -> Block:
        return dict(zip(self.cases, self.blocks, strict=False)).get(selector, self.blocks[-1])

    def check_branches(self, takes: str, gives: str) -> None:
        self.require(not any(b.args for b in self.blocks), f"({takes}) branches take no arguments")
        match = all(_match(yielded(block), self.results) for block in self.blocks)
        self.require(match, f"({gives}) each branch gives the results' types")

    def evaluate(self, env: Interpreter) -> Any:
        return env.run(self.branch(int(env[self.selector])))


class If(Branching):
    name = "stablehlo.if"
    true_branch = Body()
    false_branch = Body()

    def check(self) -> None:
        self.require(self.selector.type == tensor_type((), BOOL), "pred is a tensor<i1>")
        self.check_branches("C1", "C3")


class Case(Branching):
    name = "stablehlo.case"
    has_more_regions = True

    def check(self) -> None:
        self.require(self.selector.type == tensor_type((), I32), "the index is a tensor<i32>")
        self.require(self.regions, "(C1) there is a branch")
        self.check_branches("C2", "C4")


class OptimizationBarrier(Op):
    name = "stablehlo.optimization_barrier"
    takes_per_axis = False
    result_count = None
    result_accepts = VALUES
    values = Operands(VALUES)

    def check(self) -> None:
        self.require(_match(self.values, self.results), "(C1) the types are kept")

    def evaluate(self, env: Interpreter) -> Any:
        return env.all(self.values)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        if not (operands := syntax.parse_typed_operands(parser)):
            parser.parse_punctuation("(")
            parser.parse_punctuation(")")
        return syntax.assemble(cls, operands, [value.type for value in operands], attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_attributes(self, printer)
        printer.print_string(" " if self.values else "()")
        syntax.print_typed_operands(printer, self.values)
