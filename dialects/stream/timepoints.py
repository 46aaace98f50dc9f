"""Stream ops that make timepoints, join them and wait for them."""

from collections.abc import Iterable, Mapping
from typing import Any

from xdsl.ir import Attribute, OpResult

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG
from refc.dialects.core.op import Operand, Operands, Property, Value
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.iree.abi import Fence
from refc.dialects.iree.assembly import Reader
from refc.dialects.stream.syntax import ON, StreamOp
from refc.dialects.stream.timeline import Timepoint
from refc.dialects.stream.types import TIMEPOINT, ResourceType, TimepointType


class Immediate(StreamOp):
    name = "stream.timepoint.immediate"
    form = "attr-dict done(results)"
    result_accepts = TimepointType

    def evaluate(self, env: Interpreter) -> Any:
        return Timepoint(is_reached=True)


class Join(StreamOp):
    name = "stream.timepoint.join"
    form = "max ( $awaits ) done(results) attributes"
    result_accepts = TimepointType
    awaits = Operands(TimepointType)

    def evaluate(self, env: Interpreter) -> Any:
        return Timepoint(env.all(self.awaits))


class Await(StreamOp):
    """Waits on the host for a timepoint, and gives back the resources that are then complete."""

    name = "stream.timepoint.await"
    form = "flag($sync) $timepoint (? = > $resources : sized($resources) ?) attributes"
    traits = UNKNOWN_EFFECTS
    result_count = None
    result_accepts = ResourceType
    timepoint = Operand(TimepointType)
    resources = Operands(ResourceType)
    sync = Property(FLAG, default=False)

    @classmethod
    def implied_results(cls, fields: Mapping[str, Any]) -> Iterable[Attribute]:
        return [resource.type for resource in fields["resources"]]

    def size_source(self, resource: Value) -> Value | None:
        assert isinstance(resource, OpResult)
        return self.resources[resource.index]

    def check(self) -> None:
        self.require(self.operand_types[1:] == self.result_types, "it gives its resources back")

    def evaluate(self, env: Interpreter) -> Any:
        env[self.timepoint].reach()
        return env.all(self.resources)


class Barrier(StreamOp):
    """Gives its resource, and the timepoint at which the work that writes it is complete."""

    name = "stream.timepoint.barrier"
    form = f"{ON} $resource : sized($resource) done(results) attributes"
    result_count = 2
    result_accepts = ResourceType | TimepointType
    resource = Operand(ResourceType)

    @staticmethod
    def read_done(reader: Reader, name: str) -> None:
        reader.results += [resource.type for resource in reader.values("resource")]
        StreamOp.read_done(reader, name)

    def size_source(self, resource: Value) -> Value | None:
        return self.resource

    def check(self) -> None:
        fits = self.result_types == (self.resource.type, TIMEPOINT)
        self.require(fits, "it gives its resource and a timepoint")

    def evaluate(self, env: Interpreter) -> Any:
        resource = env[self.resource]
        return [resource, Timepoint([write.moment.done for write in resource.storage.writes])]


# A call of refc has no fences, so `unwrap-buffer-views` replaces the ops below.


class ImportFence(StreamOp):
    name = "stream.timepoint.import"
    form = f"{ON} $fence : ( type($fence) ) done(results) attributes"
    result_accepts = TimepointType
    fence = Operand(Fence)


class SignalFence(StreamOp):
    name = "stream.timepoint.chain_external"
    form = f"{ON} $timepoint = > ( $fence : type($fence) ) attributes"
    traits = UNKNOWN_EFFECTS
    result_count = 0
    timepoint = Operand(TimepointType)
    fence = Operand(Fence)
