"""Stream ops that a device runs on its memory: copies, fills and calls of the host.

`async` ops treat resources as values: each gives a new value for the storage of its `outs`.
`cmd` ops are the same work once storage is assigned, and they write in place.
An offset that is left out is 0.
"""

from collections.abc import Sequence
from typing import Any, Self, cast

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import OpResult
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.config import CONFIG
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING, attribute_kind
from refc.dialects.core.op import Op, Operand, Operands, Property, Value
from refc.dialects.core.traits import UNKNOWN_EFFECTS, WRITES_MEMORY
from refc.dialects.core.types import ElementType, TensorType
from refc.dialects.flow import with_sizes
from refc.dialects.iree.hal import STAGING
from refc.dialects.stream.memory import Hazard, Resource, as_bytes
from refc.dialects.stream.resources import read_tensor, scalar_bytes
from refc.dialects.stream.syntax import ON, StreamOp
from refc.dialects.stream.timeline import now
from refc.dialects.stream.types import ResourceType
from refc.host import calls


class Work(StreamOp):
    result_count = None
    result_accepts = ResourceType
    is_async = True
    may_stage = False  # It may use staging memory, beside that of its device.

    @property
    def written(self) -> Sequence[Value]:
        """Returns the operands whose storage it writes."""
        return self.group("outs")

    @property
    def has_ranges(self) -> bool:
        """Returns whether it names parts of resources. refc's passes give it subviews instead."""
        return any(self.group(f.name) for f in self.operand_fields if "offset" in f.name)

    def size_source(self, resource: Value) -> Value | None:
        assert isinstance(resource, OpResult)
        return self.written[resource.index]

    def write(self, env: Interpreter, outs: list[Resource]) -> None:
        raise NotImplementedError

    def check(self) -> None:
        types = tuple(value.type for value in self.written) if self.is_async else ()
        self.require(self.result_types == types, "each of its outs has a result, until allocation")

    def check_devices(self, env: Interpreter) -> None:
        """Only work that is submitted knows its device."""
        for resource in (x for x in env.all(self.operands) if isinstance(x, Resource)):
            device = resource.storage.device
            if device == STAGING and not self.may_stage:
                raise Hazard.of(self, "uses staging memory, which only a copy can")
            if device not in (None, STAGING) and now().device not in (None, device):
                raise Hazard.of(self, f"uses the bytes of another device, @{device}")

    def evaluate(self, env: Interpreter) -> Any:
        self.check_devices(env)
        outs = env.all(self.written)
        if self.is_async:
            outs = [out.clone(self, out.storage.device) for out in outs]
        self.write(env, outs)
        return outs if self.is_async else []

    def part(self, env: Interpreter, resource: Resource, offsets: Sequence[Value]) -> Resource:
        """Returns `size` bytes of a resource."""
        [size] = env.ints(self.group("size"))
        return resource.range(self, sum(env.ints(offsets)), size)


class _Copy(Work):
    may_stage = True
    source = Operand(ResourceType)
    outs = Operand(ResourceType)
    size = Operand(ElementType)
    source_offset = Operands(ElementType)
    offset = Operands(ElementType)

    def write(self, env: Interpreter, outs: list[Resource]) -> None:
        source = self.part(env, env[self.source], self.source_offset)
        self.part(env, outs[0], self.offset).copy_from(self, source)


class AsyncCopy(_Copy):
    name = "stream.async.copy"
    form = (
        f"{ON} $source (? [ $source_offset to $source_end ] ?) , $outs (? [ $offset to $end ] ?) , "
        "$size : sized($source) -> tied($outs) attributes"
    )
    source_end = Operands(ElementType)
    end = Operands(ElementType)


class CmdCopy(_Copy):
    name = "stream.cmd.copy"
    form = (
        "$source (? [ $source_offset ] ?) , $outs (? [ $offset ] ?) , $size "
        ": sized($source) -> sized($outs) attributes"
    )
    is_async = False
    traits = WRITES_MEMORY


