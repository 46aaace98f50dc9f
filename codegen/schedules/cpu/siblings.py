"""This schedule runs sibling products in turn, with one piece of code and no barrier between them.

A task computes the same block of each. So a later epilogue may read an earlier result, and the
queries, keys and values of a head are all left in the cache of one core:

    q = x @ a             for this task, and each turn:
    k = x @ b + c   ->      w = a if turn == 0 else b
                            sums = x @ w[:, block]      # prefetching the next turn's block
                            if turn == 0: q[block] = sums
                            if turn == 1: k[block] = sums + c[block]
"""

from dataclasses import replace

from refc.codegen.schedules.body import Element, Store
from refc.codegen.schedules.cpu import columns, contraction, loops
from refc.codegen.schedules.cpu.tasks import CpuDispatch, NextTurn
from refc.codegen.schedules.selection import Schedule, emit_first_match
from refc.dialects.core.types import element_of
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import Index
from refc.dialects.scalar.indices import switch
from refc.lowering.analysis.siblings import Siblings, as_siblings

_SCHEDULES = columns.SCHEDULE, contraction.SCHEDULE, loops.SCHEDULE


def match(dispatch: CpuDispatch) -> Siblings | None:
    return as_siblings(dispatch.stages)


def emit(dispatch: CpuDispatch, siblings: Siblings) -> None:
    b, (nest, weights, outputs) = dispatch.b, siblings
    pointers, element = [dispatch.pointers[x] for x in weights], element_of(weights[0])
    first, *others = map(b.address_of, pointers)
    with b.loop("turn", 0, len(weights)) as turn:

        def address(number: Index) -> Index:
            return switch(number, enumerate(others, 1), first)

        dispatch.pointers[weights[0]] = current = b.pointer_to(address(turn), element)
        distance = b.named((address(turn + 1) - address(turn)) // element.bytes, "distance")
        dispatch.next_turn = NextTurn(current, distance, turn + 1 < len(weights))
        positions = [dispatch.constants.get(pointer, -1) for pointer in pointers]
        if min(positions) >= 0:
            dispatch.constants[current] = positions[0]
        turns = {dispatch.pointers.get(x.tensor): n for n, own in enumerate(outputs) for x in own}
        body = dispatch.flatten(nest, [x for own in outputs for x in own])
        stores = []
        for place, value in body.stores:
            guard = place.guard & turn.eq(turns[place.pointer])
            stores.append(Store(Element(place.type, (place.address, guard), place.pointer), value))
        dispatch.kind, dispatch.body = DispatchKind.CONTRACTION, replace(body, stores=tuple(stores))
        emit_first_match(dispatch, _SCHEDULES)
    if panels := dispatch.packed.get(positions[0]):
        dispatch.packed.update(dict.fromkeys(positions, panels))


SCHEDULE = Schedule(DispatchKind.SIBLINGS, match, emit)
