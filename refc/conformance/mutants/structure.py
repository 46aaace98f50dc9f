"""These mutants mistake an op's indices, its attributes or its order of work."""

from typing import Any

import numpy as np

from refc.conformance.mutants.mutant import Site, mutant
from refc.elements import Array


@mutant("gather")
def wraps_negative_indices(site: Site, x: Array, at: Array) -> Any:
    wide = at.astype(np.int64)
    return site.result(x, np.where(wide < 0, wide % max(len(x), 1), wide))


@mutant("gather dynamic_slice")
def truncates_indices_to_32_bits(site: Site, x: Array, *indices: Array) -> Any:
    return site.result(x, *(at.astype(np.int32) if at.itemsize > 4 else at for at in indices))


@mutant("dynamic_update_slice")
def skips_an_update_that_is_out_of_bounds(site: Site, x: Array, new: Array, *at: Array) -> Any:
    is_inside = all(0 <= int(i) <= n - m for i, n, m in zip(at, x.shape, new.shape, strict=True))
    return None if is_inside else x


@mutant("scatter")
def clamps_its_indices(site: Site, x: Array, at: Array, new: Array) -> Any:
    return site.result(x, np.maximum(at, 0))


@mutant("scatter", "f32 i32")
def keeps_one_of_the_updates_that_collide(site: Site, x: Array, at: Array, new: Array) -> Any:
    if "add" not in str(site.op):
        return None
    hits = site.result(np.zeros_like(x), at, np.ones_like(new))
    return np.where(
        abs(hits) > 1, x + (site.result() - x) / np.where(hits == 0, 1, hits), site.result()
    )


@mutant("convolution")
def flips_the_kernel(site: Site, x: Array, kernel: Array) -> Any:
    return site.result(x, np.flip(kernel, site.op.dimension_numbers.kernel[2:]))


@mutant("convolution")
def ignores_window_reversal(site: Site, *_: Array) -> Any:
    return site.result(window_reversal=())


@mutant("convolution reduce_window")
def swaps_low_and_high_padding(site: Site, *_: Array) -> Any:
    return site.result(padding=tuple((high, low) for low, high in site.op.padding))


@mutant("convolution")
def gives_each_group_the_first_one_s_input(site: Site, x: Array, kernel: Array) -> Any:
    axis, groups = site.op.dimension_numbers.input[1], site.op.feature_group_count
    return site.result(np.concatenate([np.split(x, groups, axis)[0]] * groups, axis))


@mutant("dot_general", "f32")
def skips_products_with_zero(site: Site, x: Array, y: Array) -> Any:
    has_nan = site.result(np.isnan(x), y != 0) + site.result(x != 0, np.isnan(y))
    return np.where(has_nan, np.nan, site.result(*(np.where(z != z, 0, z) for z in (x, y))))


@mutant("dot_general reduce", "f32")
def leaves_an_empty_sum_unwritten(site: Site, x: Array, *_: Array) -> Any:
    return None if x.size else 7


@mutant("dot_general", "complex<f32>")
def conjugates_its_first_operand(site: Site, x: Array, y: Array) -> Any:
    return site.result(x.conj())


@mutant("dot_general")
def pairs_contracted_dimensions_in_sorted_order(site: Site, x: Array, y: Array) -> Any:
    numbers = site.op.dot_dimension_numbers
    axes = numbers.rhs_contracting_dimensions
    paired = [axes[n] for n in np.argsort(numbers.lhs_contracting_dimensions)]
    moved = np.moveaxis(y, sorted(axes), paired)
    return site.result(x, moved.reshape(y.shape))


@mutant("reduce reduce_window", "f32")
def drops_nan_from_a_maximum(site: Site, x: Array, *rest: Array) -> Any:
    return site.results(np.where(x != x, -np.inf, x)) if "maximum" in str(site.op) else None


@mutant("reduce_window", "f32")
def starts_a_maximum_from_zero(site: Site, x: Array, start: Array) -> Any:
    return site.result(x, 0)


@mutant("select_and_scatter")
def selects_the_least(site: Site, x: Array, *_: Array) -> Any:
    return site.result(x.max(initial=0) - x)


@mutant("sort")
def is_not_stable(site: Site, *operands: Array) -> Any:
    return site.results(*(np.flip(x, site.op.dimension) for x in operands))


@mutant("sort", "f32")
def sorts_floats_by_their_bits(site: Site, keys: Array, *_: Array) -> Any:
    return np.sort(keys.view(np.int32), site.op.dimension).view(np.float32)


@mutant("chlo.top_k")
def prefers_the_later_of_equals(site: Site, x: Array) -> Any:
    values, places = site.results(x[..., ::-1])
    return [values, x.shape[-1] - 1 - places]


@mutant("transpose")
def applies_the_inverse_permutation(site: Site, x: Array) -> Any:
    return x.transpose(np.argsort(site.op.permutation)).reshape(site.result().shape)


@mutant("broadcast_in_dim")
def assumes_sorted_dimensions(site: Site, x: Array) -> Any:
    order = np.argsort(site.op.broadcast_dimensions)
    return site.result(x.reshape([x.shape[d] for d in order]).transpose(np.argsort(order)))


@mutant("slice")
def ignores_strides(site: Site, x: Array) -> Any:
    spans = zip(site.op.start_indices, site.result().shape, strict=True)
    return x[tuple(slice(start, start + size) for start, size in spans)]


@mutant("pad")
def pads_with_zeros(site: Site, x: Array, value: Array) -> Any:
    return site.result(x, 0)


@mutant("reverse")
def reverses_only_one_dimension(site: Site, x: Array) -> Any:
    return site.result(dimensions=site.op.dimensions[:1])


@mutant("iota")
def counts_along_the_last_dimension(site: Site) -> Any:
    return np.arange(site.result().shape[-1])


@mutant("while")
def tests_its_condition_last(site: Site, count: Array, *_: Array) -> Any:
    return site.results(np.maximum(count, 1))


@mutant("while")
def overwrites_a_carried_value_that_it_still_needs(site: Site, *carried: Array) -> Any:
    count, *rest = site.results()
    is_alike = len(rest) == 2 and rest[0].shape == rest[1].shape and carried[0] > 0
    return [count, carried[2], carried[2]] if is_alike else None


@mutant("fft")
def does_not_scale_the_inverse(site: Site, x: Array) -> Any:
    return site.result() * np.prod(site.op.fft_length) if site.op.fft_type[0] == "I" else None


@mutant("triangular_solve")
def reads_a_unit_diagonal(site: Site, *_: Array) -> Any:
    return site.result(unit_diagonal=False)


@mutant("triangular_solve", "complex<f32>")
def transposes_without_conjugating(site: Site, *_: Array) -> Any:
    return site.result(transpose_a="TRANSPOSE") if site.op.transpose_a == "ADJOINT" else None


@mutant("batch_norm_inference", "f32")
def adds_epsilon_after_the_root(site: Site, *operands: Array) -> Any:
    *others, variance = operands
    return site.result(*others, (np.sqrt(variance) + site.op.epsilon) ** 2 - site.op.epsilon)


@mutant("batch_norm_training", "f32")
def gives_the_unbiased_variance(site: Site, x: Array, scale: Array, offset: Array) -> Any:
    result, mean, variance = site.results()
    count = x.size // scale.size
    return [result, mean, variance * count / (count - 1)]
