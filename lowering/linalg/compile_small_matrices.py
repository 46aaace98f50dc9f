"""This pass compiles LAPACK's routines on small matrices, so that the host need not call them.

LAPACK takes one matrix at a time, and spends longer on entering a routine than on a small matrix.
A kernel works on a vector of matrices at once, needs no SciPy, and runs on any device:

    flow.host_call(%a : tensor<1000x4x4xf32>)    ->    linalg_ext.small_matrices(%a)
      target = "lapack_sgetrf_ffi"                       target = "lapack_sgetrf_ffi"

One tiny matrix in a loop is unrolled into maps instead, which can join the loop's own kernel.
"""

from refc.dialects import flow
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import compatible, element_of, type_of
from refc.dialects.linalg.routines import Problem
from refc.dialects.scalar.expression import constant
from refc.host import calls
from refc.lowering.cleanup import op_pass
from refc.lowering.linalg.builder import Builder
from refc.lowering.linalg.builder.routines import emit_routine, small_problem
from refc.lowering.rewriting import replace


@op_pass
def compile_small_matrices(op: Op) -> None:
    """Replaces a call of LAPACK on small matrices by a kernel, or by maps."""
    if not isinstance(op, flow.HostCall) or calls.is_registered(op.target):
        return
    problem = small_problem(op.target, op.config, op.ins)
    if problem is None or not _gives_results_of(op, problem):
        return
    b = Builder(op)
    computed = iter(emit_routine(b, problem, op.ins))
    results = [
        b.reshape(next(computed), b.shape(old), old.type) if part.is_computed else _zeros(b, old)
        for old, part in zip(op.results, problem.results, strict=True)
    ]
    replace(op, results)


def _gives_results_of(op: flow.HostCall, problem: Problem) -> bool:
    """Returns whether the call declares LAPACK's results. The host reports one that does not."""
    batch = type_of(op.ins[0]).shape[:-2]
    return len(op.results) == len(problem.results) and all(
        element_of(x) is part.type and compatible(type_of(x).shape, (*batch, *part.shape))
        for x, part in zip(op.results, problem.results, strict=True)
        if part.is_computed
    )


def _zeros(b: Builder, like: Value) -> Value:
    return b.tabulate(b.shape(like), lambda *_: constant(0, element_of(like)))
