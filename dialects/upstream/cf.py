"""Branches between blocks. They are rewritten as a loop when a program is read, so no other part
of refc meets a region of several blocks.

The entry block stays. A `while` then runs one other block a step, chosen by a `case`. It carries
the number of the next block, and a slot for each value that passes from one block to another.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation
from xdsl.parser import Parser

from refc.dialects import stablehlo
from refc.dialects.core import syntax
from refc.dialects.core.attributes import DenseAttr, IntsAttr
from refc.dialects.core.declaration import SEGMENT_SIZES
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INTS, STRING, read_int
from refc.dialects.core.op import Op, Operand, Operands, OpT, Property, Value, ops_of, walk
from refc.dialects.core.traits import TERMINATOR, UNKNOWN_EFFECTS
from refc.dialects.core.types import BOOL, I32, ElementType, TensorType, element_of, tensor_type
from refc.dialects.scalar.expression import Scalar, captured, constant, select
from refc.dialects.stablehlo.common import Return
from refc.dialects.stablehlo.elementwise import Compare
from refc.dialects.upstream import func, tensor
from refc.dialects.upstream.expressions import Emitter
from refc.errors import ExecutionError

_RETURNED = -1  # in place of the next block's number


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


class _Jump(Op):
    traits = TERMINATOR
    result_count = 0

    def check(self) -> None:
        raise self.error("is supported only between the blocks of a function")


class Branch(_Jump):
    name = "cf.br"
    values = Operands(Attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        block, values = _parse_destination(parser)
        return cls.create(operands=values, successors=[block])


class ConditionalBranch(_Jump):
    name = "cf.cond_br"
    condition = Operand(ElementType)
    if_true = Operands(Attribute)
    if_false = Operands(Attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        groups: list[Sequence[Value]] = [
            [parser.resolve_operand(parser.parse_unresolved_operand(), BOOL)]
        ]
        blocks = []
        for _ in range(2):
            parser.parse_punctuation(",")
            block, values = _parse_destination(parser)
            blocks.append(block)
            groups.append(values)
        return cls.create(
            operands=[value for group in groups for value in group],
            successors=blocks,
            properties={SEGMENT_SIZES: IntsAttr.of(map(len, groups), I32)},
        )


class Switch(_Jump):
    """Its first destination is the default. Each other is for one of `case_values`."""

    name = "cf.switch"
    flag = Operand(ElementType)
    if_default = Operands(Attribute)
    if_case = Operands(Attribute)
    case_values = Property(INTS, default=())
    case_operand_segments = Property(INTS, default=())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def case() -> tuple[int, Block, Sequence[Value]]:
            number = 0 if parser.parse_optional_keyword("default") else read_int(parser)
            parser.parse_punctuation(":")
            return number, *_parse_destination(parser)

        operand = parser.parse_unresolved_operand()
        parser.parse_punctuation(":")
        flag = parser.resolve_operand(operand, parser.parse_type())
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


def case_number(selector: Value, cases: Sequence[int]) -> Scalar:
    """For `stablehlo.case`, whose default comes last."""
    number, value = constant(len(cases), I32), captured(selector)
    for position, case in enumerate(cases):
        number = select(value.eq(constant(case).to(value.type)), position, number)
    return number


def structure_branches(module: ModuleOp) -> None:
    """Runs before verification, so it checks for itself what it relies on."""
    for op in walk(module):
        if isinstance(op, func.Func) and len(op.regions) == 1 and len(op.regions[0].blocks) > 1:
            _Structuring(op).run()


class _Structuring:
    def __init__(self, function: func.Func) -> None:
        self.function, self.region = function, function.regions[0]
        self.entry, *self.blocks = self.region.blocks
        self.location = function.location
        self._check()
        passed = (
            value
            for block in self.blocks
            for value in (*block.args, *(result for op in block.ops for result in op.results))
            if value in block.args or not all(block.is_ancestor(u.operation) for u in value.uses)
        )
        # A slot is for a value, or for a result of the function by its position.
        self.slots: dict[Value | int, Attribute] = {value: value.type for value in passed}
        self.slots.update(enumerate(function.outputs))

    def _check(self) -> None:
        function = self.function
        for block in self.region.blocks:
            end = block.last_op
            if not isinstance(end, _Jump | func.Return):
                raise function.error("has a block that ends with no branch or return")
            groups = _groups(end)
            end.require(len(groups) == len(end.successors) or not end.successors, "it has targets")
            wanted = [target.arg_types for target in end.successors] or [function.outputs]
            given = [tuple(value.type for value in group) for group in groups]
            end.require(given == wanted, "it passes the types that its destination takes")
            end.require(set(end.successors) <= set(self.blocks), "it goes to a later block")
        dominators = _dominators(self.region.blocks)
        for block, above in dominators.items():
            for op in walk(block):
                homes = (
                    x.owner if isinstance(x.owner, Block) else x.owner.parent for x in op.operands
                )
                if any(home in dominators and home not in above for home in homes):
                    raise op.error("uses a value that is not defined on every path to it")

    def run(self) -> None:
        for block in self.blocks:
            self.region.detach_block(block)
        state = {slot: self._placeholder(self.entry, type) for slot, type in self.slots.items()}
        first = self._leave(self.entry, state)
        types = [value.type for value in first]

        test, step = Block(arg_types=types), Block(arg_types=types)
        returned = self._number(test, _RETURNED)
        goes_on = Compare.build(
            tensor_type((), BOOL), lhs=test.args[0], rhs=returned, comparison_direction="NE"
        )
        self._add(test, Return.build(values=self._add(test, goes_on).results))
        state = dict(zip(self.slots, step.args[1:], strict=True))
        cases = [self._as_case(block, state) for block in self.blocks]
        chosen = self._add(step, stablehlo.Case.build(*types, selector=step.args[0], more=cases))
        self._add(step, Return.build(values=chosen.results))

        self.location = self.function.location
        loop = self._add(
            self.entry, stablehlo.While.build(*types, inits=first, cond=test, body=step)
        )
        results = loop.results[len(types) - len(self.function.outputs) :]
        pairs = zip(results, self.function.outputs, strict=True)
        values = [self._unpacked(self.entry, *pair) for pair in pairs]
        self._add(self.entry, func.Return.build(values=values))

    def _as_case(self, block: Block, state: dict[Value | int, Value]) -> Block:
        """A copy of the block that reads the slots, and returns what they hold after it."""
        case, copies = Block(), dict[Value, Value]()
        own = {result for op in block.ops for result in op.results}
        for slot, held in state.items():
            if isinstance(slot, Value) and slot not in own:
                copies[slot] = self._unpacked(case, held, slot.type)
        case.add_ops([op.clone(copies) for op in block.ops])
        changed = {x: copies[x] for x in own if x in state}
        self._add(case, Return.build(values=self._leave(case, state, changed)))
        return case

    def _leave(
        self,
        block: Block,
        state: dict[Value | int, Value],
        changed: dict[Value, Value] | None = None,
    ) -> Sequence[Value]:
        """Replaces the terminator by ops that give the next block's number, and the slots."""
        end = next(op for op in ops_of(block) if isinstance(op, _Jump | func.Return))
        groups, targets, condition = _groups(end), list(end.successors), end.operands[:1]
        cases = end.case_values if isinstance(end, Switch) else None
        self.location = end.location
        block.erase_op(end)
        state = state | {slot: self._packed(block, x) for slot, x in (changed or {}).items()}

        def going(inside: Block, target: Block | None, values: Sequence[Value]) -> list[Value]:
            slots = range(len(values)) if target is None else target.args
            passed = {slot: self._packed(inside, x) for slot, x in zip(slots, values, strict=True)}
            number = _RETURNED if target is None else self.blocks.index(target)
            return [self._number(inside, number), *(state | passed).values()]

        if not isinstance(end, ConditionalBranch | Switch):
            return going(block, targets[0] if targets else None, groups[0])
        arms = [Block() for _ in targets]
        for arm, target, values in zip(arms, targets, groups, strict=True):
            given = self._add(arm, Return.build(values=going(arm, target, values)))
        if cases is not None:
            number = Emitter(partial(self._add, block)).emit(case_number(condition[0], cases))
            selector, arms = self._packed(block, number), [*arms[1:], arms[0]]
            chosen = stablehlo.Case.build(*given.operand_types, selector=selector, more=arms)
            return self._add(block, chosen).results
        choice = stablehlo.If.build(
            *given.operand_types,
            selector=self._packed(block, condition[0]),
            true_branch=arms[0],
            false_branch=arms[1],
        )
        return self._add(block, choice).results

    def _add(self, block: Block, op: OpT) -> OpT:
        op.location = self.location
        block.add_op(op)
        return op

    def _constant(self, block: Block, value: DenseAttr) -> Value:
        return self._add(block, stablehlo.Constant.build(value.type, value=value)).result

    def _number(self, block: Block, number: int) -> Value:
        return self._constant(block, DenseAttr.of(np.array(number), I32))

    def _placeholder(self, block: Block, type: Attribute) -> Value:
        """What a slot holds until it is first written."""
        if isinstance(type, ElementType):
            type = tensor_type((), type)
        if not (isinstance(type, TensorType) and type.is_static):
            raise self.function.error(f"passes {type} between blocks, which is not supported")
        zero = np.zeros(min(1, type.count or 0), type.element.dtype)
        return self._constant(block, DenseAttr.packed(zero, type))

    def _packed(self, block: Block, value: Value) -> Value:
        """StableHLO's control flow carries only tensors."""
        if not isinstance(value.type, ElementType):
            return value
        op = tensor.FromElements.build(tensor_type((), element_of(value)), elements=[value])
        return self._add(block, op).result

    def _unpacked(self, block: Block, held: Value, type: Attribute) -> Value:
        if not isinstance(type, ElementType):
            return held
        return self._add(block, tensor.Extract.build(type, tensor=held)).result


