"""This module defines infeed, outfeed, send and recv, which move tensors between processes.

The host serves them all, from its own queues or from another rank.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from xdsl.ir import Operation

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.config import Config
from refc.dialects.core.grid import Grid
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INT, STRING, list_kind
from refc.dialects.core.op import Operand, Operands, Property
from refc.dialects.core.types import I64, TensorType
from refc.dialects.flow import with_sizes
from refc.dialects.stablehlo.groups import CHANNEL, IDS, OnGrid, check_pairs
from refc.dialects.stablehlo.tuples import TokenType, is_token
from refc.host import calls, collectives, feeds
from refc.host.collectives import Groups

_DEVICE_TO_DEVICE, _DEVICE_TO_HOST, _HOST_TO_DEVICE = 1, 2, 3


class Transfer(OnGrid):
    """Moves its operands or its results, all but the last of each, which is a token."""

    result_count = None
    result_accepts = TensorType | TokenType
    print = Operation.print  # StableHLO has only the generic form.
    inputs = Operands()
    token = Operand(TokenType)

    def host_call(self, grid: Grid, channels: Mapping[int, Groups]) -> tuple[str, Config]:
        """Returns the target that serves it, and its configuration."""
        raise NotImplementedError

    def evaluate(self, env: Interpreter) -> Any:
        payload, wanted = env.all(self.inputs), with_sizes(self.result_types[:-1], ())
        with self.process(env) as process:
            target, config = self.host_call(process.grid, process.channels)
        return [*calls.call(target, payload, config, wanted, self.where), env[self.token]]

    @property
    def payload_types(self) -> list[TensorType]:
        """Returns the types of the tensors that the op reads."""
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

    def host_call(self, grid: Grid, channels: Mapping[int, Groups]) -> tuple[str, Config]:
        return feeds.INFEED, {"config": self.infeed_config}


class Outfeed(_Writing):
    name = "stablehlo.outfeed"
    outfeed_config = Property(STRING, default="")

    def host_call(self, grid: Grid, channels: Mapping[int, Groups]) -> tuple[str, Config]:
        return feeds.OUTFEED, {"config": self.outfeed_config}


class OnChannel(Transfer):
    """Between devices, `source_target_pairs` holds ranks. Without it, a rank sends to itself."""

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
    def pairs(self) -> Groups:
        given = self.source_target_pairs
        return given.array.tolist() if given.type.count and not self.is_host_transfer else []

    @property
    def needed(self) -> int:
        return max((max(pair) + 1 for pair in self.pairs), default=0)

    def host_call(self, grid: Grid, channels: Mapping[int, Groups]) -> tuple[str, Config]:
        self.require_ids(grid.size)
        channel, is_send = self.channel_handle.handle, isinstance(self, Send)
        if grid.size > 1 and (pairs := self.pairs or channels.get(channel)):
            target = collectives.SEND if is_send else collectives.RECV
            return target, {"ranks": grid.size, "channel": channel, "pairs": pairs}
        to_self = feeds.SEND_TO_SELF if is_send else feeds.RECV_FROM_SELF
        return self.name if self.is_host_transfer else to_self, {"channel": channel}


class Send(OnChannel, _Writing):
    name = "stablehlo.send"


class Recv(OnChannel, _Reading):
    name = "stablehlo.recv"
