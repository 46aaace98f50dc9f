"""The ops that move tensors in and out of a process: infeed, outfeed, send and recv.

In a grid they use its queues. A call by itself asks the host.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from refc.dialects.config import Config
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.grid import Process
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INT, STRING, list_kind
from refc.dialects.core.op import Op, Operand, Operands, Property
from refc.dialects.core.types import I64, TensorType
from refc.dialects.flow import with_sizes
from refc.dialects.stablehlo.groups import CHANNEL, IDS, check_pairs, process_of
from refc.dialects.stablehlo.tuples import TokenType, is_token
from refc.elements import Array, describe
from refc.errors import ExecutionError
from refc.host import calls, streams

_DEVICE_TO_DEVICE, _DEVICE_TO_HOST, _HOST_TO_DEVICE = 1, 2, 3


class Transfer(Op):
    """Its payload is the operands or the results, all but the last, which are tokens."""

    is_pure = False
    result_count = None
    result_accepts = TensorType | TokenType
    print = Operation.print  # StableHLO has only the generic form
    inputs = Operands()
    token = Operand(TokenType)

    @property
    def host_call(self) -> tuple[str, Config]:
        """The target that serves it for a single rank, and its configuration."""
        raise NotImplementedError

    def queue(self, process: Process) -> Hashable | None:
        """The grid's queue that it uses. None if this process takes no part."""
        raise NotImplementedError

    def evaluate(self, env: Interpreter) -> Any:
        payload, wanted = env.all(self.inputs), with_sizes(self.result_types[:-1], ())
        results: Sequence[Array] = []
        if (queue := self.queue(process_of(env))) is None:
            results = [np.zeros(t.static_shape, t.element.dtype) for t in self.payload_types]
        elif env.process is None:
            target, config = self.host_call
            results = calls.call(target, payload, config, wanted, self.where)
        elif isinstance(self, _Writing):
            env.process.grid.put(queue, payload)
        else:
            results = env.process.grid.take(queue, self)
            if len(results) != len(wanted) or not all(map(calls.Wanted.admits, wanted, results)):
                found = ", ".join(describe(x.shape, x.dtype) for x in results)
                raise ExecutionError(f"{self.name} gets ({found}), not its results", self.where)
        return [*results, env[self.token]]

    @property
    def payload_types(self) -> list[TensorType]:
        """Of what it reads."""
        return [type for type in self.result_types[:-1] if isinstance(type, TensorType)]


class _Writing(Transfer):
    def check(self) -> None:
        self.require(list(map(is_token, self.result_types)) == [True], "it gives a token")


class _Reading(Transfer):
    def check(self) -> None:
        self.require(not self.inputs, "it takes only a token")
        self.require(self.results and is_token(self.result_types[-1]), "its last result is a token")
        static = sum(type.is_static for type in self.payload_types)
        self.require(static == len(self.results) - 1, "its other results are static tensors")


class Infeed(_Reading):
    name = "stablehlo.infeed"
    infeed_config = Property(STRING, default="")
    layout = Property(list_kind(list_kind(INT)), default=())

    def check(self) -> None:
        super().check()
        fits = "layout" not in self.properties or len(self.layout) == len(self.results) - 1
        self.require(fits, "each tensor that it reads has a layout")

    @property
    def host_call(self) -> tuple[str, Config]:
        return streams.INFEED, {"config": self.infeed_config}

    def queue(self, process: Process) -> Hashable:
        return streams.INFEED


class Outfeed(_Writing):
    name = "stablehlo.outfeed"
    outfeed_config = Property(STRING, default="")

    @property
    def host_call(self) -> tuple[str, Config]:
        return streams.OUTFEED, {"config": self.outfeed_config}

    def queue(self, process: Process) -> Hashable:
        return streams.OUTFEED


class _OnChannel(Transfer):
    """Between devices, `source_target_pairs` holds ranks. Without it, a channel is one queue."""

    channel_handle = Property(CHANNEL)
    is_host_transfer = Property(FLAG, default=False)
    source_target_pairs = Property(IDS, default=DenseAttr.of(np.zeros((0, 2)), I64))

    def check(self) -> None:
        super().check()
        if self.source_target_pairs.type.count:
            check_pairs(self, self.source_target_pairs)
        with_host = _DEVICE_TO_HOST if isinstance(self, Send) else _HOST_TO_DEVICE
        kind = with_host if self.is_host_transfer else _DEVICE_TO_DEVICE
        self.require(self.channel_handle.type == kind, f"(C5) the channel's type is {kind}")

    @property
    def host_call(self) -> tuple[str, Config]:
        to_self = streams.SEND_TO_SELF if isinstance(self, Send) else streams.RECV_FROM_SELF
        return self.name if self.is_host_transfer else to_self, {
            "channel": self.channel_handle.handle
        }

    def queue(self, process: Process) -> Hashable | None:
        channel, pairs = self.channel_handle.handle, self.source_target_pairs.array
        if self.is_host_transfer or not pairs.size:
            return (channel,)
        if pairs.max() >= (count := process.grid.replicas * process.grid.partitions):
            raise self.error(f"is written for {pairs.max() + 1} processes, but runs on {count}")
        own = pairs[pairs[:, 0 if isinstance(self, Send) else 1] == process.rank]
        return (channel, *own[0].tolist()) if own.size else None


class Send(_OnChannel, _Writing):
    name = "stablehlo.send"


class Recv(_OnChannel, _Reading):
    name = "stablehlo.recv"
