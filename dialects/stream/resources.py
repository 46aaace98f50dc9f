"""Stream ops that the host runs: they make, view, read and free resources."""

from typing import Any

import numpy as np

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op, Operand, Operands, Property
from refc.dialects.core.traits import ALLOCATES, FREES, READS_MEMORY, UNKNOWN_EFFECTS, WRITES_MEMORY
from refc.dialects.core.types import ElementType, type_of
from refc.dialects.iree.hal import device_of
from refc.dialects.iree.parameters import WEIGHT
from refc.dialects.stream.memory import (
    POISON,
    TIMEPOINT,
    TRANSIENT,
    Resource,
    ResourceType,
    Timepoint,
    TimepointType,
)
from refc.dialects.upstream.func import Func
from refc.dialects.upstream.tensor import Sized


class Source(Op):
    """An op that brings `size` bytes into being, on the device that it is pinned to."""

    result_accepts = ResourceType
    size = Operand(ElementType)


class Import(Source):
    """Gives the bytes of an argument. They belong to the caller, so they are only read."""

    name = "stream.tensor.import"
    tensor = Operand()

    def evaluate(self, env: Interpreter) -> Any:
        return Resource.holding(env[self.tensor], device_of(self))


class Constant(Source):
    name = "stream.resource.constant"
    value = Property(WEIGHT)

    def evaluate(self, env: Interpreter) -> Any:
        return Resource.holding(self.value.array, device_of(self))


class AsyncAlloca(Source):
    """Allocates bytes whose place `allocate` has yet to choose."""

    name = "stream.async.alloca"
    traits = ALLOCATES

    def evaluate(self, env: Interpreter) -> Any:
        return Resource.fresh(int(env[self.size]), device_of(self))


class Alloc(AsyncAlloca):
    """Allocates bytes for a result, which the caller will own."""

    name = "stream.resource.alloc"


class Alloca(Source):
    """Allocates bytes for this call alone, usable from the timepoint that it also gives."""

    name = "stream.resource.alloca"
    traits = ALLOCATES
    result_count = 2
    result_accepts = ResourceType | TimepointType

    def check(self) -> None:
        self.require(self.result_types == (TRANSIENT, TIMEPOINT), "it gives bytes and a timepoint")

    def evaluate(self, env: Interpreter) -> Any:
        resource = Resource.fresh(int(env[self.size]), device_of(self))
        resource.storage.pending = Timepoint()
        return [resource, resource.storage.pending]


class Dealloca(Op):
    name = "stream.resource.dealloca"
    traits = FREES
    result_count = 0
    source = Operand(ResourceType)
    awaits = Operands(TimepointType)

    def evaluate(self, env: Interpreter) -> Any:
        resource = env[self.source]
        resource.ready(self, env.all(self.awaits))[:] = POISON
        resource.storage.is_freed = True


class Subview(Op):
    name = "stream.resource.subview"
    result_accepts = ResourceType
    source = Operand(ResourceType)
    offset = Operand(ElementType)
    size = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        whole, (offset, size) = env[self.source], env.ints([self.offset, self.size])
        if not 0 <= offset <= offset + size <= len(whole.bytes):
            raise ValueError("the range is outside the resource")
        return Resource(whole.bytes[offset : offset + size], whole.storage)


class Load(Op):
    """Reads the element at a byte offset."""

    name = "stream.resource.load"
    traits = READS_MEMORY
    result_accepts = ElementType
    source = Operand(ResourceType)
    offset = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        contents = env[self.source].ready(self)
        return np.frombuffer(contents, self.element_type.dtype, 1, int(env[self.offset]))[0]


class Export(Sized):
    """Hands bytes to the caller as a tensor."""

    name = "stream.tensor.export"
    traits = UNKNOWN_EFFECTS  # Two exports must not merge, since each result owns its storage.
    source = Operand(ResourceType)
    sizes = Operands(ElementType)

    def check(self) -> None:
        self.check_sizes()

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.source].ready(self).view(self.element_type.dtype).reshape(self.shape(env))


class Await(Op):
    """Waits on the host for a timepoint, and gives back the resources that are then complete."""

    name = "stream.timepoint.await"
    traits = UNKNOWN_EFFECTS
    result_count = None
    result_accepts = ResourceType
    timepoint = Operand(TimepointType)
    resources = Operands(ResourceType)

    def check(self) -> None:
        self.require(self.operand_types[1:] == self.result_types, "it gives its resources back")

    def evaluate(self, env: Interpreter) -> Any:
        for timepoint in env[self.timepoint].history():
            timepoint.is_reached = True
        return env.all(self.resources)


# The ops below let a function write an argument: a global, or one that its caller donates.


class Reuse(Alloc):
    """Gives a result the bytes of a donated argument, if the driver finds that it may write them.

    It comes before any import of that argument.
    """

    name = "stream.resource.reuse"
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
            resource.bytes = own.reshape(-1).view(np.uint8)
        return resource


class Borrow(Import):
    """Gives the bytes of an argument, which the function may write."""

    name = "stream.tensor.borrow"
    traits = UNKNOWN_EFFECTS  # It stays even if unused, as a later pass writes the global there.

    def evaluate(self, env: Interpreter) -> Any:
        resource: Resource = super().evaluate(env)
        resource.bytes = resource.bytes.copy()
        return resource


class WriteBack(Export):
    """Says that a borrowed argument is left holding `source`."""

    name = "stream.tensor.write_back"
    traits = WRITES_MEMORY
    result_count = 0
    source = Operand(ResourceType)
    sizes = Operands()  # This field is always empty.
    tensor = Operand()

    def check(self) -> None:
        self.require(not self.sizes and type_of(self.tensor).is_static, "its tensor is static")

    def evaluate(self, env: Interpreter) -> Any:
        array = env[self.tensor]
        array[...] = env[self.source].ready(self).view(array.dtype).reshape(array.shape)