def _groups(end: Op) -> list[tuple[Value, ...]]:
    """What a terminator passes to each of its destinations."""
    if isinstance(end, ConditionalBranch):
        fits = len(end.group_sizes()) == 3 and end.operand_types[:1] == (BOOL,)
        end.require(fits, "it takes an i1, and values for two blocks")
        return [end.if_true, end.if_false]
    if isinstance(end, Switch):
        flag, lengths = next(iter(end.operand_types), None), end.case_operand_segments
        fits = len(end.group_sizes()) == 3 and isinstance(flag, ElementType) and flag.is_integer
        fits = fits and sum(lengths) == len(end.if_case) and len(lengths) == len(end.case_values)
        end.require(fits, "it takes an integer, and values for each case")
        spans = pairwise(accumulate(lengths, initial=0))
        return [end.if_default, *(end.if_case[start:stop] for start, stop in spans)]
    return [tuple(end.operands)]


def _dominators(blocks: Sequence[Block]) -> dict[Block, set[Block]]:
    """For each block, those that every path from the first passes on its way there."""
    found = {block: set(blocks) for block in blocks} | {blocks[0]: {blocks[0]}}
    pending = [blocks[0]]
    while pending:
        block = pending.pop()
        for target in ops_of(block)[-1].successors:
            if (narrowed := found[target] & found[block] | {target}) != found[target]:
                found[target] = narrowed
                pending.append(target)
    return found
