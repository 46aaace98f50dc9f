"""This module defines tuples and tokens. The interpreter holds a token as an empty array."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from xdsl.dialects.builtin import FunctionType, MemRefType, TupleType
from xdsl.ir import Attribute, Data, TypeAttribute
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.attributes import Handle, NumberAttr
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT, read_int
from refc.dialects.core.op import Op, Operand, Operands, Property
from refc.dialects.core.types import BOOL, I32, TensorType, compatible, tensor_type


class TokenType(Data[None], TypeAttribute):
    """A token carries no data, since side effects happen in program order anyway."""

    name = "stablehlo.token"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> None:
        return None

    def print_parameter(self, printer: Printer) -> None:
        pass


TOKEN = TokenType(None)
TOKEN_TENSOR = tensor_type([0], BOOL)  # `flatten-tuples` makes this of a token.
# StableHLO's ops pass only these to each other. The handles are for `convert-scf`.
VALUES = TensorType | TokenType | TupleType | Handle
_HELD = VALUES | MemRefType  # A tuple may hold the buffers of a custom call too.


def is_token(type: Attribute) -> bool:
    return type in (TOKEN, TOKEN_TENSOR)


def leaf_types(types: Iterable[Attribute]) -> list[Attribute]:
    """Returns the tensors that stand for `types` once tuples are flattened."""
    found: list[Attribute] = []
    for type in types:
        if isinstance(type, TupleType):
            found += leaf_types(type.types)
        else:
            found.append(TOKEN_TENSOR if type == TOKEN else type)
    return found


def leaves(values: Iterable[Any]) -> list[Any]:
    return [leaf for x in values for leaf in (leaves(x) if isinstance(x, tuple) else [x])]


def nested(types: Iterable[Attribute], flat: Iterator[Any]) -> tuple[Any, ...]:
    """Returns a value for each of `types`, and so undoes `leaves`."""
    return tuple(nested(t.types, flat) if isinstance(t, TupleType) else next(flat) for t in types)


def types_match(first: Iterable[Attribute], second: Iterable[Attribute]) -> bool:
    """Returns whether the types can be equal, pair by pair, once dynamic dimensions are known."""

    def match(x: Attribute, y: Attribute) -> bool:
        if isinstance(x, TupleType) and isinstance(y, TupleType):
            return types_match(x.types, y.types)
        if isinstance(x, TensorType) and isinstance(y, TensorType):
            return x.element == y.element and compatible(x.shape, y.shape)
        return x == y

    first, second = list(first), list(second)
    return len(first) == len(second) and all(map(match, first, second))


class Tuple(Op):
    name = "stablehlo.tuple"
    result_accepts = TupleType
    val = Operands(_HELD)

    def check(self) -> None:
        are_values = all(isinstance(type, _HELD) for type in leaf_types(self.operand_types))
        self.require(are_values, "it holds tensors, tokens and tuples")
        assert isinstance(self.result.type, TupleType)
        holds = types_match(self.operand_types, self.result.type.types)
        self.require(holds, "(C1) the result holds the operands' types")

    def evaluate(self, env: Interpreter) -> Any:
        return tuple(env.all(self.val))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands, attributes = syntax.parse_operands(parser), parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        position, type = parser.pos, parser.parse_type()
        if isinstance(type, TupleType):
            type = FunctionType.from_lists(type.types.data, [type])
        if not isinstance(type, FunctionType):
            parser.raise_error("expected a tuple type", position)
        values = parser.resolve_operands(operands, type.inputs.data, position)
        return syntax.assemble(cls, values, type.outputs.data, attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands)
        syntax.print_rest(self, printer, short=False)


class GetTupleElement(Op):
    name = "stablehlo.get_tuple_element"
    result_accepts = _HELD
    operand = Operand(TupleType)
    index = Property(INT)

    def check(self) -> None:
        assert isinstance(self.operand.type, TupleType)
        types = self.operand.type.types.data
        are_values = all(isinstance(type, _HELD) for type in leaf_types(types))
        self.require(are_values, "the tuple holds tensors, tokens and tuples")
        self.require(0 <= self.index < len(types), "(C1) the index is in range")
        gives = types_match([types[self.index]], self.result_types)
        self.require(gives, f"(C2) it gives {types[self.index]}")

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.operand][self.index]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand = parser.parse_unresolved_operand()
        with parser.in_square_brackets():
            if not 0 <= (index := read_int(parser)) <= I32.limits[1]:
                parser.raise_error(f"{cls.name} breaks a constraint: (C1) the index is in range")
        return syntax.parse_rest(cls, parser, [operand], {"index": NumberAttr.of(index, I32)})

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands)
        printer.print_string(f"[{self.index}]")
        syntax.print_rest(self, printer, ["index"], short=False)


class MakingToken(Op):
    result_accepts = TokenType

    def evaluate(self, env: Interpreter) -> Any:
        return np.zeros(0, bool)


class AfterAll(MakingToken):
    name = "stablehlo.after_all"
    inputs = Operands(TokenType)


class CreateToken(MakingToken):
    name = "stablehlo.create_token"
