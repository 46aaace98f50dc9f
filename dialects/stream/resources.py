"""Stream ops that the host runs: they make, view, read and free resources."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute
from xdsl.parser import Parser

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, Kind, union_kind
from refc.dialects.core.op import Op, Operand, Operands, Property, Value
from refc.dialects.core.traits import ALLOCATES, FREES, READS_MEMORY, UNKNOWN_EFFECTS, WRITES_MEMORY
from refc.dialects.core.types import INDEX, ElementType, TensorType, element_of
from refc.dialects.iree.abi import BufferView
from refc.dialects.iree.hal import device_of
from refc.dialects.iree.parameters import WEIGHT
from refc.dialects.stream.memory import Resource, as_bytes
from refc.dialects.stream.syntax import AWAITS, AWAITS_OR_COLON, ON, StreamOp
from refc.dialects.stream.timeline import at, submission
from refc.dialects.stream.types import TIMEPOINT, ResourceType, TimepointType
from refc.dialects.upstream.func import Func
from refc.dialects.upstream.tensor import Sized
from refc.elements import Array, packed, packed_size, unpacked

ENCODING: Kind[TensorType] = union_kind("a ranked tensor type", TensorType)


# refc gives an element narrower than a byte a whole one, while IREE packs such elements. The size
# of a resource tells which it holds.


def holding(op: Op, array: Array, size: int, device: str | None = None) -> Resource:
    return Resource.holding(op, packed(array) if size < array.nbytes else array, device)


def read_tensor(op: Op, resource: Resource, shape: Sequence[int], element: ElementType) -> Array:
    count, dtype = math.prod(shape), element.dtype
    if len(resource.bytes) < count:
        return unpacked(resource.range(op, 0, packed_size(count, dtype)).read(op), shape, dtype)
    return resource.range(op, 0, count * element.bytes).read(op).view(dtype).reshape(shape)


def scalar_bytes(env: Interpreter, value: Value) -> Array:
    return as_bytes(np.asarray(env[value], element_of(value).dtype))


class Source(StreamOp):
    """An op that brings `size` bytes into being, on the device that it is pinned to."""

    result_accepts = ResourceType
    size = Operand(ElementType)


class Import(Source):
    """Gives the bytes of an argument. They are only read, unless it consumes them."""

    name = "stream.tensor.import"
    form = (
        f"{ON} flag($consume) $tensor "
        ": type($tensor) -> $encoding dims($sizes) in made($size) attributes"
    )
    tensor = Operand()
    sizes = Operands(ElementType)
    encoding = Property(ENCODING, key="result_encoding")
    consume = Property(FLAG, default=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = super().parse(parser)
        # IREE may overwrite a buffer view whether or not it says that it consumes it.
        if isinstance(op.tensor.type, BufferView):
            op.properties["consume"] = UnitAttr()
        return op

    def evaluate(self, env: Interpreter) -> Any:
        resource = holding(self, env[self.tensor], int(env[self.size]), device_of(self))
        return resource.clone(self, device_of(self)) if self.consume else resource


class Constant(Source):
    name = "stream.async.constant"
    form = f"{ON} : made($size) = $value attributes"
    value = Property(WEIGHT)

    def evaluate(self, env: Interpreter) -> Any:
        return holding(self, self.value.array, int(env[self.size]), device_of(self))


class AsyncAlloca(Source):
    """Allocates bytes whose place `allocate` has yet to choose."""

    name = "stream.async.alloca"
    form = f"{ON} attr-dict : made($size)"
    traits = ALLOCATES

    def evaluate(self, env: Interpreter) -> Any:
        return Resource.fresh(self, int(env[self.size]), device_of(self))


class Alloc(AsyncAlloca):
    """Allocates bytes that outlive the call, such as those of a result."""

    name = "stream.resource.alloc"
    form = f"flag($uninitialized) {AsyncAlloca.form}"
    uninitialized = Property(FLAG, default=False)

    def evaluate(self, env: Interpreter) -> Any:
        resource: Resource = super().evaluate(env)
        if not self.uninitialized:
            resource.write(self, np.zeros((), np.uint8))
        return resource


class Alloca(Source):
    """Allocates bytes in the order of a device's work. They are usable from its timepoint on."""

    name = "stream.resource.alloca"
    form = (
        f"uninitialized flag($indeterminate) {ON} {AWAITS_OR_COLON} "
        "attr-dict made($size) done(results)"
    )
    traits = ALLOCATES
    result_count = 2
    result_accepts = ResourceType | TimepointType
    awaits = Operands(TimepointType)
    indeterminate = Property(FLAG, default=False)

    def check(self) -> None:
        fits = isinstance(self.result.type, ResourceType) and self.results[1].type == TIMEPOINT
        self.require(fits, "it gives bytes and a timepoint")

    def evaluate(self, env: Interpreter) -> Any:
        resource = Resource.fresh(self, int(env[self.size]), device_of(self))
        with at(submission(env.all(self.awaits))) as done:
            resource.note(self, writes=True)
        return [resource, done]


