"""MLIR's `cf` dialect has assertions, and branches between the blocks of a function.

`structure-branches` turns the branches into a loop, so the verifier refuses any that it meets.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Self

from xdsl.ir import Attribute, Block, Operation
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INTS, STRING, read_int
from refc.dialects.core.op import Op, Operand, Operands, Property, Value
from refc.dialects.core.traits import TERMINATOR, UNKNOWN_EFFECTS
from refc.dialects.core.types import BOOL, ElementType
from refc.errors import ExecutionError


def _parse_destination(parser: Parser) -> tuple[Block, Sequence[Value]]:
    block, values = parser.parse_successor(), list[Value]()
    if parser.parse_optional_punctuation("("):
        values += syntax.parse_typed_operands(parser)
        parser.parse_punctuation(")")
    return block, values


class Assert(Op):
    name = "cf.assert"
    print = Operation.print
    traits = UNKNOWN_EFFECTS
    result_count = 0
    condition = Operand(ElementType)
    msg = Property(STRING)

    def check(self) -> None:
        self.require(self.condition.type is BOOL, "the condition is an i1")

    def evaluate(self, env: Interpreter) -> None:
        if not env[self.condition]:
            raise ExecutionError(self.msg, self.where)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition = parser.resolve_operand(parser.parse_unresolved_operand(), BOOL)
        parser.parse_punctuation(",")
        attributes = {"msg": parser.parse_attribute()} | parser.parse_optional_attr_dict()
        return syntax.assemble(cls, [condition], [], attributes)


class Jump(Op):
    """This is the base of the terminators that pass values to other blocks."""

    traits = TERMINATOR
    result_count = 0

    def check(self) -> None:
        raise self.error("is supported only between the blocks of a function")

    @property
    def successor_operands(self) -> list[tuple[Value, ...]]:
        """Returns the values that the op passes to each of its successors."""
        return [tuple(self.operands)]

    def check_branch(self) -> None:
        """Checks the constraints that hold while the function still has its blocks."""
        self.require(not self.results, "it gives no results")
        given = [tuple(value.type for value in group) for group in self.successor_operands]
        wanted = [block.arg_types for block in self.successors]
        self.require(given == wanted, "it passes the types that its destination takes")


class Branch(Jump):
    name = "cf.br"
    values = Operands(Attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        block, values = _parse_destination(parser)
        return cls.create(operands=values, successors=[block])


class ConditionalBranch(Jump):
    name = "cf.cond_br"
    condition = Operand(ElementType)
    if_true = Operands(Attribute)
    if_false = Operands(Attribute)

    @property
    def successor_operands(self) -> list[tuple[Value, ...]]:
        fits = len(self.group_sizes()) == 3 and self.operand_types[:1] == (BOOL,)
        self.require(fits, "it takes an i1, and values for two blocks")
        return [self.if_true, self.if_false]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition = parser.resolve_operand(parser.parse_unresolved_operand(), BOOL)
        parser.parse_punctuation(",")
        true_block, if_true = _parse_destination(parser)
        parser.parse_punctuation(",")
        false_block, if_false = _parse_destination(parser)
        op = cls.build(condition=condition, if_true=if_true, if_false=if_false)
        op.successors = [true_block, false_block]
        return op


class Switch(Jump):
    """Branches to the destination for the flag's value, or else to the first, its default."""

    name = "cf.switch"
    flag = Operand(ElementType)
    if_default = Operands(Attribute)
    if_case = Operands(Attribute)
    case_values = Property(INTS, default=())
    case_operand_segments = Property(INTS, default=())

    @property
    def successor_operands(self) -> list[tuple[Value, ...]]:
        flag, lengths = next(iter(self.operand_types), None), self.case_operand_segments
        fits = len(self.group_sizes()) == 3 and isinstance(flag, ElementType) and flag.is_integer
        fits = fits and sum(lengths) == len(self.if_case) and len(lengths) == len(self.case_values)
        self.require(fits, "it takes an integer, and values for each case")
        spans = pairwise(accumulate(lengths, initial=0))
        return [self.if_default, *(self.if_case[start:stop] for start, stop in spans)]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def case() -> tuple[int, Block, Sequence[Value]]:
            number = 0 if parser.parse_optional_keyword("default") else read_int(parser)
            parser.parse_punctuation(":")
            return number, *_parse_destination(parser)

        operand = parser.parse_unresolved_operand()
        flag = parser.resolve_operand(operand, syntax.parse_colon_type(parser))
        parser.parse_punctuation(",")
        if not (cases := parser.parse_comma_separated_list(parser.Delimiter.SQUARE, case)):
            parser.raise_error("cf.switch needs a default")
        numbers, blocks, groups = zip(*cases, strict=True)
        op = cls.build(
            flag=flag,
            if_default=groups[0],
            if_case=[value for group in groups[1:] for value in group],
            case_values=numbers[1:],
            case_operand_segments=tuple(map(len, groups[1:])),
        )
        op.successors = blocks
        return op
