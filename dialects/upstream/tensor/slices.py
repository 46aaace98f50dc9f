"""This module defines the `tensor` ops that cut, join and pad.

A slice that leaves its tensor is an error.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from xdsl.ir import Operation
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.constraints import (
    checked_shape,
    joined_shape,
    require_shape,
    shape_of,
    total_size,
    without,
)
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT, INTS, read_int
from refc.dialects.core.op import Body, Op, Operand, Operands, Property, Terminator, Value
from refc.dialects.core.traits import WRITES_MEMORY
from refc.dialects.core.types import INDEX, ElementType, TensorType, element_of, type_of
from refc.dialects.core.windows import padded
from refc.dialects.scalar.expression import Index, Scalar, all_of, constant
from refc.dialects.scalar.ranges import within
from refc.dialects.upstream.mixed_lists import (
    DYNAMIC,
    check_indices,
    check_mixed,
    mixed,
    parse_mixed,
    parse_type_of,
)
from refc.dialects.upstream.scf import parse_block
from refc.dialects.upstream.tensor import parse_tensor_type
from refc.dialects.upstream.tensor.bodies import (
    STATIC,
    Iteration,
    Scope,
    check_body,
    symbolic_sizes,
)
from refc.elements import Array

_LISTS = ("offsets", "sizes", "strides")
SLICE_OUT_OF_RANGE = "has {0} elements from {1} in steps of {2}, out of range in a size of {3}"
INDEX_OUT_OF_RANGE = "has the index {0}, out of range in a size of {1}"


class Yield(Terminator):
    name = "tensor.yield"


def _parse_slice(parser: Parser) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name in _LISTS:
        fields[f"static_{name}"], fields[name] = parse_mixed(parser)
    parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    return fields


def _view(x: Array, slices: Iterable[slice]) -> Array:
    index: Any = (*slices, ...)  # Without the ellipsis, an array of rank 0 would give a copy.
    return np.asarray(x[index])


def _check_range(error: Callable[[str], Exception], *lists: Sequence[int | None]) -> None:
    """Checks offsets, sizes and strides against a shape, as far as they are known."""
    for first, size, stride, room in zip(*lists, strict=True):
        if size is not None and size < 0:
            raise error(f"has the negative size {size}")
        if not size or first is None or stride is None or room is None:
            continue
        last = first + (size - 1) * stride
        if not (0 <= first < room and 0 <= last < room and (stride or size == 1)):
            raise error(SLICE_OUT_OF_RANGE.format(size, first, stride, room))


def checked_index(op: Op, env: Interpreter, indices: Sequence[Value], x: Array) -> tuple[int, ...]:
    index = tuple(env.ints(indices))
    for i, size in zip(index, x.shape, strict=True):
        if not 0 <= i < size:
            raise op.runtime_error(INDEX_OUT_OF_RANGE.format(i, size))
    return index


class Slicing(Op):
    print = Operation.print
    static_offsets = Property(INTS)
    static_sizes = Property(INTS)
    static_strides = Property(INTS)

    def kept(self, part: Value) -> list[int]:
        """Returns the dimensions that the slice's type has, as it may leave out those of size 1."""
        shape, kept = type_of(part).shape, list[int]()
        for d, size in enumerate(self.static_sizes):
            if shape[len(kept) :][:1] == (None if size == DYNAMIC else size,):
                kept.append(d)
            else:
                self.require(size == 1, "the slice's type has its sizes")
        self.require(len(kept) == len(shape), "the slice's type has its sizes")
        return kept

    @property
    def lists(self) -> list[tuple[Sequence[int], Sequence[Value]]]:
        """Returns the numbers and the values of the offsets, the sizes and the strides."""
        return [(getattr(self, f"static_{name}"), self.group(name)) for name in _LISTS]

    def check_slice(self, part: Value, whole: TensorType) -> None:
        self.require(element_of(part) is whole.element, "the element type is kept")
        lists = [check_mixed(self, *each, whole.rank) for each in self.lists]
        self.kept(part)
        _check_range(self.error, *lists, whole.shape)

    def checked_lists(self, env: Interpreter, shape: Sequence[int]) -> list[list[int]]:
        """Returns the offsets, the sizes and the strides, which must stay within `shape`."""
        offsets, sizes, strides = (mixed(numbers, env.ints(xs)) for numbers, xs in self.lists)
        _check_range(self.runtime_error, offsets, sizes, strides, shape)
        return [offsets, sizes, strides]

    def view(self, env: Interpreter, whole: Array, part: Value) -> Array:
        """Returns the slice of `whole` as a view, in the rank of `part`."""
        offsets, sizes, strides = self.checked_lists(env, whole.shape)
        steps = [slice(first, None, n or 1) for first, n in zip(offsets, strides, strict=True)]
        view = _view(_view(whole, steps), map(slice, sizes))
        return view.reshape([sizes[d] for d in self.kept(part)])


class ExtractSlice(Slicing):
    name = "tensor.extract_slice"
    source = Operand()
    offsets = Operands(ElementType)
    sizes = Operands(ElementType)
    strides = Operands(ElementType)

    def check(self) -> None:
        self.check_slice(self.result, type_of(self.source))

    def evaluate(self, env: Interpreter) -> Any:
        return self.view(env, env[self.source], self.result)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand, fields = parser.parse_unresolved_operand(), _parse_slice(parser)
        source = parse_type_of(parser, operand)
        parser.parse_keyword("to")
        return cls.build(parser.parse_type(), source=source, **fields)


