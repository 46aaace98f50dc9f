"""The kinds of argument that a LAPACK routine takes."""

import math
from typing import Any, NamedTuple

import numpy as np

from refc.elements import Array, describe

INT = np.dtype(np.int32)


class Tensor(NamedTuple):
    """One matrix's share of an operand or a result. A matrix's shape is (rows, columns)."""

    position: int  # The results are numbered after the operands.
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_shared: bool = False  # One value serves the whole batch.
    source: "Tensor | None" = None  # A result starts as a copy of this, or else as zeros.
    skipped: int = 0  # The routine gets the address that lies so many elements in.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def real(self) -> np.dtype[Any]:
        return np.dtype(self.dtype.char.lower())

    @property
    def order(self) -> int:
        """The size of a matrix that must be square."""
        return self.of(self.dtype, self.shape[0], self.shape[0]).shape[0]

    @property
    def leading(self) -> int:
        """The leading dimension, which is the distance between two columns."""
        return max((*self.shape[:1], 1))

    def of(self, dtype: np.dtype[Any], *shape: int) -> "Tensor":
        """Returns the tensor, which must have this type."""
        if (self.shape, self.dtype) != (shape, dtype):
            found, wanted = describe(self.shape, self.dtype), describe(shape, dtype)
            raise ValueError(f"it has {found} for each matrix, where LAPACK needs {wanted}")
        return self

    def copy_of(self, source: "Tensor") -> "Tensor":
        return self.of(source.dtype, *source.shape)._replace(source=source)


class Work(NamedTuple):
    """A workspace of so many elements."""

    dtype: np.dtype[Any]
    size: int
    source: Tensor | None = None

    @staticmethod
    def copy_of(source: Tensor) -> "Work":
        return Work(source.dtype, source.size, source)


class Optimal(NamedTuple):
    """Stands for two arguments: a workspace, and its size, which a query of the routine gives."""

    dtype: np.dtype[Any]


# A string comes first, if at all, and names another routine to call.
Argument = int | Array | Tensor | Work | Optimal | str
