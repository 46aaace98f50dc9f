"""This module defines the flow ops that give a tensor another shape, type or device."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import FunctionType
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import (
    Operand,
    Operands,
    Property,
    Value,
)
from refc.dialects.core.types import (
    ElementType,
    compatible,
    element_of,
    type_of,
)
from refc.dialects.iree.assembly import dims, parse_dims, write
from refc.dialects.iree.hal import DEVICE
from refc.dialects.upstream.tensor import Sized, dynamic_sizes, known_sizes


class Reshape(Sized):
    """Gives the same elements, in row-major order, another shape. It moves no data."""

    name = "flow.tensor.reshape"
    source = Operand()
    sizes = Operands(ElementType)

    def check(self) -> None:
        self.check_sizes()
        self.require(element_of(self.source) is self.element_type, "the element type is kept")
        counts = [type_of(self.source).count], [self.type.count]
        self.require(compatible(*counts), "the number of elements is kept")

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.source].reshape(self.shape(env))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """Parses `%x : A{sizes} -> B{sizes}`, and the `%x, sizes : (A, index) -> B` of 0.1.0."""
        operands, attributes = syntax.parse_operands(parser), parser.parse_optional_attr_dict()
        if len(operands) != 1:
            return syntax.parse_rest(cls, parser, operands, attributes)
        parser.parse_punctuation(":")
        if isinstance(type := parser.parse_type(), FunctionType):
            values = parser.resolve_operands(operands, list(type.inputs), parser.pos)
            return syntax.assemble(cls, values, list(type.outputs), attributes)
        source, sizes = parser.resolve_operand(operands[0], type), parse_dims(parser)
        if parser.parse_optional_punctuation("->"):
            type, sizes = parser.parse_type(), parse_dims(parser)
        attributes |= syntax.parse_keyword_attributes(parser)
        return syntax.assemble(cls, [source, *sizes], [type], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.source, " : ", self.source.type, *dims(known_sizes(self.source)))
        write(printer, " -> ", self.type, *dims(self.sizes))
        syntax.print_attributes(self, printer, keyword=True)


class Bitcast(Reshape):
    """Gives the same bytes another element type and shape. It moves no data."""

    name = "flow.tensor.bitcast"

    def check(self) -> None:
        self.check_sizes()
        types = type_of(self.source), self.type
        self.require(
            min(element_of(self.source).bits, self.element_type.bits) >= 8, "bytes are full"
        )
        sizes = ([type.count and type.count * type.element.bytes] for type in types)
        self.require(compatible(*sizes), "the number of bytes is kept")

    def evaluate(self, env: Interpreter) -> Any:
        flat = np.ascontiguousarray(env[self.source]).reshape(-1)
        return flat.view(self.element_type.dtype).reshape(self.shape(env))


class TieShape(Reshape):
    """Says which values hold the dynamic sizes of an argument, or of a result of control flow."""

    name = "flow.tensor.tie_shape"

    def print(self, printer: Printer) -> None:
        if self.source.type != self.type:  # The source has bounds, which IREE's types lack.
            super().print(printer)
            return
        write(printer, " ", self.source)
        syntax.print_attributes(self, printer)
        write(printer, " : ", self.type, *dims(self.sizes))


class Transfer(Sized):
    """Moves a tensor to another device. It keeps its source's sizes, so `sizes` are only hints."""

    name = "flow.tensor.transfer"
    preposition: ClassVar[str] = "to"
    source = Operand()
    sizes = Operands(ElementType)
    target = Property(DEVICE)

    @classmethod
    def key_of_target(cls) -> str:
        return cls.property_fields[0].key

    def check(self) -> None:
        self.require(self.source.type == self.result.type, "the type is kept")

    def dynamic_sizes(self, position: int) -> Sequence[Value]:
        return dynamic_sizes(self.source)

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.source]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand = parser.parse_unresolved_operand()
        parser.parse_punctuation(":")
        source = parser.resolve_operand(operand, parser.parse_type())
        parse_dims(parser)
        parser.parse_keyword(cls.preposition)
        attributes = {cls.key_of_target(): parser.parse_attribute()}
        parser.parse_optional_keyword("attributes")
        attributes |= parser.parse_optional_attr_dict()
        return syntax.assemble(cls, [source], [source.type], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.source, " : ", self.type, *dims(known_sizes(self.source)))
        write(printer, f" {self.preposition} ", self.properties[self.key_of_target()])
        syntax.print_attributes(self, printer, [self.key_of_target()], keyword=True)


class Barrier(Transfer):
    """Says that a tensor is on a device. After `place`, each argument has one."""

    name = "flow.tensor.barrier"
    preposition = "on"
    target = Property(DEVICE, key="affinity")
