"""This module defines asynchronous ops, which refc completes as soon as they start."""

from typing import Any

from xdsl.ir import Attribute, Data, Operation, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Body, Op, Operand, Operands, captures, last_op, ops_of
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.stablehlo.common import Return
from refc.dialects.stablehlo.groups import Collective

_SLICES = ("stablehlo.slice", "stablehlo.dynamic_slice", "stablehlo.dynamic_update_slice")


class FutureType(Data[tuple[Attribute, ...]], TypeAttribute):
    name = "stablehlo.future"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Attribute, ...]:
        return tuple(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_type))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{syntax.spell_types(self.data)}>")


class AsyncStart(Op):
    name = "stablehlo.async_start"
    traits = UNKNOWN_EFFECTS
    result_accepts = FutureType
    terminator = Return
    print = Operation.print
    inputs = Operands()
    body = Body()

    def check(self) -> None:
        ops = ops_of(self.body)
        self.require(len(ops) == 2, "(C1) the body has one op and a return")
        can_overlap = isinstance(ops[0], Collective) or ops[0].name in _SLICES
        self.require(can_overlap, "(C2) that op is a collective or a slice")
        takes = self.body.arg_types == self.operand_types and not captures(self)
        self.require(takes, "(C3) the body takes the operands, and nothing else")
        types = last_op(self.body).operand_types
        gives = len(types) == 1 and self.result.type == FutureType(types)
        self.require(gives, "(C4) it gives a future of the body's one result")

    def evaluate(self, env: Interpreter) -> Any:
        return env.run(self.body, env.all(self.inputs))[0]


class AsyncDone(Op):
    name = "stablehlo.async_done"
    print = Operation.print
    operand = Operand(FutureType)

    def check(self) -> None:
        self.require(
            self.operand.type == FutureType((self.type,)), "(C1) it gives the future's type"
        )

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.operand]
