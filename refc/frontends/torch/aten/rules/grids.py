"""Lowers `grid_sample` in two and three dimensions, and its gradients."""

from functools import reduce
from operator import add, mul
from typing import Any

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, grids
from refc.frontends.torch.aten.registry import rule

rule("grid_sampler_2d", "grid_sampler_3d")(grids.grid_sample)


@rule("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sample_backward(gradient: Array, x: Array, grid: Array, *options: Any) -> list[Array]:
    gradient = gradient.widened().swap(0, 1)
    d_x = xp.full(x.shape, 0, gradient.dtype)
    d_coordinates = [xp.full(grid.shape[:-1], 0, gradient.dtype)] * (x.rank - 2)
    for taps, positions, is_inside in grids.corners(x, grid, *options[:3]):
        shares = gradient * reduce(mul, (tap.weight for tap in taps))
        d_x = xp.scatter(d_x, positions, shares, add, first=1, batch_axes=[0])
        d_weight = xp.total(gradient * grids.read(x, positions, is_inside), 0)
        for d in range(len(taps)):
            factors = (tap.slope if n == d else tap.weight for n, tap in enumerate(taps))
            d_coordinates[d] += reduce(mul, factors, d_weight)
    return [d_x, xp.stack(d_coordinates[::-1], -1)]
