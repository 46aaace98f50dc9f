"""This module defines a nest in terms of memory, which is the form that schedules work on.

Indices have become flat addresses, so a loop's stride can be read off, and each bounds check has
become a guard on its access. Loops that every address runs through as one are coalesced:

    for i in range(4), j in range(8):   ->    for n in range(32):
      y[i, j] = -x[i, j]                        Element(y, n) = -Element(x, n)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from refc.codegen.schedules.sizes import size_of
from refc.dialects.core.op import Value
from refc.dialects.core.types import INDEX
from refc.dialects.scalar.expression import (
    TRUE,
    ZERO,
    Accumulator,
    Index,
    Linear,
    Loop,
    Scalar,
    nodes,
    substitute,
    terms_of,
)


@dataclass(frozen=True, eq=False, repr=False)
class Element(Scalar):
    """The element of a buffer at an address. Where the guard is false, memory is not touched."""

    pointer: Value

    @property
    def address(self) -> Index:
        return self.args[0]

    @property
    def guard(self) -> Scalar:
        return self.args[1]

    def with_args(self, args: tuple[Scalar, ...]) -> Scalar:
        return Element(self.type, args, self.pointer)

    def moved_to(self, address: Index) -> Element:
        """Returns the element at another address of the same buffer, without a guard."""
        return Element(self.type, (address, TRUE), self.pointer)

    def advanced(self, loop: Index, steps: Index | int) -> Element:
        """Returns the element that this access touches so many steps of `loop` later."""
        return self.moved_to(*substitute([self.address], {loop: loop + steps}))


class Store(NamedTuple):
    place: Element
    value: Scalar


@dataclass(frozen=True)
class Body:
    """A loop nest with its loads and stores.

    At each point of the `parallel` loops, the accumulators start from `initial` and become `steps`
    at each point of the `ordered` loops, and then the `stores` run. A map has no ordered loops. A
    scatter has no steps, and stores at each point of both kinds of loop.
    """

    parallel: tuple[Index, ...]
    ordered: tuple[Index, ...]
    initial: tuple[Scalar, ...]
    steps: tuple[Scalar, ...]
    stores: tuple[Store, ...]

    @property
    def stored(self) -> list[Scalar]:
        """The place and the value of every store, in turn."""
        return [part for store in self.stores for part in store]

    @property
    def roots(self) -> list[Scalar]:
        return [*self.initial, *self.steps, *self.stored]

    def with_roots(self, roots: Sequence[Scalar]) -> Body:
        count = len(self.steps)
        pairs = zip(roots[2 * count :: 2], roots[2 * count + 1 :: 2], strict=True)
        stores = tuple(Store(place, value) for place, value in pairs if isinstance(place, Element))
        return replace(
            self, initial=tuple(roots[:count]), steps=tuple(roots[count : 2 * count]), stores=stores
        )

    def substituted(self, replacements: Mapping[Scalar, Scalar]) -> Body:
        return self.with_roots(substitute(self.roots, replacements))


def coalesced(body: Body) -> Body:
    """Coalesces neighbouring loops that every address runs through as one."""
    for outer, inner in (*pairwise(body.parallel), *pairwise(body.ordered)):
        if isinstance(inner, Loop) and _run_as_one(body, outer, inner):
            merged = Loop(INDEX, (), inner.position, size_of(outer) * inner.size)
            parallel, ordered = (
                tuple(merged if loop is inner else loop for loop in loops if loop is not outer)
                for loops in (body.parallel, body.ordered)
            )
            body = body.substituted({outer: ZERO, inner: merged})
            return coalesced(replace(body, parallel=parallel, ordered=ordered))
    return body


def _run_as_one(body: Body, outer: Index, inner: Loop) -> bool:
    if not inner.size.known:
        return False
    for node in nodes(body.roots):
        if outer in node.args or inner in node.args:
            terms = terms_of(node)[0]
            if (
                not isinstance(node, Linear)
                or terms.get(outer, 0) != terms.get(inner, 0) * inner.size.known
            ):
                return False
    return True


def stride(address: Index, loop: Index) -> int | None:
    """Returns how far the address moves with each step of the loop, if that is a constant."""
    terms = terms_of(address)[0]
    others = [term for term in terms if term is not loop]
    return None if loop in nodes(others) else terms.get(loop, 0)


def joint_stride(address: Index, loops: Sequence[Index]) -> int | None:
    """Returns the stride along nested loops that are taken as one, if that is a constant."""
    steps = [stride(address, loop) for loop in loops]
    for outer, inner, loop in zip(steps, steps[1:], loops[1:], strict=False):
        if inner is None or (size := size_of(loop).known) is None or outer != inner * size:
            return None
    return steps[-1] if steps else 0


def elements_in(*roots: Scalar) -> list[Element]:
    return [node for node in nodes(roots) if isinstance(node, Element)]


def invariant_parts(roots: Sequence[Scalar], loops: Sequence[Index]) -> list[Scalar]:
    """Returns the largest subexpressions that read memory, and depend on none of the loops."""
    varying, reading, used = set(loops), set[Scalar](), list(roots)
    for node in nodes(roots):
        if isinstance(node, Accumulator) or not varying.isdisjoint(node.args):
            varying.add(node)
            used += node.args
        elif isinstance(node, Element) or not reading.isdisjoint(node.args):
            reading.add(node)
    return [node for node in dict.fromkeys(used) if node in reading]
