"""Lowers the ops of object detection, which work on boxes."""

import math
from collections.abc import Sequence

from refc.dialects.core.types import BOOL, I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.onnx.operands import chosen, scalar
from refc.frontends.onnx.registry import rule


def _corners(boxes: Array, is_centred: int) -> tuple[Array, Array]:
    """Returns the least and the greatest coordinates of each box."""
    first, second = xp.narrow(boxes, -1, 0, 2), xp.narrow(boxes, -1, 2, 2)
    if is_centred:
        return first - second / 2, first + second / 2
    return xp.minimum(first, second), xp.maximum(first, second)


def _overlap(a: Sequence[Array], b: Sequence[Array]) -> Array:
    """Returns the intersection over the union of two boxes, or NaN if neither has an area."""

    def area(low: Array, high: Array) -> Array:
        height, width = xp.unstack(xp.maximum(high - low, 0), -1)
        return height * width

    shared = area(xp.maximum(a[0], b[0]), xp.minimum(a[1], b[1]))
    return shared / (area(*a) + area(*b) - shared)


@rule("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None,
    iou_threshold: Array | None,
    score_threshold: Array | None,
    *,
    center_point_box: int,
) -> Array:
    """Each round picks the best remaining box of every class, and drops those that overlap it."""
    corners = _corners(boxes, center_point_box)
    limit = xp.asarray(0, I64) if most is None else scalar(most)
    tolerated = 0 if iou_threshold is None else scalar(iou_threshold)
    numbers = xp.iota(scores.shape)

    def pick(n: Array, remains: Array, picks: Array) -> list[Array]:
        peak = xp.amax(xp.where(remains, scores, -math.inf), 2, keep=True)
        best = xp.first_true(remains & scores.eq(peak), 2, keep=True)
        box = [xp.gather(x, {1: best}, batch_axes=[0]) for x in corners]
        overlaps = _overlap(box, [x.unsqueeze(1) for x in corners]) > tolerated
        return [n + 1, remains & ~overlaps & numbers.ne(best), xp.put(picks, n, 2, best.squeeze(2))]

    # A class that has no box left picks the number of boxes, which is no index.
    count = scores.shape[2]
    eligible = ~xp.isnan(scores) if score_threshold is None else scores > scalar(score_threshold)
    starts = [xp.asarray(0, I64), eligible, xp.full(scores.shape, count, I64)]
    *_, picks = xp.while_loop(lambda n, remains, _: (n < limit) & xp.any_of(remains), pick, starts)
    found = xp.flatnonzero(picks < count)
    batch, category, _ = xp.unravel(found, picks.shape)
    return xp.stack([batch, category, xp.take(picks.flatten(), found, 0)], 1)


def _samples(start: Array, extent: Array, bins: int, length: Size, ratio: int) -> list[Array]:
    """Returns the taps of RoiAlign along one axis, over [region, bin, sample, neighbour].

    They are the positions, the weights, and whether the region has that sample. The last result is
    how many samples each region has in a bin.
    """
    step = extent / bins
    counts = xp.full(step.shape, ratio, step.dtype) if ratio > 0 else xp.maximum(xp.ceil(step), 0)
    most = ratio if ratio > 0 else xp.as_size(xp.maximum(xp.amax(counts), 1))
    shape = [start.size, bins, most, 2]
    start, step, count = (x.broadcast(shape, [0]) for x in (start, step, counts))
    bin, sample, neighbour = (xp.iota(shape, d, step.dtype) for d in (1, 2, 3))
    at = start + bin * step + (sample + 0.5) * step / count
    inside = xp.clip(at, 0, length - 1)
    positions = xp.floor(inside) + neighbour
    is_read = (sample < count) & (at >= -1) & (at <= length)
    return [
        positions,
        xp.where(is_read, xp.triangle(positions - inside), 0),
        sample < count,
        counts,
    ]


@rule("RoiAlign")
def roi_align(
    x: Array,
    rois: Array,
    images: Array,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Array:
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = chosen("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    left, top, right, bottom = xp.unstack(rois.widened() * spatial_scale - shift, 1)
    height, width = (n if shift else xp.maximum(n, 1) for n in (bottom - top, right - left))
    *rows, row_count = _samples(top, height, output_height, x.shape[2], sampling_ratio)
    *columns, column_count = _samples(left, width, output_width, x.shape[3], sampling_ratio)
    shape = [rois.shape[0], output_height, output_width, *rows[0].shape[2:], *columns[0].shape[2:]]
    rows = [z.broadcast(shape, [0, 1, 3, 4]) for z in rows]
    columns = [z.broadcast(shape, [0, 2, 5, 6]) for z in columns]
    image = xp.checked_index(images, x.shape[0]).broadcast(shape, [0])
    terms = xp.gather(x.widened(), {0: image, 2: rows[0], 3: columns[0]}, 1) * (
        rows[1] * columns[1]
    )
    count = (row_count * column_count).broadcast(shape[:3], [0])
    if chosen("mode", mode, {"avg": True, "max": False}):
        y = xp.total(terms, range(-4, 0)) / count
    else:
        y = xp.amax(xp.where(rows[2] & columns[2], terms, -math.inf), range(-4, 0))
    return xp.where(count > 0, y, 0).swap(0, 1).to(x.dtype)


@rule("MaxRoiPool")
def max_roi_pool(x: Array, rois: Array, *, pooled_shape: list[int], spatial_scale: float) -> Array:
    """A row of `rois` is an image's index and two corners. A bin that is empty gives 0."""
    image, *corners = xp.unstack(rois.widened(), 1)
    left, top, right, bottom = (
        xp.elementwise("round_nearest_afz", edge * spatial_scale) for edge in corners
    )
    y, is_filled = xp.take(x, xp.checked_index(image, x.shape[0]), 0), xp.asarray(True, BOOL)
    for d, (first, last), bins in zip(
        (2, 3), ((top, bottom), (left, right)), pooled_shape, strict=True
    ):
        shape = [rois.shape[0], bins, x.shape[d]]
        start = first.broadcast(shape, [0])
        step = (xp.maximum(last - first + 1, 1) / bins).broadcast(shape, [0])
        bin, at = xp.iota(shape, 1, step.dtype), xp.iota(shape, 2, step.dtype) - start
        is_inside = (at >= xp.floor(bin * step)) & (at < xp.ceil((bin + 1) * step))
        mask = is_inside.broadcast(xp.replaced(y.shape, d, *shape[1:]), [0, d, d + 1])
        y = xp.amax(xp.where(mask, y.unsqueeze(d), -math.inf), d + 1)
        is_filled &= xp.any_of(is_inside, 2).reshape(xp.replaced([shape[0], 1, 1, 1], d, bins))
    return xp.where(is_filled, y, 0)
