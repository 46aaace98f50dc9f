"""This pass lets `cholesky` and `triangular_solve` use the kernels for small matrices.

Without it they become loops over blocks of rows, which any compiler of linalg can read, but which
take several dispatches for each row. The pass marks the ops, and `convert-to-linalg` then lowers
those whose matrices are small to `linalg_ext.small_matrices`:

    stablehlo.cholesky %a    ->    stablehlo.cholesky %a {refc.routine = true}
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects.core.kinds import FLAG
from refc.dialects.core.op import walk
from refc.dialects.stablehlo.triangular import Triangular


def solve_by_routines(module: ModuleOp) -> None:
    """Marks each Cholesky factorisation and triangular solve to be one kernel, if it is small."""
    for op in walk(module):
        if isinstance(op, Triangular):
            op.properties["refc.routine"] = FLAG.encode(True)
