"""This schedule runs a convolution of 3x3 filters by Winograd's minimal filtering algorithm.

The direct sum spends 144 multiply-adds on a tile of 4x4 results, for each channel and filter. After
a linear transform of the pixels and of the weights, 36 suffice. The sum over the channels then
becomes 36 matrix products, which the GEMM's microkernel computes:

    for y, x, k:                              for each block of tiles, and each panel of filters:
      for i, j, c:                              for each block of channels:
        r += a[y+i, x+j, c] * w[i, j, c, k]  ->   v[p, tile, c] = transform(6x6 pixels of a)
      out[y, x, k] = epilogue(r)                  u[p, c, k] = transform(3x3 weights of w)
                                                  for p in range(36): m[p] += v[p] @ u[p]
                                                out[tile] = epilogue(inverse(m[:, tile]))

Even constant filters are transformed in each call. They would grow fourfold, and where filters are
large, reading that much from memory takes longer than computing it in the cache. A tile whose
results are in doubt is summed again directly. `spec/numerics.md` gives the error.

| Module                | Its job                                                |
| --------------------- | ------------------------------------------------------ |
| `convolution`         | finds the roles of a contraction's loops               |
| `costs`, `planning`   | choose the tiles and the division of the work          |
| `unit`, `factors`     | emit the loops above                                   |
| `transforms`          | emits the three transforms                             |
| `pixels`, `planar`    | read patches of the image, and write tiles of results  |
| `filters`             | reads the weights                                      |
| `few_tiles`           | transforms the weights in registers, for a small image |
| `results`, `doubts`   | test a tile's results, and sum them directly if needed |
"""

from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.winograd.convolution import as_convolution
from refc.codegen.schedules.cpu.winograd.filters import FilterSource
from refc.codegen.schedules.cpu.winograd.planning import Planner
from refc.codegen.schedules.cpu.winograd.unit import Unit
from refc.codegen.schedules.selection import Schedule
from refc.dialects.flow import DispatchKind
from refc.dialects.iree.hints import HIGHEST_PRECISION

_MIN_SPEEDUP = 1.1  # A smaller gain is not worth the larger error.
_MIN_DIRECT_CYCLES = 150_000  # Less work than this does not repay compiling a longer kernel.
# A hint or a tuning file that sets any other choice is meant for the direct sum.
_OWN_CHOICES = ("winograd", "prefetch", "tasks")


def match(dispatch: CpuDispatch) -> Planner | None:
    if not dispatch.machine.has_fma or any(HIGHEST_PRECISION in x.attributes for x in dispatch.ops):
        return None
    conv = as_convolution(dispatch.uncoalesced_body)
    return Planner(FilterSource(dispatch, conv), dispatch.machine) if conv else None


def beats_direct_sum(dispatch: CpuDispatch, planner: Planner) -> bool:
    is_free = all(name.startswith(_OWN_CHOICES) for name in dispatch.choices.wanted)
    return is_free and planner.direct_cycles > _MIN_DIRECT_CYCLES and planner.speedup > _MIN_SPEEDUP


def emit(dispatch: CpuDispatch, planner: Planner) -> None:
    unit = Unit(dispatch, planner.plan(dispatch.choices))
    with dispatch.distribute(unit.counts, unit.cycles) as index:
        unit.emit(index)


SCHEDULE = Schedule(
    DispatchKind.CONTRACTION,
    match,
    emit,
    switch="winograd",
    inner_switches=("prefetch",),
    is_profitable=beats_direct_sum,
)
