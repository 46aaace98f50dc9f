"""This module lowers control flow. The host decides, so it reads the condition.

What a loop carries or a branch gives has one storage, sized before the op starts. A size that is
known only inside needs a bound: the tensor then passes padded to it, with the size beside it.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from xdsl.ir import Block

from refc.dialects import stablehlo
from refc.dialects.core.op import Op, Value, last_op, ops_of, yielded
from refc.dialects.core.types import BOOL, I64, INDEX, type_of
from refc.dialects.scalar.expression import Captured, Index, Read, constant, nodes
from refc.dialects.scalar.indices import Indices, switch
from refc.dialects.upstream import scf
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.host import traced
from refc.lowering.linalg.builder.movement import prefix, resized
from refc.lowering.linalg.builder.nests import emit_sizes, emit_tie
from refc.lowering.rewriting import Inserter, erase


class _Slot(NamedTuple):
    """Describes the storage of one tensor that a loop carries or a branch gives."""

    sizes: Indices
    varying: Sequence[int]  # In these dimensions, `sizes` is only a bound.

    def pack(self, op: Op, b: Builder, value: Value) -> list[Value]:
        sizes = b.shape(value)
        for d, (size, room) in enumerate(zip(sizes, self.sizes, strict=True)):
            if d in self.varying:
                message = f"{op.name} has a size of {{0}}, past its bound of {{1}}"
                b.check(size <= room, message, [size, room])
            else:
                message = f"{op.name} changes a size from {{0}} to {{1}}, which needs a bound"
                b.check(size.eq(room), message, [room, size])
        if not self.varying:
            return [b.reshape(value, self.sizes)]
        actual = [b.tabulate([], partial(sizes[d].to, I64)) for d in self.varying]
        return [resized(b, value, self.sizes), *actual]

    def unpack(self, b: Builder, packed: Iterator[Value]) -> Value:
        value, sizes = emit_tie(b, next(packed), emit_sizes(b, self.sizes)), list(self.sizes)
        for d in self.varying:
            sizes[d] = b.extract(next(packed)).to(INDEX)
        return prefix(b, value, sizes) if self.varying else value


def _pack_all(op: Op, b: Builder, slots: Sequence[_Slot], values: Sequence[Value]) -> list[Value]:
    return [x for slot, value in zip(slots, values, strict=True) for x in slot.pack(op, b, value)]


def _unpack_all(b: Builder, slots: Sequence[_Slot], packed: Sequence[Value]) -> list[Value]:
    remaining = iter(packed)
    return [slot.unpack(b, remaining) for slot in slots]


def _bounds(*values: Value) -> dict[int, int]:
    types = map(type_of, values)
    return {d: n for type in types for d, n in enumerate(type.bounds) if n is not None}


def _end_with(terminator: Op, old: Op) -> None:
    Inserter(old).insert(terminator)
    erase(old)


def _take_blocks(op: Op) -> list[Block]:
    return [region.detach_block(0) for region in op.regions]


@lowers(stablehlo.While)
def while_(op: stablehlo.While, b: Builder) -> Sequence[Value]:
    """The loop becomes an `scf.while`, and what it carries is updated in place."""
    slots = []
    for init, argument, result in zip(op.inits, op.body.args, op.results, strict=True):
        bounds = _bounds(argument, result)
        sizes = [constant(bounds[d]) if d in bounds else n for d, n in enumerate(b.shape(init))]
        slots.append(_Slot(sizes, sorted(bounds)))
    inits = _pack_all(op, b, slots, op.inits)
    types = [init.type for init in inits]

    def lower_region(block: Block) -> Op:
        ops, old = ops_of(block), block.args
        b.anchor = ops[0]
        packed = [block.insert_arg(type, len(block.args)) for type in types]
        for argument, value in zip(old, _unpack_all(b, slots, packed), strict=True):
            argument.replace_all_uses_with(b.refined(value, argument))
            block.erase_arg(argument)
        for inner in ops:
            b.lower(inner)
        return ops[-1]

    with b.nested():
        end = lower_region(op.cond)
        goes_on = b.emit(b.on_host(end.operands[0], type=BOOL))
        _end_with(scf.Condition.build(values=[goes_on, *op.cond.args]), end)
    with b.nested():
        end = lower_region(op.body)
        _end_with(scf.Yield.build(values=_pack_all(op, b, slots, end.operands)), end)
    before, after = _take_blocks(op)
    loop = b.insert(scf.While.build(*types, inits=inits, before=before, after=after))
    return _unpack_all(b, slots, loop.results)


@lowers(stablehlo.Branching)
def branch(op: stablehlo.Branching, b: Builder) -> Sequence[Value]:
    """The op becomes a switch whose default is the last branch.

    `if` has its true branch as case 1.
    """
    selector, cases = b.on_host(op.selector), op.cases
    for block in op.blocks:
        with b.nested():
            for inner in ops_of(block):
                b.lower(inner)
    slots = [_branch_slot(op, b, selector, cases, result.index) for result in op.results]
    for block in op.blocks:
        with b.nested():
            b.anchor = end = last_op(block)
            _end_with(scf.Yield.build(values=_pack_all(op, b, slots, end.operands)), end)
    *others, default = _take_blocks(op)
    types = (value.type for value in yielded(default))
    switch = scf.IndexSwitch.build(
        *types, selector=b.emit(selector), cases=cases, default=default, more=others
    )
    return _unpack_all(b, slots, b.insert(switch).results)


def _branch_slot(op: Op, b: Builder, selector: Index, cases: Sequence[int], position: int) -> _Slot:
    """Sizes a result by the branch that will run, if that size can be computed beforehand."""
    bounds, sizes, varying = _bounds(op.results[position]), [], []
    shapes = [b.shape(yielded(block)[position]) for block in op.blocks]
    for d, column in enumerate(zip(*shapes, strict=True)):
        *others, size = known = [_before(op, size) for size in column]
        if all(_is_outside(op, each) for each in known):
            sizes.append(size := b.size(switch(selector, zip(cases, others, strict=True), size)))
            if size not in column:
                b.require_sizes(size)
        elif d in bounds:
            sizes.append(constant(bounds[d]))
            varying.append(d)
        else:
            raise op.error("needs a bound on a size that depends on what a branch computes")
    return _Slot(sizes, varying)


def _before(op: Op, size: Index) -> Index:
    """Returns `size` with the arithmetic that is done within `op` written out."""
    return traced(size.value, op.is_ancestor) if isinstance(size, Captured) else size


def _is_outside(op: Op, size: Index) -> bool:
    values = (
        node.tensor if isinstance(node, Read) else node.value
        for node in nodes([size])
        if isinstance(node, Read | Captured)
    )
    return not any(op.is_ancestor(value.owner) for value in values)
