"""This package defines the `tensor` ops, and says how the size of a dynamic dimension is found."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np
from xdsl.ir import Attribute, Operation
from xdsl.parser import AttrParser, Parser, UnresolvedOperand
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.constraints import checked_shape
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT, list_kind, read_int, read_ints, read_list
from refc.dialects.core.op import Op, Operand, Operands, OpT, Property, Value
from refc.dialects.core.types import (
    INDEX,
    ElementType,
    Shape,
    TensorType,
    compatible,
    element_of,
    tensor_type,
    type_of,
)
from refc.dialects.scalar.expression import Index, captured, constant
from refc.elements import Array
from refc.errors import CompileError

_GROUPS = list_kind(list_kind(INT))


class Sized(Op):
    """Knows the sizes of its results. Below StableHLO, such an op gives every dynamic tensor."""

    def dynamic_sizes(self, position: int) -> Sequence[Value]:
        """Returns the dynamic sizes of a result. By default `sizes` has them, result by result."""
        counts = [type_of(result).shape.count(None) for result in self.results]
        return self.group("sizes")[sum(counts[:position]) :][: counts[position]]

    def check_sizes(self) -> None:
        count = sum(type_of(result).shape.count(None) for result in self.results)
        types = [size.type for size in self.group("sizes")]
        self.require(types == [INDEX] * count, "it has an index for each dynamic dimension")

    def shape(self, env: Interpreter) -> tuple[int, ...]:
        dynamic = iter(env.ints(self.dynamic_sizes(0)))
        return checked_shape(
            self, [next(dynamic) if size is None else size for size in self.type.shape]
        )


def dynamic_sizes(value: Value) -> Sequence[Value]:
    if type_of(value).is_static:
        return ()
    if not isinstance(op := value.owner, Sized):
        user = next(iter(value.uses)).operation
        assert isinstance(user, Op)
        raise user.error("uses a dynamic tensor whose sizes flow.tensor.tie_shape does not give")
    return op.dynamic_sizes(op.results.index(value))


def known_sizes(value: Value) -> Sequence[Value]:
    """Returns the dynamic sizes of any value, or none if the IR does not hold them."""
    if not isinstance(value.type, TensorType) or not isinstance(value.owner, Sized):
        return ()
    try:
        return dynamic_sizes(value)
    except CompileError:  # An input need not tie its tensors to their sizes.
        return ()


def sizes_of(value: Value) -> tuple[Index, ...]:
    if None not in (shape := type_of(value).shape):
        return _static_sizes(shape)
    dynamic = iter(dynamic_sizes(value))
    return tuple(captured(next(dynamic)) if n is None else constant(n) for n in shape)


@lru_cache(maxsize=1024)
def _static_sizes(shape: Shape) -> tuple[Index, ...]:
    return tuple(map(constant, shape))


def gather(array: Array, index: Sequence[Any]) -> Array:
    """Returns `array[index]`, where an index out of range gives some other element."""
    if array.size == 0:
        return np.zeros(np.broadcast_shapes(*map(np.shape, index)), array.dtype)
    pairs = zip(index, array.shape, strict=True)
    return np.asarray(array[tuple(np.clip(i, 0, size - 1) for i, size in pairs)])


class Empty(Sized):
    """Gives a tensor whose elements are unspecified."""

    name = "tensor.empty"
    sizes = Operands(ElementType)

    def check(self) -> None:
        self.check_sizes()

    def evaluate(self, env: Interpreter) -> Any:
        return np.broadcast_to(np.zeros((), self.element_type.dtype), self.shape(env))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        sizes = [parser.resolve_operand(s, INDEX) for s in syntax.parse_operands_in_parens(parser)]
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return syntax.assemble(cls, sizes, [parser.parse_type()], attributes)

    def print(self, printer: Printer) -> None:
        printer.print_operands(self.sizes)
        syntax.print_attributes(self, printer)
        printer.print_string(f" : {self.type}")


class Dim(Op):
    name = "tensor.dim"
    result_accepts = ElementType
    source = Operand()
    index = Operand(ElementType)

    def check(self) -> None:
        self.require(self.index.type is self.result.type is INDEX, "it takes and gives an index")

    def evaluate(self, env: Interpreter) -> Any:
        shape, d = env[self.source].shape, int(env[self.index])
        if not 0 <= d < len(shape):
            raise ValueError(f"it has the dimension {d} in a rank of {len(shape)}")
        return np.int64(shape[d])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes, operands = parser.parse_optional_attr_dict(), syntax.parse_operands(parser)
        parser.parse_punctuation(":")
        values = parser.resolve_operands(operands, [parser.parse_type(), INDEX], parser.pos)
        return syntax.assemble(cls, values, [INDEX], attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_attributes(self, printer)
        syntax.print_operands(printer, self.operands)
        printer.print_string(f" : {self.source.type}")


class Extract(Op):
    """Reads one element. Out of range it gives an unspecified value, and never a stray access."""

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
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parse_tensor_type(parser)
        values = [parser.resolve_operand(source, type), *indices]
        return syntax.assemble(cls, values, [type.element], attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, [self.tensor])
        with printer.in_square_brackets():
            printer.print_list(self.indices, printer.print_ssa_value)
        syntax.print_attributes(self, printer)
        printer.print_string(f" : {self.tensor.type}")


class FromElements(Op):
    name = "tensor.from_elements"
    elements = Operands(ElementType)

    def check(self) -> None:
        are_elements = all(type is self.element_type for type in self.operand_types)
        fits = are_elements and len(self.elements) == self.type.count
        self.require(fits, "it takes each element of a static tensor")

    def evaluate(self, env: Interpreter) -> Any:
        elements = np.array(env.all(self.elements), self.element_type.dtype)
        return elements.reshape(self.type.static_shape)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands, attributes = syntax.parse_operands(parser), parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parse_tensor_type(parser)
        values = [parser.resolve_operand(operand, type.element) for operand in operands]
        return syntax.assemble(cls, values, [type], attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands)
        syntax.print_attributes(self, printer)
        printer.print_string(f" : {self.type}")


class Cast(Op):
    """Gives the same tensor, under a type that says more or less about its sizes."""

    name = "tensor.cast"
    source = Operand()

    def check(self) -> None:
        self.require(element_of(self.source) is self.element_type, "the element type is kept")
        self.require(compatible(type_of(self.source).shape, self.type.shape), "the shape is kept")

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.source]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return _parse_conversion(cls, parser, parser.parse_unresolved_operand(), [], {}, "to")

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands)
        syntax.print_attributes(self, printer)
        printer.print_string(f" : {self.source.type} to {self.type}")


class Regrouping(Op):
    """Reshapes so that each dimension of the shorter shape is a run of the longer's."""

    print = Operation.print
    source = Operand()
    reassociation = Property(_GROUPS)

    def merged(self, sizes: Sequence[Any]) -> list[Any]:
        return [math.prod(sizes[d] for d in group) for group in self.reassociation]

    def check_groups(self, short: Shape, long: Shape) -> None:
        groups = self.reassociation
        self.require(element_of(self.source) is self.element_type, "the element type is kept")
        in_order = [d for group in groups for d in group] == list(range(len(long)))
        covers = (in_order and all(groups)) if short else set(long) <= {1}
        self.require(len(groups) == len(short) and covers, "the groups cover the dimensions")
        runs = [tensor_type((long[d] for d in group), INDEX).count for group in groups]
        self.require(compatible(runs, short), "each group has the size of its dimension")