class Dealloca(StreamOp):
    name = "stream.resource.dealloca"
    form = f"flag($origin) {ON} {AWAITS} $source : sized($source) done(results) attr-dict"
    traits = FREES
    result_accepts = TimepointType
    source = Operand(ResourceType)
    awaits = Operands(TimepointType)
    origin = Property(FLAG, default=False)

    def evaluate(self, env: Interpreter) -> Any:
        with at(submission(env.all(self.awaits))) as done:
            env[self.source].free(self)
        return done


class Subview(StreamOp):
    name = "stream.resource.subview"
    form = "$source [ $offset ] : sized($source) -> made($size) attributes"
    result_accepts = ResourceType
    source = Operand(ResourceType)
    offset = Operand(ElementType)
    size = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.source].range(self, *env.ints([self.offset, self.size]))


class Size(StreamOp):
    name = "stream.resource.size"
    form = "$source attr-dict : type($source)"
    result_accepts = ElementType
    source = Operand(ResourceType)

    @classmethod
    def implied_results(cls, fields: Mapping[str, Any]) -> Iterable[Attribute]:
        return [INDEX]

    def evaluate(self, env: Interpreter) -> Any:
        return np.int64(len(env[self.source].bytes))


class Load(StreamOp):
    """Reads the element at a byte offset."""

    name = "stream.resource.load"
    form = "$source [ $offset ] : sized($source) -> type(results) attributes"
    traits = READS_MEMORY
    result_accepts = ElementType
    source = Operand(ResourceType)
    offset = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        element = self.element_type
        resource = env[self.source].range(self, int(env[self.offset]), element.bytes)
        return read_tensor(self, resource, (), element)[()]


class Store(StreamOp):
    """Writes the element at a byte offset."""

    name = "stream.resource.store"
    form = "$value , $target [ $offset ] : type($value) -> sized($target) attributes"
    traits = WRITES_MEMORY
    result_count = 0
    value = Operand(ElementType)
    target = Operand(ResourceType)
    offset = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        contents = scalar_bytes(env, self.value)
        env[self.target].range(self, int(env[self.offset]), contents.size).write(self, contents)


class Export(StreamOp, Sized):
    """Hands bytes to the caller as a tensor."""

    name = "stream.tensor.export"
    form = f"{ON} $source : $encoding dims($sizes) in sized($source) -> type(results) attributes"
    traits = UNKNOWN_EFFECTS  # Two exports must not merge, since each result owns its storage.
    source = Operand(ResourceType)
    sizes = Operands(ElementType)
    encoding = Property(ENCODING, key="source_encoding")

    def check(self) -> None:
        self.require(self.encoding == self.type, "it gives the tensor that the bytes hold")
        self.check_sizes()

    def evaluate(self, env: Interpreter) -> Any:
        return read_tensor(self, env[self.source], self.shape(env), self.element_type)


# The ops below are refc's own. They let a function write an argument: a global, or one that its
# caller donates.


class Reuse(Alloc):
    """Gives a result the bytes of a donated argument, if the driver finds that it may write them.

    It comes before any import of that argument.
    """

    name = "stream.resource.reuse"
    form = f"flag($uninitialized) {ON} $tensor attr-dict : type($tensor) -> made($size)"
    tensor = Operand()

    def check(self) -> None:
        function = self.parent_op()
        is_argument = isinstance(function, Func) and self.tensor.owner is function.body
        self.require(is_argument, "it takes an argument of its function")

    def evaluate(self, env: Interpreter) -> Any:
        resource, array = super().evaluate(env), env[self.tensor]
        if array.nbytes == len(resource.bytes):
            # Later imports see what the result overwrites, but the caller's array is spared.
            own = env[self.tensor] = np.array(array, order="C")
            resource.bytes = as_bytes(own)
        return resource


class Borrow(Import):
    """Gives the bytes of an argument, which the function may write."""

    name = "stream.tensor.borrow"
    traits = UNKNOWN_EFFECTS  # It stays even if unused, as a later pass writes the global there.

    def evaluate(self, env: Interpreter) -> Any:
        return super().evaluate(env).clone(self, device_of(self))


class WriteBack(Export):
    """Says that a borrowed argument is left holding `source`."""

    name = "stream.tensor.write_back"
    form = "$source , $tensor : sized($source) -> $encoding attributes"
    traits = WRITES_MEMORY
    result_count = 0
    source = Operand(ResourceType)
    sizes = Operands()  # This field is always empty.
    tensor = Operand()

    def check(self) -> None:
        self.require(self.encoding == self.tensor.type, "its tensor is what the bytes hold")
        self.require(not self.sizes and self.encoding.is_static, "its tensor is static")

    def evaluate(self, env: Interpreter) -> Any:
        array = env[self.tensor]
        array[...] = read_tensor(self, env[self.source], array.shape, self.encoding.element)
