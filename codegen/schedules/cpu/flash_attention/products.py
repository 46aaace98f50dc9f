"""This module multiplies a small matrix by a panel of queries, a register tile at a time.

The products are short and their operands are in the L1 cache. So the loop is emitted in place, with
constant strides, where a call of the GEMM's microkernel would cost a tenth of the time.
"""

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.cpu.flash_attention.staging import Matrix
from refc.codegen.schedules.cpu.flash_attention.tiling import Tiling
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32
from refc.dialects.scalar.expression import FALSE, TRUE, Index, constant, fma


def multiply(
    b: KernelBuilder,
    tiling: Tiling,
    tile_rows: int,
    left: Matrix,
    right: Value,
    target: Value,
    rows: Index,
    depth: Index,
    queries: Index,
    adds: bool = False,
) -> None:
    """Sets the panel `target` to `left` times the panel `right`, or `adds` that to it.

    Whole tiles are read and written. A last panel of few `queries` takes only one vector.
    """
    width, is_narrow = tiling.width, queries <= tiling.lanes
    cases = {width: TRUE}
    if width > tiling.lanes:
        cases = {tiling.lanes: is_narrow, width: ~is_narrow}
    for lanes, applies in cases.items():
        if applies is FALSE:
            continue
        with b.when(applies), b.loop("row", 0, rows, tile_rows) as first:
            start, tile = b.offset(left.pointer, first * left.row), b.offset(target, first * width)
            sums = [b.variable(constant(0, F32), "sum", lanes) for _ in range(tile_rows)]
            with b.loop("k", 0, depth) as k:
                line, column = b.load(right, k * width, lanes), b.offset(start, k * left.step)
                for i, total in enumerate(sums):
                    factor, old = b.load(column, i * left.row), total.get()
                    total.set(fma(factor, line, old) if tiling.has_fma else factor * line + old)
            for i, total in enumerate(sums):
                new = total.get() + b.load(tile, i * width, lanes) if adds else total.get()
                b.store(tile, i * width, new, lanes)
