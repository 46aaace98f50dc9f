"""Which storage a resource value lives in."""

from collections.abc import Sequence

from xdsl.ir import Block, BlockArgument, Operation, OpResult

from refc.dialects import stream
from refc.dialects.core.op import Op, Value, yielded
from refc.dialects.iree import hal
from refc.dialects.upstream import scf


def _previous(value: Value) -> Value | None:
    """The value that `value` takes over its storage from, if any."""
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
    """The first value in the same storage, or else the first that is not from before `within`."""
    return Origins(within)[value]


class Origins(dict[Value, Value]):
    """The `origin` of each value asked for, with no chain walked twice. The IR must not change."""

    def __init__(self, within: Block | None = None) -> None:
        self._within = within

    def __missing__(self, value: Value) -> Value:
        chain = [value]
        while value not in self and value.owner is not self._within:
            if (earlier := _previous(value)) is None:
                break
            chain.append(value := earlier)
        first = self.get(value, value)
        self.update(dict.fromkeys(chain, first))
        return first


def with_loops(op: Operation, within: Block | None = None) -> Op:
    """The outermost loop around `op` that is `within` a block, or else `op`."""
    outer = op
    while outer.parent is not within and (parent := outer.parent_op()):
        op, outer = parent if isinstance(parent, scf.While) else op, parent
    assert isinstance(op, Op)
    return op


def size_of(value: Value) -> Value:
    """In bytes."""
    source = origin(value).owner
    assert isinstance(source, stream.Source | stream.AsyncClone), source
    return source.size


def is_resource(value: Value) -> bool:
    return isinstance(value.type, stream.ResourceType)


def device_holding(value: Value) -> str | None:
    source = origin(value).owner
    assert isinstance(source, Op)
    return hal.device_of(source)


def taken_operands(op: Op) -> Sequence[int]:
    """The positions of the operands whose storage `op` takes over."""
    count = len(op.operands)
    if isinstance(op, stream.AsyncDispatch) and op.updates:
        return range(count - len(op.outs), count)
    if isinstance(op, scf.While):
        return [n for n, value in enumerate(op.operands) if is_resource(value)]
    return range(1 if type(op) is stream.Export else 0)
