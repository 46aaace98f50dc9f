"""Structured control flow, decided on the host. Its ops print in MLIR's generic form."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Attribute, Block, Operation
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INTS, read_int
from refc.dialects.core.op import Body, Op, Operand, Operands, Property, Terminator, last_op
from refc.dialects.core.traits import RECURSIVE_EFFECTS
from refc.dialects.core.types import BOOL, INDEX, ElementType, TensorType


def parse_block(parser: Parser, arguments: Sequence[Parser.Argument] | None = None) -> Block:
    """A region of one block."""
    position, region = parser.pos, parser.parse_region(arguments)
    if len(region.blocks) > 1:
        parser.raise_error("this region must have one block", position)
    return region.detach_block(0) if region.blocks else Block()


def _check_arms(op: Op) -> None:
    for block in op.blocks:
        gives = not block.args and last_op(block).operand_types == op.result_types
        op.require(gives, "each region takes nothing and yields the results' types")


class Yield(Terminator):
    name = "scf.yield"


def parse_yielding(parser: Parser, arguments: Sequence[Parser.Argument] | None = None) -> Block:
    """The pretty syntax leaves out a yield of nothing."""
    block = parse_block(parser, arguments)
    if not isinstance(block.last_op, Yield):
        block.add_op(Yield.build())
    return block


class Yielding(Op):
    """An op whose regions yield its results."""

    print = Operation.print
    result_count = None
    result_accepts: ClassVar[Any] = ElementType | TensorType
    terminator: ClassVar[type[Op] | None] = Yield


class Choice(Yielding):
    """The form of `scf.if`, which only inputs hold. What it is read as depends on its place."""

    condition = Operand(ElementType)
    then = Body()
    otherwise = Body()

    def check(self) -> None:
        self.require(self.condition.type is BOOL, "the condition is an i1")
        _check_arms(self)


class Counting(Yielding):
    """The form of `scf.for`, which only inputs hold."""

    lower = Operand(ElementType)
    upper = Operand(ElementType)
    step = Operand(ElementType)
    inits = Operands(ElementType | TensorType)
    body = Body()

    def check(self) -> None:
        counter, types = self.lower.type, self.result_types
        is_signed = isinstance(counter, ElementType) and counter.kind == "i"
        fits = is_signed and self.operand_types == (counter, counter, counter, *types)
        self.require(fits, "it takes three integers of one type, and a first value of each result")
        fits = (
            self.body.arg_types == (counter, *types) and last_op(self.body).operand_types == types
        )
        self.require(fits, "the body takes the counter and the values, and yields the values")
        if "unsignedCmp" in self.properties | self.attributes:
            raise self.error("with an unsigned counter is not supported")


class Condition(Terminator):
    """Its first value says whether the loop goes on. The rest go to the body, or are results."""

    name = "scf.condition"
    print = Operation.print

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        with parser.in_parens():
            flag = parser.resolve_operand(parser.parse_unresolved_operand(), BOOL)
        parser.parse_optional_attr_dict()
        return cls.build(values=[flag, *syntax.parse_typed_operands(parser)])


class While(Op):
    name = "scf.while"
    print = Operation.print
    traits = RECURSIVE_EFFECTS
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

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        carries = not parser.parse_optional_punctuation(":")
        names, operands = syntax.parse_bindings(parser) if carries else ([], [])
        if carries:
            parser.parse_punctuation(":")
        if not isinstance(signature := parser.parse_type(), FunctionType):
            parser.raise_error("expected the types that scf.while takes and gives")
        inits = parser.resolve_operands(operands, signature.inputs.data, parser.pos)
        before = parse_block(parser, [x.resolve(y.type) for x, y in zip(names, inits, strict=True)])
        parser.parse_keyword("do")
        after = parse_yielding(parser)
        op = cls.build(*signature.outputs, inits=inits, before=before, after=after)
        if extra := parser.parse_optional_attr_dict_with_keyword():
            op.attributes |= extra.data
        return op


class Switch(Yielding):
    """Runs the region of the case that equals the selector, or else the default."""

    traits = RECURSIVE_EFFECTS
    has_more_regions = True
    selector = Operand(ElementType)
    cases = Property(INTS)
    default = Body()

    def check(self) -> None:
        self.require(self.selector.type is INDEX, "the selector is an index")
        self.require(len(self.regions) == len(self.cases) + 1, "each case has a region")
        _check_arms(self)


class IndexSwitch(Switch):
    name = "scf.index_switch"
    result_accepts = Attribute

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        selector = parser.resolve_operand(parser.parse_unresolved_operand(), INDEX)
        attributes = parser.parse_optional_attr_dict()
        types = syntax.parse_types(parser) if parser.parse_optional_punctuation("->") else []
        cases, arms = [], []
        while parser.parse_optional_keyword("case"):
            cases.append(read_int(parser))
            arms.append(parse_yielding(parser))
        parser.parse_keyword("default")
        default = parse_yielding(parser)
        op = cls.build(*types, selector=selector, cases=cases, default=default, more=arms)
        op.attributes |= attributes
        return op

    def evaluate(self, env: Interpreter) -> Any:
        regions = dict(zip(self.cases, self.blocks[1:], strict=True))
        return env.run(regions.get(int(env[self.selector]), self.default))
