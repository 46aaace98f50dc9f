"""Stream ops that a device runs.

`async` ops treat resources as values: each gives a new value for the storage of its `outs`.
`cmd` ops are the same work once storage is assigned, and they write in place.
"""

from collections.abc import Sequence
from typing import Any, cast

from xdsl.dialects.builtin import FunctionType

from refc.dialects.core.config import CONFIG
from refc.dialects.core.declaration import Body, Operand, Operands, Property
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING, attribute_kind
from refc.dialects.core.op import Op, Terminator, Value, captures, ops_of, yielded
from refc.dialects.core.traits import ALLOCATES, UNKNOWN_EFFECTS, WRITES_MEMORY
from refc.dialects.core.types import ElementType, TensorType
from refc.dialects.flow import Executable, is_sequence, with_sizes
from refc.dialects.iree.hal import STAGING, device_of
from refc.dialects.stream.memory import TIMEPOINT, Resource, ResourceType, Timepoint, TimepointType
from refc.dialects.upstream.func import Caller
from refc.elements import Array
from refc.host import calls


class Work(Op):
    result_accepts = ResourceType
    is_async = True
    is_transfer = False

    @property
    def written(self) -> Sequence[Value]:
        """Returns the operands whose storage it writes."""
        return self.group("outs")

    def write(self, env: Interpreter, outs: list[Array]) -> None:
        raise NotImplementedError

    def check(self) -> None:
        types = tuple(value.type for value in self.written) if self.is_async else ()
        self.require(self.result_types == types, "each of its outs has a result, until allocation")

    def evaluate(self, env: Interpreter) -> Any:
        resources = (x for x in env.all(self.operands) if isinstance(x, Resource))
        devices = {resource.storage.device for resource in resources} - {None}
        if len(devices - {STAGING}) > 1 or (STAGING in devices and not self.is_transfer):
            raise self.runtime_error("uses the bytes of two devices")
        outs = env.all(self.written)
        if self.is_async:
            outs = [out.copy() for out in outs]
        self.write(env, [out.bytes for out in outs])
        return outs if self.is_async else []


class _Dispatch(Work, Caller):
    scalars = Operands(ElementType)
    ins = Operands(ResourceType)
    outs = Operands(ResourceType)

    @property
    def updates(self) -> bool:
        """Returns whether the executable reads what `outs` hold, rather than only writing them."""
        return len(self.function.inputs) > len(self.scalars + self.ins)

    def check(self) -> None:
        super().check()
        function, outs = self.function, len(self.outs)
        self.require(isinstance(function, Executable), "it names an executable")
        missing = len(function.inputs) - len(self.scalars + self.ins)
        fits = missing in (0, outs) and len(function.outputs) == outs
        self.require(fits, "operands match the executable")
        self.require(self.updates or not is_sequence(self.function), "a sequence updates its outs")

    def write(self, env: Interpreter, outs: list[Array]) -> None:
        function = self.function
        contents = [*env.all(self.scalars), *(x.bytes for x in env.all(self.ins)), *outs]
        arguments = [
            # A dynamic tensor stays flat until the executable ties its sizes to it.
            x.view(t.element.dtype).reshape(t.static_shape if t.is_static else [-1])
            if isinstance(t, TensorType)
            else x
            for x, t in zip(contents, function.inputs, strict=False)
        ]
        for out, result in zip(outs, env.run(function.body, arguments), strict=True):
            out.view(result.dtype).reshape(result.shape)[...] = result


class AsyncDispatch(_Dispatch):
    name = "stream.async.dispatch"


class CmdDispatch(_Dispatch):
    name = "stream.cmd.dispatch"
    is_async = False
    traits = WRITES_MEMORY


class _Copy(Work):
    result_count = None
    source = Operand(ResourceType)
    outs = Operand(ResourceType)
    size = Operand(ElementType)

    def write(self, env: Interpreter, outs: list[Array]) -> None:
        size = int(env[self.size])
        outs[0][:size] = env[self.source].bytes[:size]


class AsyncCopy(_Copy):
    name = "stream.async.copy"


class CmdCopy(_Copy):
    name = "stream.cmd.copy"
    is_async = False
    traits = WRITES_MEMORY


class AsyncTransfer(_Copy):
    """Copies between a device and staging memory, in either direction."""

    name = "stream.async.transfer"
    is_transfer = True


class CmdTransfer(_Copy):
    name = "stream.cmd.transfer"
    is_transfer = True
    is_async = False
    traits = WRITES_MEMORY


class _Call(Work):
    """Calls the host, as `flow.host_call` does. `sizes` fill its dynamic dimensions, in order."""

    traits = UNKNOWN_EFFECTS
    result_count = None
    sizes = Operands(ElementType)
    ins = Operands(ResourceType)
    outs = Operands(ResourceType)
    target = Property(STRING, "target")
    signature = Property(attribute_kind(FunctionType))
    config = Property(CONFIG, default={})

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

    def write(self, env: Interpreter, outs: list[Array]) -> None:
        specs, count = with_sizes(self.tensor_types, env.ints(self.sizes)), len(self.ins)
        contents = [*(resource.bytes for resource in env.all(self.ins)), *outs]
        arrays = [
            x.view(spec.dtype).reshape(cast(tuple[int, ...], spec.shape))
            for x, spec in zip(contents, specs, strict=True)
        ]
        results = calls.call(self.target, arrays[:count], self.config, specs[count:], self.where)
        for out, result in zip(arrays[count:], results, strict=True):
            out[...] = result


class AsyncCall(_Call):
    name = "stream.async.call"


class CmdCall(_Call):
    name = "stream.cmd.call"
    is_async = False


class AsyncClone(Op):
    """Gives the same bytes in storage of their own."""

    name = "stream.async.clone"
    traits = ALLOCATES
    result_accepts = ResourceType
    source = Operand(ResourceType)
    size = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.source].copy()


class Yield(Terminator):
    name = "stream.yield"


class _Execute(Op):
    """Submits work to its device, to run in order after `awaits`. Its last result says when."""

    traits = UNKNOWN_EFFECTS
    result_count = None
    result_accepts = ResourceType | TimepointType
    terminator = Yield
    awaits = Operands(TimepointType)
    body = Body()

    def check(self) -> None:
        fits = all(isinstance(op, Work | Yield) for op in self.body.ops)
        self.require(fits, "it holds only work")
        types = (*(value.type for value in yielded(self.body)), TIMEPOINT)
        self.require(self.result_types == types, "it gives what it yields, then a timepoint")

    def evaluate(self, env: Interpreter) -> Any:
        awaited = env.all(self.awaits)
        for value in captures(self):
            if isinstance(value.type, ResourceType):
                env[value].ready(self, awaited)
                if (device := env[value].storage.device) not in (None, STAGING, device_of(self)):
                    raise self.runtime_error(f"uses the bytes of another device, @{device}")
        in_place = [op for op in ops_of(self.body) if isinstance(op, Work) and not op.is_async]
        results, done = env.run(self.body), Timepoint(awaited)
        for resource in results + env.all(out for op in in_place for out in op.written):
            resource.storage.pending = done
        return [*results, done]


class AsyncExecute(_Execute):
    name = "stream.async.execute"


class CmdExecute(_Execute):
    name = "stream.cmd.execute"
