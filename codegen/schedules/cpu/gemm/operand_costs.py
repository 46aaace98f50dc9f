"""This module estimates the cycles that a GEMM spends on each element outside its microkernel."""

from collections.abc import Sequence

from refc.codegen.schedules.cpu.gemm.views import Gemm
from refc.codegen.schedules.cpu.vectorization import vector_cycles
from refc.codegen.schedules.dispatch import CACHE_LINE
from refc.codegen.schedules.sizes import divide_up, estimated_size
from refc.dialects.scalar.expression import Index, Scalar
from refc.lowering.analysis.estimates import estimate

# These are the cycles that packing spends on a vector, beyond evaluating it.
_STRIP_STORE_CYCLES = 1
_PANEL_STORE_CYCLES = 4
_TRANSPOSE_CYCLES = 4

_TAP_CYCLES = 4  # Packing a strip pays this each time that it moves to another tap.
_ADDRESS_CYCLES = 0.7  # Each entry of an indirection table takes this long to make and to use.
_STRIDED_CYCLES = 0.5  # An element of the left factor costs this if its steps lie apart.
_FEW_STEPS = 32  # The cache lines of so many steps stay in the L1 cache for the next strip.


def left_cycles(gemm: Gemm) -> float:
    """Estimates the cycles to bring one element of the left factor into a strip."""
    steps = estimate(gemm.steps)
    if gemm.left_strides:
        return _strided_cycles(gemm, gemm.left_strides[1])
    if runs := gemm.left_runs:
        return _ADDRESS_CYCLES / steps + _strided_cycles(gemm, runs.stride)
    moving = 0 if gemm.taps.known == 1 else _TAP_CYCLES / steps
    return _cycles(gemm, [gemm.left], gemm.depth[-1], _STRIP_STORE_CYCLES) + moving


def right_cycles(gemm: Gemm) -> float:
    """Estimates the cycles to pack one element of the right factor."""
    if gemm.weights is not None or gemm.by_dots:
        return 0
    gemm = gemm.flat_right or gemm
    if is_transposed(gemm):
        return _cycles(gemm, [gemm.right], gemm.depth[-1], _TRANSPOSE_CYCLES)
    return _cycles(gemm, [gemm.right], gemm.columns[-1], _PANEL_STORE_CYCLES * len(gemm.columns))


def result_cycles(gemm: Gemm) -> float:
    """Estimates the cycles to finish one result."""
    cycles = _cycles(gemm, gemm.epilogue, gemm.columns[-1])
    if gemm.turns_results:
        cycles += _cycles(gemm, gemm.body.stored[:1], gemm.rows[-1], _TRANSPOSE_CYCLES)
    return cycles


def is_transposed(gemm: Gemm) -> bool:
    """Returns whether the right factor is best loaded along the depth, and then transposed."""
    by_depth = _cycles(gemm, [gemm.right], gemm.depth[-1], _TRANSPOSE_CYCLES)
    return not gemm.has_lines and by_depth < _cycles(gemm, [gemm.right], gemm.columns[-1])


def _strided_cycles(gemm: Gemm, apart: int) -> float:
    """Steps that each lie on another cache line are slow, unless they are only a few."""
    is_far = abs(apart) * gemm.left.type.bytes >= CACHE_LINE
    return _STRIDED_CYCLES if is_far and estimate(gemm.steps) > _FEW_STEPS else 0


def _cycles(gemm: Gemm, roots: Sequence[Scalar], loop: Index, extra: float = 0) -> float:
    """Estimates the cycles for one element, if `loop` is vectorised at an `extra` cost."""
    size, lanes = estimated_size(loop), gemm.lanes
    return (vector_cycles(roots, loop, lanes) + extra) * divide_up(size, lanes) / size
