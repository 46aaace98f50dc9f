"""This module turns the body of a dispatch from one on bindings into one on values.

Each binding stands for the tensor that it holds so far. A load is a slice of that tensor, and a
store makes the next one. Most loads and stores are of a whole binding, and then leave no op.
"""

from typing import Any, NamedTuple

from xdsl.ir import Block

from refc.dialects import flow
from refc.dialects.core.op import Op, Terminator, Value, walk
from refc.dialects.iree import tensor_ext
from refc.dialects.iree.tensor_ext import READONLY, WRITEONLY, BindingSlice, BindingType
from refc.dialects.upstream import tensor
from refc.dialects.upstream.tensor.slices import ExtractSlice, InsertSlice
from refc.lowering.rewriting import Inserter, erase, replace


class Positions(NamedTuple):
    """These give the old position of the argument behind each new argument, and each result."""

    takes: list[int]
    gives: list[int]


def to_values(owner: Op, body: Block, given: int | None, terminator: type[Terminator]) -> Positions:
    """Makes `body` take its scalars and then its tensors, and yield each tensor that it may write.

    A dispatch passes the first `given` arguments, and the rest are for new results. If no dispatch
    says how many, those are the ones that are only written.
    """
    old = list(body.args)
    types = {x: x.type for x in old if isinstance(x.type, BindingType)}
    if given is None:
        given = len(old) - sum(type.access == WRITEONLY for type in types.values())
    fits = given <= len(old) and all(x in types for x in old[given:])
    owner.require(fits, "its body takes the operands, and then a binding for each new result")
    end = body.last_op
    if not isinstance(end, Terminator) or end.operands:
        raise owner.error("has a body that does not end by returning nothing")

    takes = sorted(range(given), key=lambda n: old[n] in types)
    held = {}
    for x in (old[n] for n in takes):
        held[x] = body.insert_arg(types[x].tensor if x in types else x.type, len(body.args))
        if x not in types:
            held[x].name_hint = x.name_hint
            x.replace_all_uses_with(held[x])
    tensors = _Tensors(body, dict[Value, Value](held.items()))
    for op in walk(body):
        tensors.follow(op)

    gives = [n for n, x in enumerate(old) if x in types and types[x].access != READONLY]
    results = [tensors.current(old[n], (), end) for n in gives]
    Inserter(end).insert(terminator.build(values=results))
    erase(end)
    for x in old:
        if x.first_use and isinstance(user := x.first_use.operation, Op):
            raise user.error("cannot take a binding")
        body.erase_arg(x)
    return Positions(takes, gives)


class _Tensors:
    """Tracks the tensor that each binding of `body` holds. A new result holds none at first."""

    def __init__(self, body: Block, held: dict[Value, Value]) -> None:
        self.body, self.held = body, held

    def current(self, binding: Value, sizes: tuple[Value, ...], user: Op) -> Value:
        assert isinstance(binding.type, BindingType)
        type, inserter = binding.type.tensor, Inserter(user)
        if (value := self.held.get(binding)) is None:
            return inserter.insert(tensor.Empty.build(type, sizes=sizes)).result
        if sizes and value.owner is self.body:
            return inserter.insert(flow.TieShape.build(type, source=value, sizes=sizes)).result
        return value

    def follow(self, op: Op) -> None:
        if not isinstance(op, tensor_ext.TieBinding | tensor_ext.WorkloadOrdinal | BindingSlice):
            return
        op.check_fields()
        op.check()
        if isinstance(op, tensor_ext.Load):
            value = self.current(op.binding, op.dims, op)
            if not op.covers_binding(op.result):
                part = ExtractSlice.build(op.type, source=value, **_slice_of(op))
                value = Inserter(op).insert(part).result
            replace(op, [value])
        elif isinstance(op, tensor_ext.Store):
            if op.parent is not self.body:
                raise op.error("is not supported inside a loop or a branch")
            value = op.value
            if not op.covers_binding(value):
                whole = self.current(op.binding, op.dims, op)
                update = InsertSlice.build(whole.type, source=value, dest=whole, **_slice_of(op))
                value = Inserter(op).insert(update).result
            self.held[op.binding] = value
            erase(op)
        else:
            replace(op, op.operands[:1])


def _slice_of(op: BindingSlice) -> dict[str, Any]:
    lists = "offsets", "sizes", "strides"
    return {name: getattr(op, name) for each in lists for name in (each, f"static_{each}")}
