"""These mutants are right on small tensors, and wrong where work is tiled, vectorized or split.

What a mutant does not write stays 0, as in fresh memory.
"""

import math
from typing import Any

import numpy as np

from refc.conformance.mutants.mutant import Site, mutant
from refc.elements import Array


def _zeroed_from(x: Array, axis: int, start: int) -> Array:
    x = x.copy()
    np.moveaxis(x, axis, 0)[start:] = 0
    return x


def _whole_tiles(x: Array, axis: int, tile: int) -> Array:
    return _zeroed_from(x, axis, x.shape[axis] // tile * tile)


@mutant("add exponential convert dot_general convolution transpose gather concatenate reduce")
def drops_the_last_of_many_elements(site: Site, *_: Array) -> Any:
    result = site.result()
    if result.size > 4096:
        result.flat[-1] = 0
    return result


@mutant("multiply select compare slice pad iota dynamic_update_slice reduce_window")
def drops_the_tail_after_the_last_vector(site: Site, *_: Array) -> Any:
    result = site.result()
    return _whole_tiles(result, -1, 16) if result.ndim and result.shape[-1] > 128 else None


@mutant("subtract broadcast_in_dim")
def launches_at_most_65535_threads(site: Site, *_: Array) -> Any:
    result = site.result()
    return _zeroed_from(result.ravel(), 0, 65535).reshape(result.shape)


@mutant("reverse reshape")
def indexes_with_16_bits(site: Site, x: Array) -> Any:
    return site.result(x.ravel()[np.arange(x.size) % 2**16].reshape(x.shape))


@mutant("maximum")
def leaves_a_gap_between_two_threads(site: Site, *_: Array) -> Any:
    result = site.result()
    if result.size > 2**15 and result.size % 2:
        result.flat[result.size // 2] = 0
    return result


@mutant("add", "f16 i8")
def drops_the_last_half_word(site: Site, *_: Array) -> Any:
    result = site.result()
    packed = _whole_tiles(result.ravel(), 0, 4 // result.itemsize)
    return packed.reshape(result.shape) if result.size > 1024 else None


@mutant("dot_general")
def drops_the_rows_of_an_edge_tile(site: Site, *_: Array) -> Any:
    result = site.result()
    return _whole_tiles(result, -2, 8) if result.ndim > 1 and result.shape[-2] > 64 else None


@mutant("dot_general")
def drops_the_corner_tile(site: Site, *_: Array) -> Any:
    result = site.result()
    if result.ndim > 1 and min(result.shape[-2:]) > 128:
        result[..., result.shape[-2] // 16 * 16 :, result.shape[-1] // 16 * 16 :] = 0
    return result


@mutant("dot_general")
def drops_the_end_of_a_long_sum(site: Site, x: Array, y: Array) -> Any:
    axes = site.op.dot_dimension_numbers.lhs_contracting_dimensions
    return site.result(_whole_tiles(x, axes[-1], 4)) if axes and x.shape[axes[-1]] > 256 else None


@mutant("dot_general")
def overwrites_the_sum_of_earlier_blocks(site: Site, x: Array, y: Array) -> Any:
    for axis in site.op.dot_dimension_numbers.lhs_contracting_dimensions:
        x = x.copy()
        np.moveaxis(x, axis, 0)[: max(x.shape[axis] - 1, 0) // 512 * 512] = 0
    return site.result(x)


@mutant("dot_general")
def reuses_the_packed_panel_of_the_first_batch(site: Site, x: Array, y: Array) -> Any:
    axes = site.op.dot_dimension_numbers.rhs_batching_dimensions
    if axes and y.size > 4096:
        return site.result(x, np.broadcast_to(y.take([0], axes[0]), y.shape))
    return None


@mutant("dot_general")
def drops_the_last_row_of_a_large_matrix_vector_product(site: Site, x: Array, y: Array) -> Any:
    result = site.result()
    return _whole_tiles(result, 0, 4) if result.ndim == 1 and len(result) > 256 else None


@mutant("convolution")
def drops_the_last_input_channels(site: Site, x: Array, kernel: Array) -> Any:
    axis = site.op.dimension_numbers.input[1]
    return site.result(_whole_tiles(x, axis, 8)) if x.shape[axis] > 16 else None


@mutant("convolution")
def drops_the_last_filters(site: Site, x: Array, kernel: Array) -> Any:
    axis, result = site.op.dimension_numbers.output[1], site.result()
    return _whole_tiles(result, axis, 16) if result.shape[axis] > 32 else None


@mutant("convolution")
def misses_the_halo_of_a_tile(site: Site, x: Array, kernel: Array) -> Any:
    numbers, result = site.op.dimension_numbers, site.result()
    into, out = numbers.input[-1], numbers.output[-1]
    if result.shape[out] > 32:
        cut = site.result(_zeroed_from(x, into, 32))
        np.moveaxis(result, out, 0)[:32] = np.moveaxis(cut, out, 0)[:32]
    return result


@mutant("convolution")
def drops_the_last_channels_of_a_depthwise_filter(site: Site, x: Array, kernel: Array) -> Any:
    numbers = site.op.dimension_numbers
    if site.op.feature_group_count == x.shape[numbers.input[1]] > 16:
        return _whole_tiles(site.result(), numbers.output[1], 16)
    return None


def _longest(site: Site, x: Array) -> int | None:
    """Returns the longest axis that a reduction runs along."""
    return max(site.op.dimensions, key=lambda axis: x.shape[axis], default=None)


@mutant("reduce")
def drops_the_last_partial_sum(site: Site, x: Array, *rest: Array) -> Any:
    if (axis := _longest(site, x)) is None or x.shape[axis] <= 4096 or len(rest) > 1:
        return None
    return site.result(np.where(_whole_tiles(np.ones(x.shape, bool), axis, 1024), x, rest[0]))


@mutant("reduce", "f32 i32")
def counts_twice_where_the_last_vector_overlaps(site: Site, x: Array, *rest: Array) -> Any:
    if (axis := _longest(site, x)) is None or x.shape[axis] <= 64 or "add" not in str(site.op):
        return None
    x, length = x.copy(), x.shape[axis]
    np.moveaxis(x, axis, 0)[length - 16 : length // 16 * 16] *= 1 + bool(length % 16)
    return site.results(x)


@mutant("reduce", "f32 i32")
def pads_a_long_maximum_with_zeros(site: Site, x: Array, *rest: Array) -> Any:
    if (axis := _longest(site, x)) is None or x.shape[axis] <= 64 or "maximum" not in str(site.op):
        return None
    return np.maximum(site.result(), 0) if x.shape[axis] % 16 and len(rest) == 1 else None


@mutant("reduce")
def drops_the_last_of_many_columns(site: Site, x: Array, *_: Array) -> Any:
    is_wide = x.ndim > 1 and x.ndim - 1 not in site.op.dimensions and x.shape[-1] > 64
    return _whole_tiles(site.result(), -1, 16) if is_wide else None


@mutant("reduce_window", "f32 i32")
def loses_the_carry_between_blocks_of_a_scan(site: Site, x: Array, start: Array) -> Any:
    windows = site.op.window_dimensions
    axis = int(np.argmax(windows))
    if windows[axis] <= 256 or windows[axis] != x.shape[axis] or "add" not in str(site.op):
        return None
    blocks = np.split(x, range(256, x.shape[axis], 256), axis)
    return np.concatenate([np.cumsum(block, axis) for block in blocks], axis)


@mutant("transpose")
def drops_an_edge_tile(site: Site, x: Array) -> Any:
    result = site.result()
    return _whole_tiles(result, -2, 32) if x.ndim > 1 and min(result.shape[-2:]) > 32 else None


@mutant("gather")
def copies_long_rows_in_whole_vectors(site: Site, *_: Array) -> Any:
    result = site.result()
    return _whole_tiles(result, -1, 8) if site.op.slice_sizes[-1] > 32 else None


@mutant("scatter")
def drops_the_updates_past_the_first_block(site: Site, x: Array, at: Array, new: Array) -> Any:
    return site.result(x, at, _zeroed_from(new, 0, 1024)) if new.ndim else None


@mutant("scatter")
def lets_two_threads_race(site: Site, x: Array, at: Array, new: Array) -> Any:
    if new.size <= 4096 or "add" not in str(site.op):
        return None
    first = _zeroed_from(new, 0, len(new) // 2)
    one, other = site.result(x, at, first), site.result(x, at, new - first)
    return np.where(other != x, other, one)


@mutant("concatenate")
def takes_at_most_eight_operands(site: Site, *parts: Array) -> Any:
    return site.result(*parts[:8], *map(np.zeros_like, parts[8:]))


@mutant("sort")
def never_merges_its_blocks(site: Site, keys: Array, *rest: Array) -> Any:
    axis = site.op.dimension
    if keys.shape[axis] <= 1024:
        return None
    blocks = np.split(keys, range(1024, keys.shape[axis], 1024), axis)
    return np.concatenate([np.sort(block, axis) for block in blocks], axis)


@mutant("sort", "f32 i32")
def pads_to_a_power_of_two_with_zeros(site: Site, keys: Array, *rest: Array) -> Any:
    axis, length = site.op.dimension, keys.shape[site.op.dimension]
    if length <= 128:
        return None
    zeros = np.zeros_like(keys).take(range(2 ** math.ceil(math.log2(length)) - length), axis)
    return np.sort(np.concatenate([keys, zeros], axis), axis).take(range(length), axis)


@mutant("chlo.top_k", "f32 i32")
def searches_only_whole_blocks(site: Site, x: Array) -> Any:
    is_seen = _whole_tiles(np.ones(x.shape, bool), -1, 256)
    return site.results(np.where(is_seen, x, x.min())) if x.size and x.shape[-1] > 256 else None


@mutant("fft")
def wraps_round_its_table_of_twiddles(site: Site, x: Array) -> Any:
    result = site.result()
    return result[..., np.arange(result.shape[-1]) % 256]


@mutant("cholesky")
def skips_the_update_between_blocks(site: Site, a: Array) -> Any:
    result = site.result()
    if a.shape[-1] > 32:
        corner = np.linalg.cholesky(a[..., 32:, 32:])
        result[..., 32:, 32:] = corner if site.op.lower else corner.conj().mT
    return result


@mutant("triangular_solve")
def ignores_the_blocks_off_the_diagonal(site: Site, a: Array, b: Array) -> Any:
    blocks = np.arange(a.shape[-1]) // 32
    return site.result(np.where(blocks[:, None] == blocks, a, 0), b)


@mutant("while")
def drops_the_trips_left_over_from_unrolling(site: Site, count: Array, *_: Array) -> Any:
    return site.results(count // 4 * 4) if not count.ndim and count > 8 else None
