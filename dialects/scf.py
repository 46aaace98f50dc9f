"""Structured control flow, decided on the host. Its ops print in MLIR's generic form."""

from typing import Any

from xdsl.ir import Attribute, Operation

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INTS
from refc.dialects.core.op import Body, Op, Operand, Operands, Property, Terminator, last_op
from refc.dialects.core.types import BOOL, INDEX, ElementType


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
        for block in self.blocks:
            gives = not block.args and last_op(block).operand_types == self.result_types
            self.require(gives, "each region takes nothing and yields the results' types")

    def evaluate(self, env: Interpreter) -> Any:
        regions = dict(zip(self.cases, self.blocks[1:], strict=True))
        return env.run(regions.get(int(env[self.selector]), self.default))
