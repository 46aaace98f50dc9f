"""Scatter, reduce, sort and contract, each in a few steps over whole arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refc.dialects.core.allowance import spend
from refc.elements import Array

_MOST_IN_SEQUENCE = 16  # So few terms gain nothing from a tree or from BLAS.


def collision_free_rounds(
    shape: Sequence[int], targets: Sequence[Any], target_shape: Sequence[int]
) -> list[tuple[Array, Array]]:
    """Splits a scatter into rounds of flat source and target positions that can go at once.

    `targets` give, over `shape`, an index in each dimension of `target_shape`. Those out of
    range are dropped. Round n holds the nth update of each element, so their order is kept.
    """
    flat, is_inside = np.zeros(shape, np.int64), np.ones(shape, bool)
    for index, size in zip(targets, target_shape, strict=True):
        flat, is_inside = flat * size + index, is_inside & (index >= 0) & (index < size)
    flat = np.reshape(flat, -1)
    sources = np.flatnonzero(is_inside)
    sources = sources[np.argsort(flat[sources], kind="stable")]
    turn = np.arange(len(sources)) - np.searchsorted(flat[sources], flat[sources])
    rounds = np.split(sources[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])
    return [(chosen, flat[chosen]) for chosen in rounds]


def fold(
    combine: Callable[[list[Array], list[Array]], list[Array]],
    initial: Sequence[Array],
    items: Sequence[Array],
) -> list[Array]:
    """Reduces the last dimension of `items` in their order: a few in sequence, more as a tree."""
    if items[0].shape[-1] <= _MOST_IN_SEQUENCE:
        held = [np.broadcast_to(first, items[0].shape[:-1]) for first in initial]
        for k in range(items[0].shape[-1]):
            held = combine(held, [x[..., k] for x in items])
        return held
    items = [
        np.concatenate([np.broadcast_to(first[..., None], (*rest.shape[:-1], 1)), rest], -1)
        for first, rest in zip(initial, items, strict=True)
    ]
    while (count := items[0].shape[-1]) > 1:
        paired = count - count % 2
        merged = combine([x[..., 0:paired:2] for x in items], [x[..., 1:paired:2] for x in items])
        items = [
            np.concatenate([m, x[..., paired:]], -1) for m, x in zip(merged, items, strict=True)
        ]
    return [x[..., 0] for x in items]


def merge_sort(
    precedes: Callable[[list[Array], list[Array]], Array], items: Sequence[Array]
) -> list[Array]:
    """Sorts `items` together along their last dimension. Equal elements keep their order."""

    def take(at: Array) -> list[Array]:
        return [np.take_along_axis(x, at, -1) for x in items]

    shape, run = items[0].shape, 1
    length = shape[-1]
    spend(4 * math.prod(shape) * length.bit_length() ** 2)  # Each probe reads all the indices.
    position = np.broadcast_to(np.arange(length), shape)
    while run < length:
        # Each element moves past those of the neighbouring run that go before it: a bisection.
        is_left = position // run % 2 == 0
        first = np.minimum((position // run ^ 1) * run, length)
        low, high = first, np.minimum(first + run, length)
        for _ in range(run.bit_length()):
            middle = (low + high) // 2
            other = np.minimum(middle, length - 1)
            right, left = np.where(is_left, other, position), np.where(is_left, position, other)
            goes_before = (low < high) & (precedes(take(right), take(left)) == is_left)
            low, high = np.where(goes_before, middle + 1, low), np.where(goes_before, high, middle)
        target = position // (2 * run) * (2 * run) + position % run + low - first
        # An inconsistent comparator can send two to one place; sorting keeps this a permutation.
        items = take(np.argsort(target, -1, kind="stable"))
        run *= 2
    return list(items)


def sort_along(
    precedes: Callable[[list[Array]], Array], arrays: Sequence[Array], axis: int
) -> list[Array]:
    """Sorts arrays together, stably. `precedes` takes two elements of each."""

    def on_sides(left: list[Array], right: list[Array]) -> Array:
        return precedes([x for pair in zip(left, right, strict=True) for x in pair])

    rows = merge_sort(on_sides, [np.moveaxis(x, axis, -1) for x in arrays])
    return [np.moveaxis(row, -1, axis) for row in rows]


def _matmul(lhs: Array, rhs: Array) -> Array:
    """Multiplies matrices. BLAS would fuse complex products, and differently on each machine."""
    if lhs.dtype.kind != "c" or lhs.shape[-1] > _MOST_IN_SEQUENCE:
        return np.asarray(lhs @ rhs)
    total = np.zeros((*lhs.shape[:-1], rhs.shape[-1]), lhs.dtype)
    for k in range(lhs.shape[-1]):
        x, y = lhs[:, :, k, None], rhs[:, None, k, :]
        total.real += x.real * y.real - x.imag * y.imag
        total.imag += x.real * y.imag + x.imag * y.real
    return total


def contract(
    lhs: Array, lhs_loops: Sequence[int], rhs: Array, rhs_loops: Sequence[int], kept: Sequence[int]
) -> Array:
    """Computes an einsum as one batched matmul. A loop that is not `kept` is in both operands."""
    sizes = dict(zip((*lhs_loops, *rhs_loops), (*lhs.shape, *rhs.shape), strict=True))
    batch = [loop for loop in kept if loop in lhs_loops and loop in rhs_loops]
    rows = [loop for loop in kept if loop not in rhs_loops]
    columns = [loop for loop in kept if loop not in lhs_loops]
    summed = [loop for loop in lhs_loops if loop not in kept]

    def matrices(x: Array, loops: Sequence[int], *groups: list[int]) -> Array:
        x = x.transpose([loops.index(loop) for group in groups for loop in group])
        return x.reshape([math.prod(sizes[loop] for loop in group) for group in groups])

    total = _matmul(
        matrices(lhs, lhs_loops, batch, rows, summed),
        matrices(rhs, rhs_loops, batch, summed, columns),
    )
    order = batch + rows + columns
    return total.reshape([sizes[loop] for loop in order]).transpose(list(map(order.index, kept)))
