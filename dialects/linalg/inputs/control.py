"""`scf.for` and `scf.if` between tensor ops. They are read as StableHLO's `while` and `if`."""

from collections.abc import Sequence
from typing import Self

from xdsl.ir import Attribute, Block
from xdsl.parser import Parser
from xdsl.rewriter import Rewriter

from refc.dialects import cf, scf, stablehlo, tensor
from refc.dialects.core import syntax
from refc.dialects.core.op import Body, Op, Operand, Operands, Value, last_op, ops_of
from refc.dialects.core.types import BOOL, INDEX, ElementType, TensorType, tensor_type
from refc.dialects.reading.mhlo import Retired
from refc.dialects.reading.names import Names
from refc.dialects.scalar.conversion import Emitter
from refc.dialects.scalar.expression import captured, select
from refc.dialects.stablehlo.common import Return

_VALUES = ElementType | TensorType


def _carried(type: Attribute) -> Attribute:
    """StableHLO's control flow carries only tensors."""
    return tensor_type((), type) if isinstance(type, ElementType) else type


class _Before(Emitter):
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
        return self.insert(tensor.FromElements.build(_carried(value.type), elements=[value])).result

    def unpacked(self, value: Value, type: Attribute) -> Value:
        if not isinstance(type, ElementType):
            return value
        return self.insert(tensor.Extract.build(type, tensor=value)).result

    def returns(self, values: Sequence[Value]) -> None:
        """In place of the anchor."""
        self.insert(Return.build(values=list(map(self.packed, values))))
        Rewriter.erase_op(self._anchor)


def _ended(block: Block) -> Block:
    """The pretty syntax leaves out a yield of nothing."""
    if not isinstance(block.last_op, scf.Yield):
        block.add_op(scf.Yield.build())
    return block


class If(Retired):
    name = "scf.if"
    is_pure = False
    result_count = None
    result_accepts = _VALUES
    terminator = scf.Yield
    condition = Operand(ElementType)
    then = Body()
    otherwise = Body()

    def check(self) -> None:
        scf.check_choice(self)

    def replacement(self, names: Names) -> Sequence[Value]:
        here, arms = _Before(self, self), [region.detach_block(0) for region in self.regions]
        for end in map(last_op, arms):
            _Before(end, self).returns(end.operands)
        choice = stablehlo.If.build(
            *map(_carried, self.result_types),
            selector=here.packed(self.condition),
            true_branch=arms[0],
            false_branch=arms[1],
        )
        return list(map(here.unpacked, here.insert(choice).results, self.result_types))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition = parser.resolve_operand(parser.parse_unresolved_operand(), BOOL)
        types, then = syntax.parse_result_types(parser), scf.parse_block(parser)
        otherwise = scf.parse_block(parser) if parser.parse_optional_keyword("else") else Block()
        parser.parse_optional_attr_dict()
        return cls.build(
            *types, condition=condition, then=_ended(then), otherwise=_ended(otherwise)
        )


class For(Retired):
    name = "scf.for"
    is_pure = False
    result_count = None
    result_accepts = _VALUES
    terminator = scf.Yield
    lower = Operand(ElementType)
    upper = Operand(ElementType)
    step = Operand(ElementType)
    inits = Operands(_VALUES)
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

    def replacement(self, names: Names) -> Sequence[Value]:
        here, body = _Before(self, self), self.regions[0].detach_block(0)
        upper, step = captured(self.upper), captured(self.step)
        here.insert(
            cf.Assert.build(condition=here.emit(step > 0), msg="scf.for needs a positive step")
        )
        inits = list(map(here.packed, (self.lower, *self.inits)))
        types = [init.type for init in inits]

        test = Block([scf.Yield.build()], arg_types=types)
        testing = _Before(last_op(test), self)
        counter = captured(testing.unpacked(test.args[0], self.lower.type))
        testing.returns([testing.emit(counter < upper)])

        entering, end, values = _Before(ops_of(body)[0], self), last_op(body), []
        for old, type in zip(body.args, types, strict=True):
            values.append(entering.unpacked(body.insert_arg(type, len(body.args)), old.type))
            old.replace_all_uses_with(values[-1])
            body.erase_arg(old)
        leaving, counter = _Before(end, self), captured(values[0])
        following = select(counter + step < counter, upper, counter + step)  # it must not wrap
        leaving.returns([leaving.emit(following), *end.operands])

        loop = here.insert(stablehlo.While.build(*types, inits=inits, cond=test, body=body))
        return list(map(here.unpacked, loop.results[1:], self.result_types))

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
        body = _ended(scf.parse_block(parser, arguments))
        parser.parse_optional_attr_dict()
        return cls.build(*types, lower=lower, upper=upper, step=step, inits=inits, body=body)
