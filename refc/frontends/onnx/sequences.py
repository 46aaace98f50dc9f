"""Represents a sequence of tensors that lives inside a graph. No op of the IR has such a type."""

from collections.abc import Sequence
from dataclasses import dataclass

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.onnx.regions import conformed


@dataclass(frozen=True)
class Listed:
    """This sequence has the same length in every call, and its tensors may have any shapes."""

    items: Sequence[Array]

    @property
    def length(self) -> Size:
        return len(self.items)

    def stacked(self, like: Array | None = None) -> Array:
        """Stacks the tensors. An empty sequence takes their type from the stack `like`."""
        if not self.items and like is not None:
            return xp.full((0, *like.shape[1:]), 0, like.dtype)
        if not self.items:
            raise xp.Unsupported("cannot tell the shape of the tensors of an empty sequence")
        what = "a sequence whose length or positions vary"
        return xp.stack([conformed(x, self.items[0].shape, what) for x in self.items], 0)


@dataclass(frozen=True)
class Stacked:
    """This sequence has a length that may vary, so its tensors lie along a first dimension."""

    array: Array

    @property
    def length(self) -> Size:
        return self.array.shape[0]

    def stacked(self, like: Array | None = None) -> Array:
        return self.array


Tensors = Listed | Stacked
Held = Array | Tensors | None  # A name in a graph holds one of these. None is an empty optional.


def as_tensor(value: Held, like: Array | None = None) -> Array:
    """Returns the tensor by which a loop carries a value, or a branch gives it."""
    if value is None:
        raise xp.Unsupported("cannot pass on an empty optional, if data decide whether it runs")
    return value if isinstance(value, Array) else value.stacked(like)


def as_kind_of(original: Held, tensor: Array) -> Held:
    """Undoes `as_tensor`."""
    return Stacked(tensor) if isinstance(original, Tensors) else tensor