class CollapseShape(Regrouping):
    name = "tensor.collapse_shape"

    def check(self) -> None:
        self.check_groups(self.type.shape, type_of(self.source).shape)

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.source].reshape(self.merged(env[self.source].shape))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source = parser.parse_unresolved_operand()
        groups = {"reassociation": _GROUPS.encode(read_list(parser, read_ints))}
        return _parse_conversion(cls, parser, source, [], groups, "into")


class ExpandShape(Regrouping):
    """Splits dimensions. Before 2024 it had no `output_shape`, and one dynamic size a group."""

    name = "tensor.expand_shape"
    output_shape = Operands(ElementType)

    def check(self) -> None:
        shape, given = self.type.shape, [size.type for size in self.output_shape]
        self.check_groups(type_of(self.source).shape, shape)
        counts = ([shape[d] for d in group].count(None) for group in self.reassociation)
        are_implied = not given and max(counts, default=0) <= 1
        fits = are_implied or given == [INDEX] * shape.count(None)
        self.require(fits, "it has an index for each dynamic dimension")

    def expanded(self, sizes: Sequence[Any], given: Sequence[Any]) -> list[Any]:
        """Returns the result's sizes, from the source's and the values of `output_shape`."""
        shape, groups = self.type.shape, self.reassociation
        implied = (
            size // max(math.prod(shape[d] or 1 for d in group), 1)
            for size, group in zip(sizes, groups, strict=True)
            if any(shape[d] is None for d in group)
        )
        dynamic = iter(given or implied)
        return [next(dynamic) if size is None else size for size in shape]

    def evaluate(self, env: Interpreter) -> Any:
        x = env[self.source]
        shape = checked_shape(self, self.expanded(x.shape, env.ints(self.output_shape)))
        env.require_equal(self, x.shape, tuple(self.merged(shape)))
        return x.reshape(shape)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def size(_: AttrParser) -> UnresolvedOperand | int:
            return parser.parse_optional_unresolved_operand() or read_int(parser)

        source = parser.parse_unresolved_operand()
        attributes = {"reassociation": _GROUPS.encode(read_list(parser, read_ints))}
        sizes = read_list(parser, size) if parser.parse_optional_keyword("output_shape") else ()
        dynamic = [parser.resolve_operand(n, INDEX) for n in sizes if not isinstance(n, int)]
        return _parse_conversion(cls, parser, source, dynamic, attributes, "into")


def parse_tensor_type(parser: Parser) -> TensorType:
    if not isinstance(type := parser.parse_type(), TensorType):
        parser.raise_error("expected a tensor type")
    return type


def _parse_conversion(
    cls: type[OpT],
    parser: Parser,
    source: UnresolvedOperand,
    more: Sequence[Value],
    attributes: dict[str, Attribute],
    word: str,
) -> OpT:
    """Parses `{attributes} : A word B`."""
    attributes |= parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    value = parser.resolve_operand(source, parser.parse_type())
    parser.parse_keyword(word)
    return syntax.assemble(cls, [value, *more], [parser.parse_type()], attributes)
