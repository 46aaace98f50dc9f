"""This pass gives LAPACK its matrices column by column, so that native code can call it directly.

The transposes are ordinary maps. They fuse with whatever computes an operand or reads a result, and
cancel between two calls:

                                                     %t = transpose %a
    %lu, ... = host_call @lapack_sgetrf_ffi(%a)  ->  %u, ... = host_call @lapack_sgetrf(%t)
                                                     %lu = transpose %u
"""

from collections.abc import Sequence
from typing import TypeVar

from refc.dialects import flow
from refc.dialects.core.constraints import rank_of
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import element_of
from refc.dialects.scalar.expression import Index, Scalar, complex_of, read, select
from refc.host.calls import is_registered
from refc.host.lapack import PACKING_PAIRS, ROW_MAJOR
from refc.host.lapack.conventions import ROUTINES
from refc.lowering.cleanup import op_pass
from refc.lowering.linalg.builder import Builder
from refc.lowering.rewriting import replace

T = TypeVar("T")


@op_pass
def transpose_for_lapack(op: Op) -> None:
    """Transposes the matrices around each call of LAPACK, which native code can then make."""
    if not (isinstance(op, flow.HostCall) and op.target.endswith(ROW_MAJOR) and op.ins):
        return
    routine = ROUTINES.get(target := op.target.removesuffix(ROW_MAJOR))
    if routine is None or is_registered(op.target):
        return
    b, rank = Builder(op), max(2, *map(rank_of, op.ins))

    def is_turned(value: Value) -> bool:
        return rank_of(value) == rank and not routine.takes_rows

    def is_packed(value: Value) -> bool:
        is_real = target in PACKING_PAIRS and len(op.results) > 1
        return is_real and is_turned(value) and element_of(value).is_complex

    outs = [
        (
            _swapped(b.shape(x)) if is_turned(x) else b.shape(x),
            element_of(x).part if is_packed(x) else element_of(x),
        )
        for x in op.results
    ]
    ins = [_transposed(b, x) if is_turned(x) else x for x in op.ins]
    results = list(b.host_call(target, ins, outs, op.config))
    for n, old in enumerate(op.results):
        if is_packed(old):
            results[n] = _unpacked(b, results[n], results[1])
        results[n] = _transposed(b, results[n]) if is_turned(old) else results[n]
    replace(op, results)


def _swapped(items: Sequence[T]) -> list[T]:
    return [*items[:-2], items[-1], items[-2]]


def _transposed(b: Builder, value: Value) -> Value:
    return b.tabulate(_swapped(b.shape(value)), lambda *index: read(value, _swapped(index)))


def _unpacked(b: Builder, vectors: Value, imaginary: Value) -> Value:
    """Of a conjugate pair, the first has the positive eigenvalue, and holds the real part."""

    def element(*index: Index) -> Scalar:
        *batch, j, i = index
        before, own, after = (read(vectors, [*batch, j + step, i]) for step in (-1, 0, 1))
        sign = read(imaginary, [*batch, j])
        imag = select(sign > 0, after, select(sign < 0, -own, 0))
        return complex_of(select(sign < 0, before, own), imag)

    return b.tabulate(b.shape(vectors), element)
