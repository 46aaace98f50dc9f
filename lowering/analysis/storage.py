"""Finds the storage that a resource lives in.

Until `name-storage`, an op that writes a resource gives a new value for the same bytes. Such values
form a chain, whose first value is their *origin*, and stands for the storage:

    %a = stream.async.alloca                  # the origin of all three
    %b = stream.async.dispatch outs(%a)
    %c = stream.async.dispatch outs(%b)
"""

from collections.abc import Sequence

from xdsl.ir import Block, BlockArgument, OpResult

from refc.dialects import stream
from refc.dialects.core.op import Op, Value, yielded
from refc.dialects.iree import hal
from refc.dialects.upstream import scf


def previous(value: Value) -> Value | None:
    """Returns the value whose storage `value` takes over, if there is one."""
    if isinstance(value, BlockArgument):
        loop = value.block.parent_op()
        return loop.inits[value.index] if isinstance(loop, scf.While) else None
    assert isinstance(value, OpResult)
    op = value.op
    sources: Sequence[Value] = ()
    if isinstance(op, stream.Work):
        sources = op.written
    elif isinstance(op, stream.Await):
        sources = op.resources
    elif isinstance(op, scf.While):
        sources = op.inits
    elif isinstance(op, scf.IndexSwitch | stream.AsyncExecute):
        sources = yielded(op.blocks[0])
    return sources[value.index] if sources else None


def origin(value: Value, within: Block | None = None) -> Value:
    """Returns the first value in the same storage. The search stops at arguments of `within`."""
    return Origins(within)[value]


class Origins(dict[Value, Value]):
    """Remembers origins, so that no chain is walked twice. The IR must not change meanwhile."""

    def __init__(self, within: Block | None = None) -> None:
        self._within = within

    def __missing__(self, value: Value) -> Value:
        chain = [value]
        while value not in self and value.owner is not self._within:
            if (earlier := previous(value)) is None:
                break
            chain.append(value := earlier)
        first = self.get(value, value)
        self.update(dict.fromkeys(chain, first))
        return first

    def storage(self, value: Value) -> Value:
        """Returns the origin, or the argument if it is an import, since imports of it alias."""
        first = self[value]
        return first.owner.tensor if isinstance(first.owner, stream.Import) else first


def size_of(value: Value) -> Value:
    """Returns the value that holds the size of a resource, in bytes."""
    source = origin(value).owner
    assert isinstance(source, stream.Source | stream.AsyncClone), source
    return source.size


def is_temporary(value: Value) -> bool:
    """Returns whether a resource is in storage that the call has made, and so may overwrite."""
    return isinstance(origin(value).owner, stream.AsyncAlloca | stream.AsyncClone)


def is_resource(value: Value) -> bool:
    return isinstance(value.type, stream.ResourceType)


def device_holding(value: Value) -> str | None:
    source = origin(value).owner
    assert isinstance(source, Op)
    return hal.device_of(source)


def taken_operands(op: Op) -> Sequence[int]:
    """Returns the positions of the operands whose storage `op` takes over."""
    count = len(op.operands)
    if isinstance(op, stream.AsyncDispatch) and op.updates:
        return range(count - len(op.outs), count)
    if isinstance(op, scf.While):
        return [n for n, value in enumerate(op.operands) if is_resource(value)]
    return range(1 if type(op) is stream.Export else 0)
