"""Lowers `Resize` and `Upsample`, one axis at a time."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from refc.dialects.core.types import F32, I64, INDEX
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.arrays.sizes import index_of, size_of
from refc.frontends.onnx.folding import sizes_of
from refc.frontends.onnx.operands import chosen, number_of
from refc.frontends.onnx.registry import Node, rule
from refc.frontends.onnx.tensors import constant


class _Axis(NamedTuple):
    """Describes one dimension, which is resized from `length` inputs to `results` outputs."""

    length: Size
    results: Size
    scale: Array
    start: Array  # The region of interest goes from `start` to `end`, where 1 is the whole input.
    end: Array

    def sources(self, mode: str) -> Array:
        """Returns the coordinate of each result in the input. ONNX Runtime also rounds to f32."""
        x = xp.iota([self.results], dtype=F32)
        length, count = xp.asarray(self.length, F32), xp.asarray(self.results, F32)
        centred = (x + 0.5) / self.scale - 0.5
        cropped = x * (self.end - self.start) * (length - 1) / (count - 1)
        formulas = {
            "half_pixel": centred,
            "half_pixel_symmetric": length / 2 * (1 - count / (self.scale * length)) + centred,
            "pytorch_half_pixel": xp.where(count > 1, centred, 0),
            "tf_half_pixel_for_nn": (x + 0.5) / self.scale,
            "asymmetric": x / self.scale,
            "align_corners": xp.where(count > 1, x * (length - 1) / (count - 1), 0),
            "tf_crop_and_resize": xp.where(
                count > 1,
                self.start * (length - 1) + cropped,
                0.5 * (self.start + self.end) * (length - 1),
            ),
        }
        return chosen("coordinate_transformation_mode", mode, formulas)


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: xp.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: xp.floor(x + 0.5),
    "floor": xp.floor,
    "ceil": xp.ceil,
}
# With these modes, and a whole scale, the nearest neighbours just repeat each input.
_REPEATING = {("asymmetric", None), ("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")}


def _scaled(length: Size, scale: Array, offset: float = 0) -> Size:
    """Returns floor(length * scale + offset), which the host computes if it knows the scale."""
    if (known := number_of(scale)) is None:
        return sizes_of((scale * length + offset).to(I64))[0]
    if known == int(known):
        return length * int(known)
    return size_of((index_of(length).to(I64).to(F32) * known + offset).to(I64).to(INDEX))


def _targets(
    lengths: Sequence[Size], scales: Array | None, sizes: Array | None, policy: str
) -> tuple[list[Size], list[Array]]:
    """Returns the size and the scale of each resized axis. An empty input counts as left out."""
    given = [x for x in (scales, sizes) if x is not None and x.size != 0]
    if len(given) != 1 or given[0].size != len(lengths):
        raise xp.Unsupported(
            f"needs either scales or sizes, with one for each of {len(lengths)} axes"
        )
    if given[0] is scales:
        factors = xp.unstack(scales.to(F32), 0)
        return list(map(_scaled, lengths, factors)), factors
    counts = sizes_of(given[0])
    factors = [
        xp.asarray(1, F32) if count == length else xp.asarray(count, F32) / length
        for count, length in zip(counts, lengths, strict=True)
    ]
    policies = {"stretch": None, "not_larger": xp.minimum, "not_smaller": xp.maximum}
    if (choose := chosen("keep_aspect_ratio_policy", policy, policies)) is None:
        return counts, factors
    common = reduce(choose, factors)
    return [_scaled(length, common, 0.5) for length in lengths], [common] * len(lengths)


def _taps(
    axis: _Axis, sources: Array, mode: str, slope: float, antialias: int, exclude_outside: int
) -> tuple[Array, Array]:
    """Returns a row of positions and a row of weights for each result."""
    kernels: dict[str, tuple[Size, Callable[[Array], Array]]]
    kernels = {"linear": (1, xp.triangle), "cubic": (2, partial(xp.cubic, slope))}
    reach, kernel = chosen("mode", mode, kernels)
    if antialias:  # The kernel widens by 1 / scale, and this is at least that.
        reach *= axis.length // xp.max_size(axis.results - 1, 1) + 1
    positions = xp.floor(sources).unsqueeze(1) + xp.iota([2 * reach], dtype=F32) - (reach - 1)
    distances = positions - sources.unsqueeze(1)
    weights = kernel(distances * xp.minimum(axis.scale, 1) if antialias else distances)
    if exclude_outside:
        weights = xp.where((positions >= 0) & (positions < axis.length), weights, 0)
    if antialias or exclude_outside:
        weights /= xp.total(weights, 1, keep=True)
    return xp.clip(positions.to(I64), 0, axis.length - 1), weights


def _resize(
    x: Array,
    roi: Array | None,
    scales: Array | None,
    sizes: Array | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str | None = None,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    antialias: int = 0,
    exclude_outside: int = 0,
    cubic_coeff_a: float = -0.75,
    extrapolation_value: float = 0,
) -> Array:
    dtype, listed, mapping = (
        x.dtype,
        [d % x.rank for d in axes or range(x.rank)],
        coordinate_transformation_mode,
    )
    counts, factors = _targets(
        [x.shape[d] for d in listed], scales, sizes, keep_aspect_ratio_policy
    )
    crops = mapping == "tf_crop_and_resize" and roi is not None and roi.size != 0
    region = roi if crops and roi is not None else constant(np.repeat([0.0, 1.0], len(listed)))
    edges, is_outside = xp.unstack(region.to(F32), 0), []
    if mode != "nearest":
        x = x.widened() if dtype.is_float else x.to(F32)
    for n, d in enumerate(listed):
        axis = _Axis(x.shape[d], counts[n], factors[n], edges[n], edges[len(listed) + n])
        scale = number_of(axis.scale)
        if scale == 1 and (number_of(axis.start), number_of(axis.end)) == (0, 1):
            continue
        sources = axis.sources(mapping)
        if crops:
            beyond = (sources < 0) | (sources > axis.length - 1)
            is_outside.append(beyond.reshape([axis.results, *[1] * (x.rank - 1 - d)]))
        if mode != "nearest":
            at, weights = _taps(axis, sources, mode, cubic_coeff_a, antialias, exclude_outside)
            x = xp.resample(x, d, at, weights.to(x.dtype))
        elif scale and scale == int(scale) and (mapping, nearest_mode) in _REPEATING:
            copies = x.unsqueeze(d + 1).broadcast(xp.replaced(x.shape, d, axis.length, int(scale)))
            x = copies.reshape(xp.replaced(x.shape, d, axis.results))
        elif nearest_mode is None:  # Before opset 11, an axis that shrinks rounds up.
            x = xp.take(x, xp.where(axis.scale < 1, xp.ceil(sources), sources).to(I64), d)
        else:
            x = xp.take(x, chosen("nearest_mode", nearest_mode, _ROUNDINGS)(sources).to(I64), d)
    if is_outside:
        x = xp.where(reduce(operator.or_, is_outside), extrapolation_value, x)
    return (x if dtype.is_float or mode == "nearest" else xp.rint(x)).to(dtype)


@rule("Upsample")
def upsample(x: Array, scales: Array, *, mode: str) -> Array:
    return _resize(x, None, scales, mode="linear" if mode == "bilinear" else mode)


@rule("Resize")
def resize(
    node: Node, x: Array, roi: Any, scales: Array | None, sizes: Array | None, **attributes: Any
) -> Array:
    if node.opset < 11:  # The second input holds the scales.
        return upsample(x, roi, **attributes)
    return _resize(x, roi, scales, sizes, **attributes)
