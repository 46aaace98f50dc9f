"""This module defines XLA's own custom calls for linear algebra, which JAX prints for a TPU.

Each means a LAPACK routine, with other conventions for its results. Floats narrower than f32 are
computed in f32.
"""

from typing import Any, ClassVar

import numpy as np

from refc.abi.signatures import TensorSpec
from refc.dialects.core.config import Config
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.types import (
    I32,
    ElementType,
    TensorType,
    compatible,
    element_of,
    type_of,
    working_type,
)
from refc.dialects.linalg.routines import target_of
from refc.dialects.scalar.primitives import converted
from refc.dialects.stablehlo.custom_call import CustomCall
from refc.dialects.stablehlo.tuples import leaf_types, nested
from refc.elements import Array
from refc.host import calls

# A layout is an element type and the sizes after the batch's, as letters. The first operand has m
# rows and n columns, and k is the lesser of the two.
Layout = tuple[ElementType, str]


class Decomposition(CustomCall):
    """Calls `routine` on each matrix. The results may also come as one tuple."""

    routine: ClassVar[str]
    operand_ranks: ClassVar[tuple[int, ...]] = (2,)

    @property
    def computed_in(self) -> ElementType:
        return working_type(element_of(self.inputs[0]))

    @property
    def lapack_target(self) -> str:
        target = target_of(self.routine, self.computed_in)
        assert target is not None
        return target

    @property
    def lapack_config(self) -> Config:
        return {}

    def layouts(self, type: ElementType) -> list[Layout]:
        """Describes the op's results, for matrices of that element type."""
        raise NotImplementedError

    def lapack_layouts(self, type: ElementType) -> list[Layout]:
        return self.layouts(type)

    def from_lapack(self, results: list[Array]) -> list[Array]:
        return results

    def check(self) -> None:
        super().check()
        ins = [x.type for x in self.arguments if isinstance(x.type, TensorType)]
        takes = f"@{self.call_target_name} takes {len(self.operand_ranks)} tensors"
        self.require(len(ins) == len(self.arguments) == len(self.operand_ranks), takes)
        a, batch = ins[0], ins[0].shape[:-2]
        self.require(a.rank >= 2 and a.element.kind in "fc", "it takes matrices of inexact numbers")
        for x, rank in zip(ins, self.operand_ranks, strict=True):
            fits = x.element is a.element and x.rank >= rank and compatible(x.shape[:-rank], batch)
            self.require(fits, "the operands have one element type and one batch")
        m, n = a.shape[-2:]
        sizes = {"m": m, "n": n, "k": None if m is None or n is None else min(m, n)}
        outs, layouts = leaf_types(self.result_types), self.layouts(a.element)
        fits = len(outs) == len(layouts) and all(
            isinstance(x, TensorType)
            and x.element is type
            and compatible(x.shape, (*batch, *map(sizes.get, letters)))
            for x, (type, letters) in zip(outs, layouts, strict=True)
        )
        self.require(fits, f"it has the results of @{self.call_target_name}")

    def evaluate(self, env: Interpreter) -> Any:
        operands = [converted(x, self.computed_in) for x in env.all(self.arguments)]
        *batch, m, n = operands[0].shape
        sizes = {"m": m, "n": n, "k": min(m, n)}
        wanted = [
            TensorSpec((*batch, *map(sizes.__getitem__, letters)), type.dtype)
            for type, letters in self.lapack_layouts(self.computed_in)
        ]
        found = calls.call(self.lapack_target, operands, self.lapack_config, wanted, self.where)
        pairs = zip(self.from_lapack(found), self.layouts(element_of(self.inputs[0])), strict=True)
        return nested(self.result_types, (converted(x, type) for x, (type, _) in pairs))


class Qr(Decomposition):
    """Gives R, with the reflectors of Q under it, and the reflectors' scales."""

    targets, routine = ("Qr",), "geqrf"

    def layouts(self, type: ElementType) -> list[Layout]:
        return [(type, "mn"), (type, "k")]


class HouseholderProduct(Decomposition):
    """Gives the leading columns of the Q whose reflectors `Qr` gave."""

    targets, routine = ("ProductOfElementaryHouseholderReflectors",), "orgqr"
    operand_ranks = (2, 1)

    def layouts(self, type: ElementType) -> list[Layout]:
        return [(type, "mn")]


class LuDecomposition(Decomposition):
    """Gives L and U in one matrix, the pivots counted from 0, and the order of the rows."""

    targets, routine = ("LuDecomposition",), "getrf"

    def layouts(self, type: ElementType) -> list[Layout]:
        return [(type, "mn"), (I32, "k"), (I32, "m")]

    def lapack_layouts(self, type: ElementType) -> list[Layout]:
        return [(type, "mn"), (I32, "k"), (I32, "")]

    def from_lapack(self, results: list[Array]) -> list[Array]:
        lu, pivots = results[0], results[1] - 1
        order = np.broadcast_to(np.arange(lu.shape[-2]), lu.shape[:-1]).copy()
        for *batch, k in np.ndindex(pivots.shape):
            rows, other = order[tuple(batch)], pivots[*batch, k]
            rows[k], rows[other] = rows[other], rows[k]
        return [lu, pivots, order]


class Eigh(Decomposition):
    """Gives the eigenvectors and the rising eigenvalues, or NaN where the iteration fails.

    Its `backend_config` is "lower,sort,sweeps,tolerance". Only the first matters, since refc always
    sorts, and always iterates to full precision.
    """

    targets, routine = ("Eigh",), "syevd"

    @property
    def lapack_config(self) -> Config:
        lower = self.config.get("backend_config", "1").partition(",")[0].strip()
        self.require(lower in ("0", "1"), "backend_config starts with 0 or 1")
        return {"mode": ord("V"), "uplo": ord("L" if lower == "1" else "U")}

    def layouts(self, type: ElementType) -> list[Layout]:
        return [(type, "mn"), (type.part, "n")]

    def lapack_layouts(self, type: ElementType) -> list[Layout]:
        return [*self.layouts(type), (I32, "")]

    def check(self) -> None:
        super().check()
        m, n = type_of(self.inputs[0]).shape[-2:]
        self.require(compatible([m], [n]), "the matrices are square")

    def from_lapack(self, results: list[Array]) -> list[Array]:
        vectors, values, info = results
        vectors[info != 0] = values[info != 0] = np.nan
        return [vectors, values]
