"""The steps of an `scf.forall` may run in any order. `convert-scf` makes nested loops of it."""

from collections.abc import Sequence
from typing import Any, Self

from xdsl.ir import Block, Operation
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.traits import IsTerminator, NoTerminator, RecursiveMemoryEffect

from refc.dialects.core import syntax
from refc.dialects.core.kinds import INTS
from refc.dialects.core.op import Body, Op, Operands, Property, Value, ops_of
from refc.dialects.core.types import INDEX, ElementType
from refc.dialects.upstream import scf
from refc.dialects.upstream.mixed_lists import DYNAMIC, check_indices, parse_mixed

_LIMITS = ("lower", "upper", "step")


class InParallel(Op):
    name = "scf.forall.in_parallel"
    traits = traits_def(IsTerminator(), NoTerminator(), RecursiveMemoryEffect())
    result_count = 0
    body = Body()

    def check(self) -> None:
        self.require(isinstance(loop := self.parent_op(), Forall), "it ends an scf.forall")
        assert isinstance(loop, Forall)
        for op in ops_of(self.body):
            fits = op.name == "tensor.parallel_insert_slice" and op.operands[1] in loop.body.args
            op.require(fits, "it is a tensor.parallel_insert_slice into a shared out")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.build(body=scf.parse_block(parser))


class Forall(Op):
    name = "scf.forall"
    print = Operation.print
    result_count = None
    terminator = InParallel
    lower = Operands(ElementType)
    upper = Operands(ElementType)
    step = Operands(ElementType)
    outs = Operands()
    static_lower = Property(INTS, key="staticLowerBound")
    static_upper = Property(INTS, key="staticUpperBound")
    static_step = Property(INTS, key="staticStep")
    body = Body()

    @property
    def limits(self) -> list[tuple[Sequence[int], Sequence[Value]]]:
        """Returns the lower bounds, upper bounds and steps, each as numbers and dynamic values."""
        return [(getattr(self, f"static_{name}"), self.group(name)) for name in _LIMITS]

    def check(self) -> None:
        rank, types = len(self.static_upper), tuple(out.type for out in self.outs)
        for numbers, values in self.limits:
            self.require(len(numbers) == rank > 0, "each loop has bounds and a step")
            check_indices(self, values, numbers.count(DYNAMIC), "the dynamic items of a list")
        fits = types == self.result_types and self.body.arg_types == (INDEX,) * rank + types
        constraint = "the body takes the counters and the outs, which have the results' types"
        self.require(fits, constraint)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """Parses `(%i) in (4)` or `(%i) = (0) to (4) step (2)`, and then the shared outs."""
        parens = parser.Delimiter.PAREN
        counters = parser.parse_comma_separated_list(
            parens, lambda: parser.parse_argument(expect_type=False)
        )
        fields: dict[str, Any] = {
            "static_lower": (0,) * len(counters),
            "static_step": (1,) * len(counters),
        }
        if parser.parse_optional_keyword("in"):
            fields["static_upper"], fields["upper"] = parse_mixed(parser, parens)
        else:
            for word, name in zip(("=", "to", "step"), _LIMITS, strict=True):
                parser.parse_characters(word)
                fields[f"static_{name}"], fields[name] = parse_mixed(parser, parens)
        is_sharing = parser.parse_optional_keyword("shared_outs")
        shared, operands = syntax.parse_bindings(parser) if is_sharing else ([], [])
        types = syntax.parse_result_types(parser)
        outs = parser.resolve_operands(operands, types, parser.pos)
        arguments = [counter.resolve(INDEX) for counter in counters]
        arguments += [name.resolve(type) for name, type in zip(shared, types, strict=True)]
        body = scf.parse_block(parser, arguments)
        if not isinstance(body.last_op, InParallel):
            body.add_op(InParallel.build(body=Block()))
        parser.parse_optional_attr_dict()
        return cls.build(*types, outs=outs, body=body, **fields)
