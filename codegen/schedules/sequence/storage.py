"""This module keeps track of where each value of a sequence is, and moves values between places.

A tensor is held as scalars or in a `Buffer`. What a loop carries, a switch gives or the kernel
returns has a `Home`, which is fixed before the value is computed. A buffer that may be written has
a *tenant*, the tensor that was put there last, and can be overwritten once that is dead.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import Block

from refc.codegen.builder import Variable
from refc.codegen.schedules.body import Body, Element, Store
from refc.codegen.schedules.dispatch import Dispatch
from refc.dialects import linalg
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import ElementType, element_of, type_of
from refc.dialects.kernel import pointee
from refc.dialects.scalar.expression import (
    TRUE,
    ZERO,
    Constant,
    Index,
    Scalar,
    captured,
    constant,
    loop,
    reads_in,
)
from refc.dialects.upstream import scf
from refc.dialects.upstream.arith import expression_of
from refc.lowering.analysis.last_uses import LastUses, earlier_version, users_of, viewed
from refc.lowering.analysis.unrolling import is_tiny

# A target gives these: how it writes a nest as loops, and how many elements its vectors hold.
EmitLoops = Callable[[Body], None]
Lanes = Callable[[ElementType], int]


class Buffer(NamedTuple):
    """The memory of `length` elements."""

    pointer: Value
    length: Index


Held = Buffer | list[Scalar]  # The scalars are in row-major order.
Home = Buffer | list[Variable]


def fits_registers(value: Value) -> bool:
    return isinstance(value.type, ElementType) or is_tiny(type_of(value).shape)


def _count(value: Value) -> int:
    return 1 if isinstance(value.type, ElementType) else type_of(value).count or 0


class Storage:
    """The places of a sequence's tensors, at the point that the kernel has been written up to."""

    def __init__(self, dispatch: Dispatch, emit_loops: EmitLoops, lanes: Lanes) -> None:
        self.dispatch, self.b, self.emit_loops, self.lanes = dispatch, dispatch.b, emit_loops, lanes
        self.held: dict[Value, Held] = {}
        self._uses, self._tenants = LastUses(), dict[Buffer, Value]()
        self._aims: dict[Value, Buffer] = {}  # These tensors would have to be copied there later.

    # Values

    def define(self, value: Value, elements: Sequence[Scalar]) -> None:
        """Computes the elements of a tensor, or a scalar, here. Constants stay open to folding."""
        if not isinstance(value.type, ElementType):
            self.held[value] = [self.computed(x) for x in elements]
        elif not isinstance(expression_of(value), Constant):
            self.b.values[captured(value)] = self.b.emit(elements[0])

    def computed(self, x: Scalar) -> Scalar:
        return x if isinstance(x, Constant) else captured(self.b.emit(x))

    def elements(self, value: Value) -> list[Scalar]:
        """Returns a scalar, or the elements of a tiny tensor, which it loads if it must."""
        if isinstance(value.type, ElementType):
            return [self.computed(expression_of(value))]
        if isinstance(held := self.held[value], Buffer):
            return [self.b.load(held.pointer, n) for n in range(_count(value))]
        return held

    def hold(self, value: Value, buffer: Buffer) -> Value:
        """Notes that a tensor is in `buffer`, where the dispatch can address it by the pointer."""
        self.held[value], self.dispatch.pointers[value] = buffer, buffer.pointer
        return buffer.pointer

    def give_pointer(self, value: Value) -> Value:
        """Lets the dispatch address a tensor, and spills its scalars into a buffer if it must."""
        held = self.held[value]
        buffer = held if isinstance(held, Buffer) else self._copy(held, self._allocate(value))
        self.dispatch.pointers[value] = buffer.pointer
        return buffer.pointer

    # Buffers

    def new_buffer(self, value: Value, op: Op) -> Buffer:
        """Returns a buffer for a result of `op`: the one that it is bound for, if that is free."""
        buffer = self._aims.get(value)
        if buffer is None or not self._is_free(buffer, op):
            buffer = self._allocate(value)
        self._tenants[buffer] = value
        return buffer

    def buffer_to_update(self, result: Value, op: Op) -> Buffer:
        """Returns a buffer that holds the earlier version of `result`, for `op` to overwrite."""
        old = earlier_version(result)
        assert old is not None
        return self._taken_over(result, op) or self._copy(
            self.held[old], self.new_buffer(result, op)
        )

    def _taken_over(self, result: Value, op: Op) -> Buffer | None:
        """Returns the buffer of the earlier version of `result`, if `op` may overwrite it."""
        old = earlier_version(result)
        if old is None or not isinstance(buffer := self.held[old], Buffer):
            return None
        if self._tenants.get(buffer) is not viewed(old) or not self._uses.can_overwrite(old, op):
            return None
        self._tenants[buffer] = result
        return buffer

    def _is_free(self, buffer: Buffer, op: Op) -> bool:
        if (tenant := self._tenants.get(buffer)) is None:
            return True
        if not self._uses.is_dead_after(tenant, op):
            return False
        if not any(map(op.is_ancestor, users_of(tenant))):
            return tenant.owner is not op
        if not (isinstance(op, linalg.Generic) and op.is_map):
            return False
        # A map may overwrite the very elements that it has just read.
        reads = [x for x in reads_in(*op.nest.roots) if viewed(x.tensor) is tenant]
        return all(x.args == op.nest.loops and x.tensor.type == op.type for x in reads)

    def _allocate(self, value: Value) -> Buffer:
        count, like = constant(_count(value)), value
        if not type_of(value).is_static:
            while like not in self.held and (earlier := earlier_version(like)) is not None:
                like = earlier
            held = self.held.get(like)
            count = held.length if isinstance(held, Buffer) else self._refuse(value)
        return Buffer(self.dispatch.scratch(element_of(value), count, "tensor"), count)

    def _refuse(self, value: Value) -> Index:
        op = value.owner if isinstance(value.owner, Op) else self.dispatch.executable
        raise op.error("makes a tensor of a dynamic size, which a sequence can only update")

    def _copy(self, source: Held, target: Buffer) -> Buffer:
        if not isinstance(source, Buffer):
            for n, element in enumerate(source):
                self.b.store(target.pointer, n, element)
        elif source != target:
            at, type = loop(0, target.length), pointee(target.pointer)
            store = Store(*(Element(type, (at, TRUE), x.pointer) for x in (target, source)))
            self.emit_loops(Body(() if at is ZERO else (at,), (), (), (), (store,)))
        return target

    # Homes

    def homes_for(self, op: Op) -> list[Home]:
        """Returns a home for each result of a switch, or of a loop, whose first value it gets."""
        homes: list[Home] = []
        is_loop = isinstance(op, scf.While)
        for result in op.results:
            if fits_registers(result):
                zeros = [constant(0, element_of(result))] * _count(result)
                firsts = self.elements(op.operands[result.index]) if is_loop else zeros
                homes.append([self.b.variable(first, "state") for first in firsts])
            elif is_loop:
                homes.append(self.buffer_to_update(result, op))
            else:
                homes.append(self._taken_over(result, op) or self.new_buffer(result, op))
        return homes

    def branches(self, switch: Op) -> Iterator[list[Home]]:
        """Yields the homes of a switch's results for each branch, and then settles them."""
        tenants = dict(self._tenants)
        homes = self.homes_for(switch)
        for _ in switch.blocks:
            self._tenants = dict(tenants)
            yield homes
        self._tenants = tenants
        self.settle(switch.results, homes)

    def aim(self, values: Sequence[Value], homes: Sequence[Home], block: Block) -> None:
        """Notes that these values, and their earlier versions in `block`, are bound for `homes`."""
        for value, home in zip(values, homes, strict=True):
            version: Value | None = value
            while isinstance(home, Buffer) and version and version.owner.parent is block:
                self._aims[version], version = home, earlier_version(version)

    def move(self, values: Sequence[Value], homes: Sequence[Home]) -> None:
        """Puts each value in its home. All are read first, since they may trade places."""
        moves = [(x, to) for x, to in zip(values, homes, strict=True) if self.held.get(x) != to]
        overwritten = [home for _, home in moves if isinstance(home, Buffer)]
        sources: list[Held] = []
        for value, _ in moves:
            if fits_registers(value):
                sources.append(self.elements(value))
            elif (held := self.held[value]) in overwritten:
                sources.append(self._copy(held, self._allocate(value)))
            else:
                sources.append(held)
        for source, (_, home) in zip(sources, moves, strict=True):
            if isinstance(home, Buffer):
                self._copy(source, home)
            else:
                assert not isinstance(source, Buffer)
                for variable, element in zip(home, source, strict=True):
                    variable.set(element)

    def settle(self, values: Sequence[Value], homes: Sequence[Home]) -> None:
        """Makes `values` stand for what the homes hold now."""
        for value, home in zip(values, homes, strict=True):
            if isinstance(home, Buffer):
                self.held[value], self._tenants[home] = home, value
            else:
                self.define(value, [variable.get() for variable in home])
