"""This module runs one dispatch on the model of memory, and watches its loads and stores.

A dispatch may load unwritten bytes without harm: it may ignore them, as it does those of an
`outs` that it overwrites, or only move them. So if it loads any, it runs again with other junk in
their place. If a byte that it stores then changes, and is not that junk itself, it has computed
with unwritten bytes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from refc.dialects.core.op import Op
from refc.dialects.core.types import ELEMENTS, ElementType
from refc.dialects.stream.memory import POISON, Access, Hazard, Resource, as_bytes, placed
from refc.elements import Array, packed, packed_size, unpacked

_OTHER_POISON = 0x42  # Bytes of this value are an ordinary number in every type, or false.


class _Store(NamedTuple):
    target: Resource
    old: tuple[Array, Array]  # These are the bytes and the flags that it has replaced.
    new: Array


@dataclass
class Launch:
    op: Op
    poison: int
    guessed: Resource | None = None  # This is the first loaded resource with unwritten bytes.
    stores: list[_Store] = field(default_factory=list)
    _uses: list[tuple[Span, Access, bool]] = field(default_factory=list)

    def load(self, span: Span) -> Array:
        source = span.resource
        self._note(span, writes=False)
        source.note(self.op, writes=False)
        contents = source.bytes.copy() if source.bytes.flags.writeable else source.bytes
        if not source.is_written:
            contents[source.unwritten] = self.poison
            self.guessed = self.guessed or source
        return contents

    def store(self, span: Span, contents: Array) -> None:
        target = span.resource
        self._note(span, writes=True)
        self.stores.append(_Store(target, (target.bytes.copy(), target.unwritten.copy()), contents))
        target.write(self.op, contents)

    def _note(self, span: Span, *, writes: bool) -> None:
        """Checks that tensors do not alias. A kernel's threads use them in no fixed order."""
        if span.binding.access == ("ro" if writes else "wo"):
            verb = "writes" if writes else "reads"
            raise Hazard.of(self.op, f"{verb} a binding that it declares {span.binding.access}")
        access = Access.of(self.op, span.resource.bytes)
        for other, earlier, has_written in self._uses:
            shares = other.tensor != span.tensor and other.resource.storage is span.resource.storage
            if shares and (writes or has_written) and access.overlaps(earlier):
                raise Hazard.of(self.op, "races with itself: it writes bytes of another operand")
        self._uses.append((span, access, writes))


def launch(op: Op, run: Callable[[Launch], None]) -> None:
    """Calls `run` for the dispatch `op`, and once more if it loads unwritten bytes."""
    run(first := Launch(op, POISON))
    if not first.guessed:
        return
    for target, old, _ in reversed(first.stores):
        target.write(op, *old)
    run(second := Launch(op, _OTHER_POISON))
    if [x.new.shape for x in first.stores] != [x.new.shape for x in second.stores]:
        raise first.guessed.unwritten_read(op)
    for (target, _, one), (_, _, other) in zip(first.stores, second.stores, strict=True):
        is_moved = (one == POISON) & (other == _OTHER_POISON)
        # The first junk is a NaN, whose bits NumPy need not keep as it moves a narrow float.
        is_moved |= (other == _OTHER_POISON).all(-1, keepdims=True) & (one != other)
        if one.shape[-1] == 1:  # A boolean keeps only the lowest bit of its byte.
            is_moved |= (one == 1) & (other == 0)
        if ((one != other) & ~is_moved).any():
            raise first.guessed.unwritten_read(op)
        target.write(op, one, is_moved)


class Binding(NamedTuple):
    """A binding is the range of a resource that an executable gets. `access` is ro, wo or rw."""

    launch: Launch
    resource: Resource
    access: str

    def span(self, user: Op, offset: int, shape: Sequence[int], element: ElementType) -> Span:
        whole, size = f"a binding of {placed(user)}", math.prod(shape) * element.bytes
        resource = self.resource.range(self.launch.op, offset, size, whole)
        return Span(self, (id(self), user), resource.as_tensor(shape, element.bytes), element)

    def packed_span(
        self, user: Op, offset: int, shape: Sequence[int], element: ElementType
    ) -> PackedSpan:
        size = packed_size(math.prod(shape), element.dtype)
        return PackedSpan(
            user, self.span(user, offset, [size], ELEMENTS["ui8"]), tuple(shape), element
        )


@dataclass(frozen=True)
class Span:
    """A span is a tensor in a binding, or a slice of one. It is indexed as an array is."""

    binding: Binding
    tensor: object  # All slices of one tensor share this.
    resource: Resource
    element: ElementType

    @property
    def shape(self) -> tuple[int, ...]:
        return self.resource.bytes.shape[:-1]

    def _slice(self, slices: Any) -> Span:
        return replace(self, resource=self.resource.view(lambda x: x[slices]))

    def __getitem__(self, slices: Any) -> Array:
        return self.binding.launch.load(self._slice(slices)).view(self.element.dtype)[..., 0]

    def __setitem__(self, slices: Any, value: Array) -> None:
        target = self._slice(slices)
        self.binding.launch.store(target, as_bytes(value).reshape(target.resource.bytes.shape))


@dataclass(frozen=True)
class PackedSpan:
    """This is a span with several elements in a byte. Any load counts as one of all its bytes."""

    user: Op
    octets: Span
    shape: tuple[int, ...]
    element: ElementType

    def __getitem__(self, slices: Any) -> Array:
        return np.asarray(unpacked(self.octets[...], self.shape, self.element.dtype)[slices])

    def __setitem__(self, slices: Any, value: Array) -> None:
        if value.shape != self.shape:
            raise self.user.error(
                f"of packed {self.element} is stored in parts, which is not supported"
            )
        self.octets[...] = packed(value)