class _Fill(Work):
    """Repeats the bytes of a scalar."""

    value = Operand(ElementType)
    outs = Operand(ResourceType)
    offset = Operand(ElementType)
    size = Operand(ElementType)

    def write(self, env: Interpreter, outs: list[Resource]) -> None:
        self.part(env, outs[0], [self.offset]).fill(self, scalar_bytes(env, self.value))


class AsyncFill(_Fill):
    name = "stream.async.fill"
    form = (
        f"{ON} $value , $outs [ $offset to $end for $size ] "
        ": type($value) -> tied($outs) attributes"
    )
    end = Operand(ElementType)


class CmdFill(_Fill):
    name = "stream.cmd.fill"
    form = "$value , $outs [ $offset for $size ] : type($value) -> sized($outs) attributes"
    is_async = False
    traits = WRITES_MEMORY


class AsyncUpdate(Work):
    """Copies all of one resource into a range of another."""

    name = "stream.async.update"
    form = f"{ON} $source , $outs [ $offset to $end ] : sized($source) -> tied($outs) attributes"
    may_stage = True
    source = Operand(ResourceType)
    outs = Operand(ResourceType)
    offset = Operand(ElementType)
    end = Operand(ElementType)

    def write(self, env: Interpreter, outs: list[Resource]) -> None:
        offset, end = env.ints([self.offset, self.end])
        source = env[self.source].range(self, 0, end - offset)
        outs[0].range(self, offset, end - offset).copy_from(self, source)


class AsyncStore(Work):
    name = "stream.async.store"
    form = "$value , $outs [ $offset ] : type($value) -> tied($outs) attributes"
    value = Operand(ElementType)
    outs = Operand(ResourceType)
    offset = Operand(ElementType)

    def write(self, env: Interpreter, outs: list[Resource]) -> None:
        contents = scalar_bytes(env, self.value)
        outs[0].range(self, int(env[self.offset]), contents.size).write(self, contents)


class Flush(Work):
    """Makes a range visible to the host or another device. The model's memory is coherent."""

    name = "stream.cmd.flush"
    form = "peer($to) $outs [ $offset for $size ] : sized($outs) attributes"
    is_async = False
    traits = WRITES_MEMORY
    outs = Operand(ResourceType)
    offset = Operand(ElementType)
    size = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        self.part(env, env[self.outs], [self.offset])


class Invalidate(Flush):
    name = "stream.cmd.invalidate"
    form = Flush.form.replace("$to", "$from")


class _Call(Work):
    """Calls the host, as `flow.host_call` does. `sizes` fill its dynamic dimensions, in order.

    IREE's op of this name calls a function of its runtime, so this one has a syntax of its own.
    """

    print = Op.print
    traits = UNKNOWN_EFFECTS
    sizes = Operands(ElementType)
    ins = Operands(ResourceType)
    outs = Operands(ResourceType)
    target = Property(STRING, "target")
    signature = Property(attribute_kind(FunctionType))
    config = Property(CONFIG, default={})

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return syntax.parse_op(cls, parser)

    @property
    def tensor_types(self) -> list[TensorType]:
        """Returns the types of its ins, and then those of its outs."""
        types = (*self.signature.inputs, *self.signature.outputs)
        return [type for type in types if isinstance(type, TensorType)]

    def check(self) -> None:
        super().check()
        types, inputs = self.tensor_types, self.signature.inputs
        counts = len(inputs), len(types), sum(type.shape.count(None) for type in types)
        matches = counts == (len(self.ins), len(self.ins + self.outs), len(self.sizes))
        self.require(matches, "operands match the signature")

    def write(self, env: Interpreter, outs: list[Resource]) -> None:
        specs, count = with_sizes(self.tensor_types, env.ints(self.sizes)), len(self.ins)
        arrays = [
            read_tensor(self, x, cast(tuple[int, ...], spec.shape), type.element)
            for x, spec, type in zip(env.all(self.ins), specs, self.tensor_types, strict=False)
        ]
        results = calls.call(self.target, arrays, self.config, specs[count:], self.where)
        for out, result in zip(outs, results, strict=True):
            out.range(self, 0, result.nbytes).write(self, as_bytes(result))


class AsyncCall(_Call):
    name = "stream.async.call"


class CmdCall(_Call):
    name = "stream.cmd.call"
    is_async = False
