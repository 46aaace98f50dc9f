"""This module defines the types of the `shape` dialect, and the base of its ops."""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Attribute, Operation, TypeAttribute
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.attributes import Bare
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op, Operands, Value
from refc.dialects.core.types import BOOL, INDEX, ElementType, TensorType, element_of
from refc.dialects.scalar.expression import Scalar, constant
from refc.errors import failed_assertion


class Require(Protocol):
    def __call__(self, condition: Scalar, complaint: str, /, *values: Scalar) -> None: ...


class ShapeType(Bare, TypeAttribute):
    name = "shape.shape"


class SizeType(Bare, TypeAttribute):
    name = "shape.size"


class WitnessType(Bare, TypeAttribute):
    name = "shape.witness"


# A signature has a letter for each value. `S` is a shape, `n` a size or an index, `i` an index,
# `b` a boolean, `w` a witness and `T` any tensor.
_USUAL: dict[str, Attribute] = {
    "S": ShapeType(None),
    "n": SizeType(None),
    "i": INDEX,
    "b": BOOL,
    "w": WitnessType(None),
}


def suits(letter: str, type: Attribute) -> bool:
    if isinstance(type, TensorType):
        return letter == "T" or (letter == "S" and type.rank == 1 and type.element.is_integer)
    return type == _USUAL.get(letter) or (letter == "n" and type is INDEX)


class ShapeOp(Op):
    print = Operation.print
    result_accepts = Attribute
    arguments = Operands(Attribute)
    takes: ClassVar[str]  # This has a letter for each operand, or one letter and `*`.
    gives: ClassVar[str]

    def formula(self, require: Require, *arguments: Any) -> Any:
        """Computes the result. A shape or a tensor is given and returned as its list of sizes."""
        raise NotImplementedError

    @classmethod
    def letters(cls, count: int) -> str:
        return cls.takes[0] * count if cls.takes.endswith("*") else cls.takes

    def check(self) -> None:
        letters = self.letters(len(self.operands))
        self.require(len(letters) == len(self.operands), f"it has {len(letters)} operands")
        self.require(letters or self.takes in ("", "n*"), "it has an operand")
        values = (*self.operands, *self.results)
        for letter, value in zip(letters + self.gives, values, strict=True):
            self.require(suits(letter, value.type), f"its types suit it, unlike {value.type}")

    def results_of(self, require: Require, arguments: Sequence[Any]) -> list[Any]:
        results = self.formula(require, *arguments)
        return [results] if self.result_count == 1 else list(results)

    def evaluate(self, env: Interpreter) -> Any:
        def require(condition: Scalar, complaint: str, /, *values: Scalar) -> None:
            if not condition.known:
                numbers = [value.known or 0 for value in values]
                raise failed_assertion(f"{self.name} {complaint}", numbers, self.where)

        def argument(letter: str, x: Any) -> Any:
            if letter in "ST":
                return list(map(constant, x.shape if letter == "T" else x))
            return constant(x, BOOL if letter in "bw" else INDEX)

        def array(result: Value, x: Any) -> Any:
            if isinstance(x, Scalar):
                return np.asarray(x.known, x.type.dtype)
            return np.array([size.known for size in x], extent_type(result).dtype)

        arguments = map(argument, self.letters(len(self.operands)), env.all(self.operands))
        results = list(map(array, self.results, self.results_of(require, list(arguments))))
        return results[0] if self.result_count == 1 else results

    @classmethod
    def parse_literals(cls, parser: Parser) -> dict[str, Attribute]:
        """Parses the properties that stand after the operands."""
        return {field.key: parser.parse_attribute() for field in cls.property_fields}

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """Parses `operands {attributes} : types -> types`. The usual types may be left out."""
        operands = syntax.parse_operands(parser)
        attributes = parser.parse_optional_attr_dict() | cls.parse_literals(parser)
        attributes |= parser.parse_optional_attr_dict()
        inputs = [_USUAL.get(letter, INDEX) for letter in cls.letters(len(operands))]
        outputs, position = [_USUAL[letter] for letter in cls.gives], parser.pos
        if parser.parse_optional_punctuation(":"):
            types = syntax.parse_types(parser)
            if isinstance(types[0], FunctionType):
                inputs, outputs = list(types[0].inputs), list(types[0].outputs)
            elif cls.takes:
                inputs, outputs = types, syntax.parse_result_types(parser) or outputs
            else:
                outputs = types
        values = parser.resolve_operands(operands, inputs, position)
        return syntax.assemble(cls, values, outputs, attributes)


def extent_type(shape: Value) -> ElementType:
    return element_of(shape) if isinstance(shape.type, TensorType) else INDEX
