"""MLIR's `scf` dialect is control flow that the host decides. Its ops print in the generic form."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Attribute, Block, Operation
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.attributes import Handle
from refc.dialects.core.declaration import Body, Operand, Operands, Property
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INTS, read_int
from refc.dialects.core.op import Op, Terminator, last_op, yielded
from refc.dialects.core.traits import RECURSIVE_EFFECTS, UNKNOWN_EFFECTS
from refc.dialects.core.types import BOOL, INDEX, ElementType, TensorType

_CARRIED = ElementType | TensorType | Handle


def parse_block(parser: Parser, arguments: Sequence[Parser.Argument] | None = None) -> Block:
    """Parses a region of one block."""
    position, region = parser.pos, parser.parse_region(arguments)
    if len(region.blocks) > 1:
        parser.raise_error("this region must have one block", position)
    return region.detach_block(0) if region.blocks else Block()


class Yield(Terminator):
    name = "scf.yield"


def parse_yielding(parser: Parser, arguments: Sequence[Parser.Argument] | None = None) -> Block:
    """Parses a block, and adds the yield of nothing that the pretty syntax leaves out."""
    block = parse_block(parser, arguments)
    if not isinstance(block.last_op, Yield):
        block.add_op(Yield.build())
    return block


class Yielding(Op):
    """This is the base of the ops whose regions yield their results."""

    print = Operation.print
    result_count = None
    result_accepts: ClassVar[Any] = _CARRIED
    terminator: ClassVar[type[Op] | None] = Yield

    def check(self) -> None:
        for block in self.blocks:
            gives = not block.args and last_op(block).operand_types == self.result_types
            self.require(gives, "each region takes nothing and yields the results' types")


class Choice(Yielding):
    """These are the fields and constraints of `scf.if`, which its form in a linalg body shares."""

    condition = Operand(ElementType)
    then = Body()
    otherwise = Body()

    def check(self) -> None:
        self.require(self.condition.type is BOOL, "the condition is an i1")
        super().check()


class Counting(Yielding):
    """These are the fields and constraints of `scf.for`, which its form in a linalg body shares."""

    lower = Operand(ElementType)
    upper = Operand(ElementType)
    step = Operand(ElementType)
    inits = Operands(_CARRIED)
    body = Body()

    def check(self) -> None:
        counter, types = self.lower.type, self.result_types
        is_signed = isinstance(counter, ElementType) and counter.kind == "i"
        fits = is_signed and self.operand_types == (counter, counter, counter, *types)
        self.require(fits, "it takes three integers of one type, and a first value of each result")
        takes, yields = self.body.arg_types, last_op(self.body).operand_types
        fits = takes == (counter, *types) and yields == types
        self.require(fits, "the body takes the counter and the values, and yields the values")
        if "unsignedCmp" in self.properties | self.attributes:
            raise self.error("with an unsigned counter is not supported")


class Condition(Terminator):
    """Ends a loop's test with whether to go on, and the values for the body or the results."""

    name = "scf.condition"
    print = Operation.print

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        with parser.in_parens():
            flag = parser.resolve_operand(parser.parse_unresolved_operand(), BOOL)
        parser.parse_optional_attr_dict()
        return cls.build(values=[flag, *syntax.parse_typed_operands(parser)])


class _Loop(Op):
    """These are the fields and constraints of MLIR's `scf.while`."""

    print = Operation.print
    traits = RECURSIVE_EFFECTS
    result_count = None
    result_accepts: ClassVar[Any] = Attribute
    inits = Operands(Attribute)
    before = Body()
    after = Body()

    def check(self) -> None:
        ends = isinstance(self.before.last_op, Condition) and isinstance(self.after.last_op, Yield)
        self.require(ends, "its regions end with scf.condition and scf.yield")
        fits = self.before.arg_types == self.operand_types == last_op(self.after).operand_types
        self.require(fits, "the test takes the first values, and what the body yields")
        fits = last_op(self.before).operand_types == (BOOL, *self.result_types)
        fits &= self.after.arg_types == self.result_types
        self.require(fits, "the test gives an i1, and what the body takes and the loop gives")


class While(_Loop):
    """This is refc's own loop, whose test only forwards its arguments."""

    name = "scf.while"

    def check(self) -> None:
        super().check()
        forwards = yielded(self.before)[1:] == self.before.args
        self.require(forwards, "the condition forwards its arguments")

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
        op.attributes |= syntax.parse_keyword_attributes(parser)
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
        super().check()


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


# Only an input holds the ops below. `convert-scf` converts them to StableHLO's.


class If(Choice):
    name = "scf.if"
    traits = RECURSIVE_EFFECTS

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition = parser.resolve_operand(parser.parse_unresolved_operand(), BOOL)
        types, then = syntax.parse_result_types(parser), parse_yielding(parser)
        has_else = parser.parse_optional_keyword("else")
        otherwise = parse_yielding(parser) if has_else else Block([Yield.build()])
        op = cls.build(*types, condition=condition, then=then, otherwise=otherwise)
        return syntax.parse_attributes_of(op, parser)


class InputSwitch(Switch):
    """`disambiguate-ops` renames an input's `scf.index_switch` to this op."""

    name = "linalg_ext.index_switch"


class ExecuteRegion(Yielding):
    name = "scf.execute_region"
    body = Body()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        types = syntax.parse_result_types(parser)
        parser.parse_optional_keyword("no_inline")
        return cls.build(*types, body=parse_yielding(parser))


class InputWhile(_Loop):
    """`disambiguate-ops` renames an input's `scf.while` to this op, whose test may do more."""

    name = "linalg_ext.while"
    result_accepts = _CARRIED
    inits = Operands(_CARRIED)


class For(Counting):
    name = "scf.for"
    traits = UNKNOWN_EFFECTS

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        counter, limits = parser.parse_argument(expect_type=False), []
        for word in ("=", "to", "step"):
            parser.parse_characters(word)
            limits.append(parser.parse_unresolved_operand())
        carries = parser.parse_optional_keyword("iter_args")
        names, operands = syntax.parse_bindings(parser) if carries else ([], [])
        types = syntax.parse_result_types(parser)
        inits = parser.resolve_operands(operands, types, parser.pos)
        type = parser.parse_type() if parser.parse_optional_punctuation(":") else INDEX
        lower, upper, step = (parser.resolve_operand(limit, type) for limit in limits)
        arguments = [x.resolve(t) for x, t in zip((counter, *names), (type, *types), strict=True)]
        body = parse_yielding(parser, arguments)
        op = cls.build(*types, lower=lower, upper=upper, step=step, inits=inits, body=body)
        return syntax.parse_attributes_of(op, parser)
