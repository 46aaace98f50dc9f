"""This module defines the custom call by which JAX multiplies a sparse matrix on the CPU."""

from typing import Any

import numpy as np

from refc.dialects.core.constraints import rank_of, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.types import TensorType, compatible, element_of
from refc.dialects.stablehlo.common import same_shape
from refc.dialects.stablehlo.custom_call import CustomCall


class SparseProduct(CustomCall):
    """Multiplies a matrix in compressed sparse row (CSR) form by a dense vector or matrix.

    Row r has the `values` from `starts[r]` to below `starts[r + 1]`, in those `columns`. JAX pads a
    matrix with entries that are in no row, or in no column, and those count for nothing.
    """

    targets = ("cpu_csr_sparse_dense_ffi",)

    def check(self) -> None:
        super().check()
        types = (*self.operand_types, *self.result_types)
        fits = len(self.arguments) == 4 and len(self.results) == 1
        fits = fits and all(isinstance(type, TensorType) for type in types)
        self.require(fits, "it takes four tensors, and gives one")
        values, starts, columns, dense = self.arguments
        fits = rank_of(values) == rank_of(starts) == 1 and same_shape(values, columns)
        self.require(fits, "the values, starts and columns are vectors, with a column a value")
        fits = element_of(starts).is_integer and element_of(columns).is_integer
        self.require(fits, "the starts and columns are integers")
        fits = element_of(values) is element_of(dense) is element_of(self.result)
        self.require(fits and element_of(values).kind in "iufc", "the numbers have one type")
        [count] = shape_of(starts)
        shape = (None if count is None else count - 1, *shape_of(dense)[1:])
        fits = rank_of(dense) in (1, 2) and compatible(shape, shape_of(self.result))
        self.require(fits, "the result has the sparse rows and the dense columns")

    def evaluate(self, env: Interpreter) -> Any:
        values, starts, columns, dense = env.all(self.arguments)
        count = len(starts) - 1
        rows = np.searchsorted(np.sort(starts), np.arange(len(values)), "right") - 1
        counts = (rows >= 0) & (rows < count) & (columns >= 0) & (columns < len(dense))
        result = np.zeros((count, *dense.shape[1:]), dense.dtype)
        np.add.at(result, rows[counts], (values[counts] * dense[columns[counts]].T).T)
        return [result]
