"""Structured control flow, decided on the host. Its ops print in MLIR's generic form."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Attribute, Block, Operation
from xdsl.parser import Parser

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INTS
from refc.dialects.core.op import Body, Op, Operand, Operands, Property, Terminator, last_op
from refc.dialects.core.types import BOOL, INDEX, ElementType


def parse_block(parser: Parser, arguments: Sequence[Parser.Argument] | None = None) -> Block:
    """A region of one block."""
    position, region = parser.pos, parser.parse_region(arguments)
    if len(region.blocks) > 1:
        parser.raise_error("this region must have one block", position)
    return region.detach_block(0) if region.blocks else Block()


def check_choice(op: Op) -> None:
    """The constraints of `scf.if`."""
    op.require(op.operand_types == (BOOL,), "the condition is an i1")
    _check_arms(op)


def _check_arms(op: Op) -> None:
    for block in op.blocks:
        gives = not block.args and last_op(block).operand_types == op.result_types
        op.require(gives, "each region takes nothing and yields the results' types")


class Yield(Terminator):
    name = "scf.yield"


class Condition(Terminator):
    """Its first value says whether the loop goes on. The rest go to the body, or are results."""

    name = "scf.condition"
    print = Operation.print


class While(Op):
    name = "scf.while"
    print = Operation.print
    is_pure = False
    result_count = None
    result_accepts = Attribute
    inits = Operands(Attribute)
    before = Body()
    after = Body()

    def check(self) -> None:
        test, step, types = self.before.last_op, self.after.last_op, self.operand_types
        ends = isinstance(test, Condition) and isinstance(step, Yield)
        self.require(ends, "its regions end with scf.condition and scf.yield")
        carried = self.before.arg_types, self.after.arg_types, last_op(self.after).operand_types
        self.require({*carried, self.result_types} == {types}, "the carried types stay the same")
        flag, *forwarded = last_op(self.before).operands or [None]
        self.require(flag and flag.type is BOOL, "the condition is an i1")
        self.require(tuple(forwarded) == self.before.args, "the condition forwards its arguments")

    def evaluate(self, env: Interpreter) -> Any:
        values = env.all(self.inits)
        while env.run(self.before, values)[0]:
            values = env.run(self.after, values)
        return values


class IndexSwitch(Op):
    """Runs the region of the case that equals the selector, or else the default."""

    name = "scf.index_switch"
    print = Operation.print
    is_pure = False
    result_count = None
    result_accepts = Attribute
    terminator = Yield
    has_more_regions = True
    selector = Operand(ElementType)
    cases = Property(INTS)
    default = Body()

    def check(self) -> None:
        self.require(self.selector.type is INDEX, "the selector is an index")
        self.require(len(self.regions) == len(self.cases) + 1, "each case has a region")
        _check_arms(self)

    def evaluate(self, env: Interpreter) -> Any:
        regions = dict(zip(self.cases, self.blocks[1:], strict=True))
        return env.run(regions.get(int(env[self.selector]), self.default))
