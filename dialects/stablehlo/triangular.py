"""This module defines `cholesky` and `triangular_solve`.

Floats narrower than f32 are computed in f32.
"""

from typing import Any

import numpy as np
from xdsl.ir import Operation

from refc.dialects.core.constraints import rank_of, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG
from refc.dialects.core.op import Op, Operand, Property
from refc.dialects.core.types import compatible
from refc.dialects.linalg.routines import meanings
from refc.dialects.scalar.primitives import converted
from refc.dialects.stablehlo.attributes import enumeration
from refc.dialects.stablehlo.common import same_baseline, same_baseline_type
from refc.elements import Array

TRANSPOSE = enumeration("transpose", "TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")


class Triangular(Op):
    """Only the triangle of `a` that `lower` names has any effect."""

    takes_per_axis = False
    a = Operand()
    # This changes only how the op is lowered.
    by_routine = Property(FLAG, default=False, key="refc.routine")

    def check_matrices(self, rank: str, square: str) -> None:
        shape = shape_of(self.a)
        self.require(self.element_type.kind in "fcq", "it takes floats or complex numbers")
        self.require(len(shape) >= 2, f"({rank}) the rank is at least 2")
        self.require(compatible(shape[-2:-1], shape[-1:]), f"({square}) a's matrices are square")

    def widened(self, env: Interpreter) -> list[Array]:
        env.require_equal(self, *env[self.a].shape[-2:])
        return [converted(x, self.working_type) for x in env.all(self.operands)]


class Cholesky(Triangular):
    """The other triangle is 0. A matrix that is not positive definite gives NaN throughout."""

    name = "stablehlo.cholesky"
    lower = Property(FLAG, "lower", False)

    @property
    def options(self) -> dict[str, str]:
        """Returns the op's attributes as the letters that LAPACK's `potrf` takes."""
        return {"uplo": "L" if self.lower else "U"}

    @property
    def failure(self) -> complex | float:
        return complex(np.nan, np.nan) if self.element_type.is_complex else np.nan

    def check(self) -> None:
        self.require(same_baseline_type(self.a, self.result), "(C1) the type is kept")
        self.check_matrices("C2", "C3")

    def evaluate(self, env: Interpreter) -> Any:
        [a] = self.widened(env)
        factor, info = meanings.potrf(a, **self.options)
        factor = np.tril(factor) if self.lower else np.triu(factor)
        result = np.where(info[..., None, None] == 0, factor, self.failure)
        return converted(result, self.element_type)


class TriangularSolve(Triangular):
    name = "stablehlo.triangular_solve"
    print = Operation.print  # StableHLO has only the generic form.
    b = Operand()
    left_side = Property(FLAG)
    lower = Property(FLAG)
    unit_diagonal = Property(FLAG)
    transpose_a = Property(TRANSPOSE)

    @property
    def options(self) -> dict[str, str]:
        """Returns the op's attributes as the letters that `trsm` takes."""
        return {
            "side": "L" if self.left_side else "R",
            "uplo": "L" if self.lower else "U",
            "trans_x": {"NO_TRANSPOSE": "N", "TRANSPOSE": "T", "ADJOINT": "C"}[self.transpose_a],
            "diag": "U" if self.unit_diagonal else "N",
        }

    @property
    def is_transposed(self) -> bool:
        """Returns whether `a` is transposed once `x op(a) = b` is rewritten as `op(a)' x' = b'`."""
        return (self.transpose_a == "NO_TRANSPOSE") != self.left_side

    @property
    def goes_forwards(self) -> bool:
        """Returns whether the matrix of that rewritten system is lower triangular."""
        return self.lower != self.is_transposed

    def check(self) -> None:
        a, b = shape_of(self.a), shape_of(self.b)
        self.require(self.transpose_a != "TRANSPOSE_INVALID", "transpose_a is valid")
        self.require(same_baseline(self.a, self.b), "(C1) the element types are the same")
        self.check_matrices("C2", "C3")
        self.require(rank_of(self.a) == rank_of(self.b), "(C2) the ranks are the same")
        self.require(compatible(a[:-2], b[:-2]), "(C3) batch sizes are equal")
        shared = b[-2 if self.left_side else -1]
        self.require(compatible(a[-2:], [shared] * 2), "(C3) b has as many unknowns as a")
        self.require(same_baseline_type(self.b, self.result), "(C4) it gives the type of b")

    def evaluate(self, env: Interpreter) -> Any:
        a, b = self.widened(env)
        env.require_equal(self, a.shape[:-1], (b if self.left_side else b.mT).shape[:-1])
        return converted(meanings.trsm(a, b, **self.options)[0], self.element_type)
