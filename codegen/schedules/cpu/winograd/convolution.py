"""This module recognises a contraction as a convolution with three taps and a stride of 1.

It looks only at how the factors depend on the loops. So it finds convolutions of any layout and
padding, from any dialect, and with any formula fused into the image or the filter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from refc.codegen.schedules.body import Body
from refc.codegen.schedules.cpu.winograd.transforms import TAPS
from refc.codegen.schedules.sizes import estimated_size, size_of
from refc.dialects.core.types import F32
from refc.dialects.linalg.nest import contraction_factors
from refc.dialects.scalar.expression import Apply, Index, Linear, Scalar, ceil_div, nodes

_MAX_AXES = 2  # A third axis would be transformed at a loss of both accuracy and cache.


class Axis(NamedTuple):
    """Says that the image depends on two loops only through `position + dilation * tap`."""

    position: Index
    tap: Index
    dilation: int

    def tile_counts(self, side: int) -> tuple[int, Index]:
        """Returns the number of phases that a dilation interleaves, and of tiles in each."""
        return self.dilation, ceil_div(size_of(self.position), self.dilation * side)


@dataclass(frozen=True)
class Convolution:
    """A body that sums `image * weight` over `planes`, the `channel` and the taps of its `axes`."""

    body: Body
    image: Scalar
    weight: Scalar
    axes: tuple[Axis, ...]
    channel: Index
    planes: tuple[Index, ...]  # These are the other summed loops, such as a third axis's taps.
    filter: Index  # This loop counts the features of the result.
    batch: tuple[Index, ...]  # The weights do not depend on these parallel loops.
    groups: tuple[Index, ...]  # They do depend on these.

    @property
    def taps(self) -> tuple[Index, ...]:
        return tuple(axis.tap for axis in self.axes)

    @property
    def positions(self) -> tuple[Index, ...]:
        return tuple(axis.position for axis in self.axes)

    def tile_grid(self, side: int) -> list[Index | int]:
        """Returns the shape of the grid of tiles, each of which has `side` results an axis."""
        return [*map(size_of, self.batch), *(n for x in self.axes for n in x.tile_counts(side))]


def as_convolution(body: Body) -> Convolution | None:
    """Returns the convolution, if the body is one in f32 whose filters have static sizes."""
    factors = contraction_factors(body.steps, body.ordered)
    if not factors or factors[0].type is not F32:
        return None
    if any(size_of(loop).known == 0 for loop in body.parallel):
        return None
    if not all(size_of(loop).known for loop in body.ordered):
        return None
    return _with_roles(body, *factors) or _with_roles(body, *reversed(factors))


def _with_roles(body: Body, image: Scalar, weight: Scalar) -> Convolution | None:
    in_image, in_weight = set(nodes([image])), set(nodes([weight]))
    pixels = [loop for loop in body.parallel if loop not in in_weight]
    taps = [loop for loop in body.ordered if size_of(loop).known == TAPS]
    axes = _axes(image, pixels, taps)[-_MAX_AXES:]
    summed = [loop for loop in body.ordered if all(loop is not axis.tap for axis in axes)]
    filters = [x for x in body.parallel if x not in in_image and x in in_weight]
    # Narrow pixels often meet narrow weights, and `doubts.py` would then sum every tile directly.
    if not (axes and summed and filters) or _is_widened(image):
        return None
    channel, filter = max(summed, key=estimated_size), max(filters, key=estimated_size)
    if not size_of(filter).known:
        return None
    return Convolution(
        body,
        image,
        weight,
        tuple(axes),
        channel,
        tuple(loop for loop in summed if loop is not channel),
        filter,
        tuple(loop for loop in pixels if all(loop is not axis.position for axis in axes)),
        tuple(loop for loop in body.parallel if loop in in_weight and loop is not filter),
    )


def _axes(image: Scalar, pixels: Sequence[Index], taps: Sequence[Index]) -> list[Axis]:
    """Pairs the loops that always move the image together. Each loop joins one axis at most."""
    axes, parts = list[Axis](), nodes([image])
    for position in pixels:
        for tap in taps:
            is_free = all(tap is not x.tap and position is not x.position for x in axes)
            users = [node for node in parts if position in node.args or tap in node.args]
            if is_free and (dilation := _dilation(users, position, tap)):
                axes.append(Axis(position, tap, dilation))
    return axes


def _dilation(users: Sequence[Scalar], position: Index, tap: Index) -> int | None:
    """Returns how many positions one tap is worth, if that is the same in all their users."""
    ratios = set[tuple[int, int]]()
    for node in users:
        terms = dict(zip(node.args, node.factors, strict=True)) if isinstance(node, Linear) else {}
        if position not in terms:
            return None
        ratios.add(divmod(terms.get(tap, 0), terms[position]))
    match list(ratios):
        case [(dilation, 0)] if dilation > 0:
            return dilation
    return None


def _is_widened(factor: Scalar) -> bool:
    """Returns whether a factor, padding aside, comes from a type that is narrower than f32."""
    while isinstance(factor, Apply) and factor.primitive == "select":
        factor = factor.args[1]
    is_cast = isinstance(factor, Apply) and factor.primitive == "convert"
    return is_cast and factor.args[0].type.bits < F32.bits
