"""IREE's first stream ops, which still know the tensors that their resources hold.

A tensor's elements lie densely, in row-major order, and an `i1` takes a byte.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from refc.dialects.core.constraints import checked_shape
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Operand, Operands, Property, Value
from refc.dialects.core.types import ElementType, TensorType
from refc.dialects.iree.parameters import WEIGHT
from refc.dialects.stream.memory import Hazard, Resource
from refc.dialects.stream.resources import ENCODING, scalar_bytes
from refc.dialects.stream.syntax import ON, StreamOp
from refc.dialects.stream.types import ResourceType
from refc.dialects.upstream.mixed_lists import check_indices
from refc.elements import packed_bits

_TENSOR = "$encoding dims($sizes) in"
_SOURCE = "$source_encoding dims($source_sizes) in sized($source)"


class TensorOp(StreamOp):
    result_accepts: ClassVar[Any] = ResourceType
    sizes = Operands(ElementType)
    encoding = Property(ENCODING)

    def check(self) -> None:
        self.check_tensor(self.encoding, self.sizes)

    def check_tensor(self, type: TensorType, sizes: Sequence[Value]) -> None:
        check_indices(self, sizes, type.shape.count(None), "the tensor's sizes")
        if packed_bits(type.element.dtype) < 8:
            raise self.error(f"packs several {type.element} into a byte, which is not supported")

    def shape(self, env: Interpreter, type: TensorType, sizes: Sequence[Value]) -> Sequence[int]:
        dynamic = iter(env.ints(sizes))
        return checked_shape(self, [next(dynamic) if n is None else n for n in type.shape])

    def view(
        self, env: Interpreter, resource: Resource, type: TensorType, sizes: Sequence[Value]
    ) -> Resource:
        shape, width = self.shape(env, type, sizes), type.element.bytes
        return resource.range(self, 0, math.prod(shape) * width).as_tensor(shape, width)

    def box(self, tensor: Resource, starts: Sequence[int], lengths: Sequence[int]) -> Resource:
        shape = tensor.bytes.shape[:-1]
        ranges = list(zip(starts, lengths, shape, strict=True))
        if not all(0 <= start <= start + length <= size for start, length, size in ranges):
            raise Hazard.of(
                self, f"uses {list(lengths)} elements from {list(starts)} on, of {list(shape)}"
            )
        return tensor.view(lambda x: x[tuple(slice(start, start + n) for start, n, _ in ranges)])


class SizeOf(TensorOp):
    name = "stream.tensor.sizeof"
    form = f"{ON} $encoding dims($sizes) attr-dict : type(results)"
    result_accepts = ElementType

    def evaluate(self, env: Interpreter) -> Any:
        count = math.prod(self.shape(env, self.encoding, self.sizes))
        return np.int64(count * self.encoding.element.bytes)


class Empty(TensorOp):
    name = "stream.tensor.empty"
    form = f"{ON} : {_TENSOR} made($size) attributes"
    size = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        return Resource.fresh(self, int(env[self.size]))


class Splat(Empty):
    name = "stream.tensor.splat"
    form = f"{ON} $value : type($value) -> {_TENSOR} made($size) attributes"
    value = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        resource = super().evaluate(env)
        resource.fill(self, scalar_bytes(env, self.value))
        return resource


class Constant(TensorOp):
    name = "stream.tensor.constant"
    form = f"{ON} : {_TENSOR} type(results) = $value attributes"
    value = Property(WEIGHT)

    def size_source(self, resource: Value) -> Value | None:
        return None

    def evaluate(self, env: Interpreter) -> Any:
        return Resource.holding(self, self.value.array)


class _Sourced(TensorOp):
    source = Operand(ResourceType)
    source_sizes = Operands(ElementType)
    source_encoding = Property(ENCODING)

    def check(self) -> None:
        super().check()
        self.check_tensor(self.source_encoding, self.source_sizes)

    def source_tensor(self, env: Interpreter) -> Resource:
        return self.view(env, env[self.source], self.source_encoding, self.source_sizes)


class Clone(_Sourced):
    """Gives the same bytes as another tensor, which may have another shape and element type."""

    name = "stream.tensor.clone"
    form = f"{ON} $source : {_SOURCE} -> {_TENSOR} made($size) attributes"
    size = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        return self.source_tensor(env).clone(self)


class Slice(Clone):
    name = "stream.tensor.slice"
    form = Clone.form.replace("$source :", "$source [ $starts for $lengths ] :")
    starts = Operands(ElementType)
    lengths = Operands(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        return self.box(
            self.source_tensor(env), env.ints(self.starts), env.ints(self.lengths)
        ).clone(self)


class _Updating(TensorOp):
    outs = Operand(ResourceType)
    starts = Operands(ElementType)

    def size_source(self, resource: Value) -> Value | None:
        return self.outs

    def updated(self, env: Interpreter, lengths: Sequence[int]) -> tuple[Resource, Resource]:
        """Returns a copy of `outs`, and the box in it that the op writes."""
        result = env[self.outs].clone(self)
        tensor = self.view(env, result, self.encoding, self.sizes)
        return result, self.box(tensor, env.ints(self.starts), lengths)


class Update(_Updating, _Sourced):
    name = "stream.tensor.update"
    form = f"{ON} $source , $outs [ $starts ] : {_SOURCE} -> {_TENSOR} tied($outs) attributes"

    def evaluate(self, env: Interpreter) -> Any:
        source = self.source_tensor(env)
        # The source may lack leading dimensions of size 1.
        shape = (1,) * (self.encoding.rank - self.source_encoding.rank) + source.bytes.shape[:-1]
        result, box = self.updated(env, shape)
        box.copy_from(self, source)
        return result


class Store(_Updating):
    name = "stream.tensor.store"
    form = f"$value , $outs (? [ $starts ] ?) : type($value) -> {_TENSOR} tied($outs) attributes"
    value = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        result, box = self.updated(env, [1] * self.encoding.rank)
        box.write(self, scalar_bytes(env, self.value))
        return result


class Load(TensorOp):
    name = "stream.tensor.load"
    form = f"$source (? [ $starts ] ?) : {_TENSOR} sized($source) -> type(results) attributes"
    result_accepts = ElementType
    source = Operand(ResourceType)
    starts = Operands(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        tensor = self.view(env, env[self.source], self.encoding, self.sizes)
        element = self.box(tensor, env.ints(self.starts), [1] * self.encoding.rank)
        return element.read(self).reshape(-1).view(self.element_type.dtype)[0]
