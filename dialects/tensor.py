"""The `tensor` ops, and how the size of a dynamic dimension is found."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op, Operand, Operands, Value
from refc.dialects.core.types import INDEX, ElementType, TensorType, element_of, type_of
from refc.dialects.scalar.expression import Index, captured, constant
from refc.elements import Array


class Sized(Op):
    """An op that knows the sizes of its results. Below StableHLO, every dynamic tensor has one."""

    def dynamic_sizes(self, position: int) -> Sequence[Value]:
        """By default they are in `sizes`, for one result after another."""
        counts = [type_of(result).shape.count(None) for result in self.results]
        return self.group("sizes")[sum(counts[:position]) :][: counts[position]]

    def check_sizes(self) -> None:
        count = sum(type_of(result).shape.count(None) for result in self.results)
        types = [size.type for size in self.group("sizes")]
        self.require(types == [INDEX] * count, "it has an index for each dynamic dimension")

    def shape(self, env: Interpreter) -> list[int]:
        dynamic = iter(env.ints(self.dynamic_sizes(0)))
        return [next(dynamic) if size is None else size for size in self.type.shape]


def dynamic_sizes(value: Value) -> Sequence[Value]:
    if type_of(value).is_static:
        return ()
    if not isinstance(op := value.owner, Sized):
        user = next(iter(value.uses)).operation
        assert isinstance(user, Op)
        raise user.error("uses a dynamic tensor whose sizes flow.tensor.tie_shape does not give")
    return op.dynamic_sizes(op.results.index(value))


def sizes_of(value: Value) -> tuple[Index, ...]:
    dynamic = iter(dynamic_sizes(value))
    return tuple(
        captured(next(dynamic)) if n is None else constant(n) for n in type_of(value).shape
    )


def gather(array: Array, index: Sequence[Any]) -> Array:
    """`array[index]`, where an index out of range gives some other element."""
    if array.size == 0:
        return np.zeros(np.broadcast_shapes(*map(np.shape, index)), array.dtype)
    pairs = zip(index, array.shape, strict=True)
    return np.asarray(array[tuple(np.clip(i, 0, size - 1) for i, size in pairs)])


class Empty(Sized):
    """A tensor whose elements are unspecified."""

    name = "tensor.empty"
    sizes = Operands(ElementType)

    def check(self) -> None:
        self.check_sizes()

    def evaluate(self, env: Interpreter) -> Any:
        return np.broadcast_to(np.zeros((), self.element_type.dtype), self.shape(env))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        sizes = [parser.resolve_operand(s, INDEX) for s in syntax.parse_operands_in_parens(parser)]
        parser.parse_punctuation(":")
        return cls.build(parser.parse_type(), sizes=sizes)

    def print(self, printer: Printer) -> None:
        printer.print_operands(self.sizes)
        printer.print_string(f" : {self.type}")


class Dim(Op):
    name = "tensor.dim"
    result_accepts = ElementType
    source = Operand()
    index = Operand(ElementType)

    def check(self) -> None:
        self.require(self.index.type is self.result.type is INDEX, "it takes and gives an index")

    def evaluate(self, env: Interpreter) -> Any:
        return np.int64(env[self.source].shape[env[self.index]])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = syntax.parse_operands(parser)
        parser.parse_punctuation(":")
        values = parser.resolve_operands(operands, [parser.parse_type(), INDEX], parser.pos)
        return syntax.assemble(cls, values, [INDEX], {})

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands)
        printer.print_string(f" : {self.source.type}")


class Extract(Op):
    """One element. Out of range it is an unspecified value, and never a stray access."""

    name = "tensor.extract"
    result_accepts = ElementType
    tensor = Operand()
    indices = Operands(ElementType)

    def check(self) -> None:
        types = [index.type for index in self.indices]
        self.require(types == [INDEX] * type_of(self.tensor).rank, "each dimension has an index")
        self.require(self.element_type is element_of(self.tensor), "it gives an element")

    def evaluate(self, env: Interpreter) -> Any:
        return gather(env[self.tensor], env.all(self.indices))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source = parser.parse_unresolved_operand()
        with parser.in_square_brackets():
            indices = [parser.resolve_operand(i, INDEX) for i in syntax.parse_operands(parser)]
        parser.parse_punctuation(":")
        if not isinstance(type := parser.parse_type(), TensorType):
            parser.raise_error("expected a tensor type")
        return cls.build(type.element, tensor=parser.resolve_operand(source, type), indices=indices)

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, [self.tensor])
        with printer.in_square_brackets():
            printer.print_list(self.indices, printer.print_ssa_value)
        printer.print_string(f" : {self.tensor.type}")
