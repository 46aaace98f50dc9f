"""`scf` between tensor ops. It is read as StableHLO's `while`, `if` and `case`."""

from collections.abc import Sequence
from typing import Self

from xdsl.ir import Attribute, Block
from xdsl.parser import Parser
from xdsl.rewriter import InsertPoint, Rewriter

from refc.dialects import stablehlo
from refc.dialects.core import syntax
from refc.dialects.core.op import Body, Op, Operands, Value, last_op, ops_of
from refc.dialects.core.traits import RECURSIVE_EFFECTS, UNKNOWN_EFFECTS
from refc.dialects.core.types import BOOL, INDEX, ElementType, TensorType, tensor_type
from refc.dialects.iree import hal
from refc.dialects.scalar.expression import captured, select
from refc.dialects.stablehlo.common import Return
from refc.dialects.upstream import cf, scf, tensor
from refc.dialects.upstream.expressions import Emitter
from refc.lowering.read.names import Names
from refc.lowering.read.retired import Retired


def carried(type: Attribute) -> Attribute:
    """StableHLO's control flow carries only tensors."""
    return tensor_type((), type) if isinstance(type, ElementType) else type


class Before(Emitter):
    """Puts ops before `anchor`, with the location of `source`."""

    def __init__(self, anchor: Op, source: Op) -> None:
        super().__init__(self._place)
        self._anchor, self._source = anchor, source

    def _place(self, op: Op) -> None:
        assert self._anchor.parent
        op.location = self._source.location
        self._anchor.parent.insert_op_before(op, self._anchor)

    def packed(self, value: Value) -> Value:
        if not isinstance(value.type, ElementType):
            return value
        return self.insert(tensor.FromElements.build(carried(value.type), elements=[value])).result

    def unpacked(self, value: Value, type: Attribute) -> Value:
        if not isinstance(type, ElementType):
            return value
        return self.insert(tensor.Extract.build(type, tensor=value)).result

    def returns(self, values: Sequence[Value]) -> None:
        """In place of the anchor."""
        self.insert(Return.build(values=list(map(self.packed, values))))
        Rewriter.erase_op(self._anchor)

    def results_of(self, new: Op) -> list[Value]:
        """What stands for the anchor's results: the last ones of `new`, which takes its device."""
        hal.pin(new, hal.device_of(self._anchor))
        types, results = self._anchor.result_types, self.insert(new).results
        return list(map(self.unpacked, results[len(results) - len(types) :], types))

    def copy_of(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Repeats the ops of a block, and gives what it ends with."""
        copies: dict[Value, Value] = dict(zip(block.args, arguments, strict=True))
        *ops, end = ops_of(block)
        for op in ops:
            Rewriter.insert_op(op.clone(copies), InsertPoint.before(self._anchor))
        return [copies.get(value, value) for value in end.operands]


def carry_arguments(block: Block, source: Op) -> list[Value]:
    """Makes a block take tensors in place of scalars. It gives what stands for each argument."""
    entering, values = Before(ops_of(block)[0], source), []
    for old in block.args:
        new = block.insert_arg(carried(old.type), len(block.args))
        new.name_hint = old.name_hint
        values.append(entering.unpacked(new, old.type))
        old.replace_all_uses_with(values[-1])
        block.erase_arg(old)
    return values


def _returning(op: Op) -> list[Block]:
    """Takes out the blocks of `op`, and ends them as StableHLO does."""
    blocks = [region.detach_block(0) for region in op.regions]
    for end in map(last_op, blocks):
        Before(end, op).returns(end.operands)
    return blocks


class If(scf.Choice, Retired):
    name = "scf.if"
    traits = RECURSIVE_EFFECTS

    def replacement(self, names: Names) -> Sequence[Value]:
        here, arms = Before(self, self), _returning(self)
        choice = stablehlo.If.build(
            *map(carried, self.result_types),
            selector=here.packed(self.condition),
            true_branch=arms[0],
            false_branch=arms[1],
        )
        return here.results_of(choice)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition = parser.resolve_operand(parser.parse_unresolved_operand(), BOOL)
        types, then = syntax.parse_result_types(parser), scf.parse_yielding(parser)
        has_else = parser.parse_optional_keyword("else")
        otherwise = scf.parse_yielding(parser) if has_else else Block([scf.Yield.build()])
        op = cls.build(*types, condition=condition, then=then, otherwise=otherwise)
        op.attributes |= parser.parse_optional_attr_dict()
        return op


class Switch(scf.Switch, Retired):
    """What an input's `scf.index_switch` is first read as."""

    name = "linalg_ext.index_switch"

    def replacement(self, names: Names) -> Sequence[Value]:
        here, (default, *arms) = Before(self, self), _returning(self)
        number = cf.case_number(self.selector, self.cases)
        types, selector = map(carried, self.result_types), here.packed(here.emit(number))
        return here.results_of(
            stablehlo.Case.build(*types, selector=selector, more=[*arms, default])
        )


class ExecuteRegion(scf.Yielding, Retired):
    name = "scf.execute_region"
    body = Body()

    def check(self) -> None:
        gives = not self.body.args and last_op(self.body).operand_types == self.result_types
        self.require(gives, "its region takes nothing and yields the results' types")

    def replacement(self, names: Names) -> Sequence[Value]:
        return self.splice(self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        types = syntax.parse_result_types(parser)
        parser.parse_optional_keyword("no_inline")
        return cls.build(*types, body=scf.parse_yielding(parser))


class While(scf.Yielding, Retired):
    """What an input's `scf.while` is first read as. Its test may compute what it forwards."""

    name = "linalg_ext.while"
    terminator = None
    inits = Operands(ElementType | TensorType)
    before = Body()
    after = Body()

    def check(self) -> None:
        test, step = self.before.last_op, self.after.last_op
        ends = isinstance(test, scf.Condition) and isinstance(step, scf.Yield)
        self.require(ends, "its regions end with scf.condition and scf.yield")
        fits = self.before.arg_types == self.operand_types == last_op(self.after).operand_types
        self.require(fits, "the test takes the first values, and what the body yields")
        fits = last_op(self.before).operand_types == (BOOL, *self.result_types)
        fits &= self.after.arg_types == self.result_types
        self.require(fits, "the test gives an i1, and what the body takes and the loop gives")

    def replacement(self, names: Names) -> Sequence[Value]:
        """The test runs ahead of the loop and after each step. The loop carries its verdict."""
        here, body = Before(self, self), self.regions[1].detach_block(0)
        inits = list(map(here.packed, here.copy_of(self.before, self.inits)))
        types = [init.type for init in inits]
        test = Block(arg_types=types)
        test.add_op(Return.build(values=test.args[:1]))
        last_op(test).location = self.location
        body.insert_arg(BOOL, 0)
        carry_arguments(body, self)
        leaving = Before(end := last_op(body), self)
        leaving.returns(leaving.copy_of(self.before, end.operands))
        return here.results_of(stablehlo.While.build(*types, inits=inits, cond=test, body=body))


class For(scf.Counting, Retired):
    name = "scf.for"
    traits = UNKNOWN_EFFECTS

    def replacement(self, names: Names) -> Sequence[Value]:
        here, body = Before(self, self), self.regions[0].detach_block(0)
        upper, step = captured(self.upper), captured(self.step)
        here.insert(
            cf.Assert.build(condition=here.emit(step > 0), msg="scf.for needs a positive step")
        )
        inits = list(map(here.packed, (self.lower, *self.inits)))
        types = [init.type for init in inits]

        test = Block([scf.Yield.build()], arg_types=types)
        testing = Before(last_op(test), self)
        counter = captured(testing.unpacked(test.args[0], self.lower.type))
        testing.returns([testing.emit(counter < upper)])

        counter = captured(carry_arguments(body, self)[0])
        leaving = Before(end := last_op(body), self)
        following = select(counter + step < counter, upper, counter + step)  # it must not wrap
        leaving.returns([leaving.emit(following), *end.operands])

        return here.results_of(stablehlo.While.build(*types, inits=inits, cond=test, body=body))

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
        body = scf.parse_yielding(parser, arguments)
        op = cls.build(*types, lower=lower, upper=upper, step=step, inits=inits, body=body)
        op.attributes |= parser.parse_optional_attr_dict()
        return op