class InsertSlice(Slicing):
    name = "tensor.insert_slice"
    source = Operand()
    dest = Operand()
    offsets = Operands(ElementType)
    sizes = Operands(ElementType)
    strides = Operands(ElementType)

    def check(self) -> None:
        self.require(self.dest.type == self.result.type, "it gives the type of its destination")
        self.check_slice(self.source, type_of(self.dest))

    def evaluate(self, env: Interpreter) -> Any:
        result, part = env[self.dest].copy(), env[self.source]
        view = self.view(env, result, self.source)
        env.require_equal(self, view.shape, part.shape)
        view[...] = part
        return result

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        part = parser.parse_unresolved_operand()
        parser.parse_keyword("into")
        whole, fields = parser.parse_unresolved_operand(), _parse_slice(parser)
        source = parse_type_of(parser, part)
        parser.parse_keyword("into")
        dest = parse_type_of(parser, whole)
        return cls.build(*[dest.type][: cls.result_count], source=source, dest=dest, **fields)


class ParallelInsertSlice(InsertSlice):
    name = "tensor.parallel_insert_slice"
    traits = WRITES_MEMORY
    result_count = 0

    def check(self) -> None:
        self.check_slice(self.source, type_of(self.dest))


class Insert(Op):
    name = "tensor.insert"
    print = Operation.print
    scalar = Operand(ElementType)
    dest = Operand()
    indices = Operands(ElementType)

    def check(self) -> None:
        fits = self.dest.type == self.result.type and self.scalar.type is self.element_type
        self.require(fits, "it puts an element into a tensor, and gives that tensor's type")
        check_indices(self, self.indices, self.type.rank, "a position")

    def evaluate(self, env: Interpreter) -> Any:
        result = env[self.dest].copy()
        result[checked_index(self, env, self.indices, result)] = env[self.scalar]
        return result

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        element = parser.parse_unresolved_operand()
        parser.parse_keyword("into")
        whole, (_, indices) = parser.parse_unresolved_operand(), parse_mixed(parser)
        parser.parse_punctuation(":")
        type = parse_tensor_type(parser)
        scalar, dest = parser.resolve_operands([element, whole], [type.element, type], parser.pos)
        return cls.build(type, scalar=scalar, dest=dest, indices=indices)


class Concat(Op):
    name = "tensor.concat"
    print = Operation.print
    inputs = Operands()
    dim = Property(INT)

    def check(self) -> None:
        kinds = {(type_of(x).rank, element_of(x)) for x in (*self.inputs, self.result)}
        self.require(self.inputs and len(kinds) == 1, "all have one rank and element type")
        self.require(0 <= self.dim < self.type.rank, "the dimension is in range")
        require_shape(self, joined_shape(self, self.inputs, self.dim))

    def evaluate(self, env: Interpreter) -> Any:
        parts = env.all(self.inputs)
        env.require_equal(self, *(without(x.shape, self.dim) for x in parts))
        return np.concatenate(parts, self.dim)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        parser.parse_keyword("dim")
        with parser.in_parens():
            attributes = {"dim": INT.encode(read_int(parser))}
        return syntax.parse_rest(cls, parser, syntax.parse_operands(parser), attributes)


class Pad(Op):
    """The body gives each new element from its index."""

    name = "tensor.pad"
    print = Operation.print
    terminator = Yield
    source = Operand()
    low = Operands(ElementType)
    high = Operands(ElementType)
    static_low = Property(INTS)
    static_high = Property(INTS)
    body = Body()

    def check(self) -> None:
        fits = type_of(self.source).rank == self.type.rank
        self.require(fits and element_of(self.source) is self.element_type, "it keeps its kind")
        check_body(self, self.body, [INDEX] * self.type.rank, [self.element_type])
        low = check_mixed(self, self.static_low, self.low, self.type.rank)
        high = check_mixed(self, self.static_high, self.high, self.type.rank)
        require_shape(self, list(map(total_size, low, shape_of(self.source), high)))
        iteration = Iteration(self, STATIC, symbolic_sizes(self.type.shape))
        iteration.run(self.body, iteration.loops)

    def padding(self, iteration: Iteration, low: Sequence[Index | int]) -> tuple[Scalar, Scalar]:
        """Returns whether an element is the source's, and what the body gives if it is not."""
        at = [i - before for i, before in zip(iteration.loops, low, strict=True)]
        is_inside = all_of(map(within, at, iteration.scope.shape(self.source)))
        return is_inside, iteration.run(self.body, iteration.loops, ~is_inside)[0]

    def evaluate(self, env: Interpreter) -> Any:
        x, low = env[self.source], mixed(self.static_low, env.ints(self.low))
        high = mixed(self.static_high, env.ints(self.high))
        shape = checked_shape(self, list(map(sum, zip(low, x.shape, high, strict=True))))
        iteration = Iteration(self, Scope.of(env), list(map(constant, shape)))
        [fill] = iteration.evaluate(env, self.padding(iteration, low)[1])
        return padded(x, fill, low, high, [0] * x.ndim)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand, fields = parser.parse_unresolved_operand(), dict[str, Any]()
        parser.parse_optional_keyword("nofold")
        for name in ("low", "high"):
            parser.parse_keyword(name)
            fields[f"static_{name}"], fields[name] = parse_mixed(parser)
        body = parse_block(parser)
        parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        source = parse_type_of(parser, operand)
        parser.parse_keyword("to")
        return cls.build(parser.parse_type(), source=source, body=body, **fields)
