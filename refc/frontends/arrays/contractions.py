"""This module multiplies matrices. Narrow floats give f32 results, which the caller rounds."""

from collections.abc import Sequence

from refc.dialects.chlo.ragged_dot import RaggedDimensions
from refc.dialects.core.types import ElementType
from refc.dialects.stablehlo.attributes import DotDimensions
from refc.frontends.arrays.core import Array, broadcast_shapes, make, working_type

Dims = Sequence[int]


def contract(
    x: Array, y: Array, x_axes: Dims, y_axes: Dims, batch: int = 0, dtype: ElementType | None = None
) -> Array:
    """Multiplies `x` and `y` and sums over `x_axes` and `y_axes`, as `dot_general` does.

    The first `batch` axes of both are shared. The result has those, then the other axes of `x`, and
    then the other axes of `y`.
    """
    summed = tuple(d % x.rank for d in x_axes), tuple(d % y.rank for d in y_axes)
    shape = [size for d, size in enumerate(x.shape) if d not in summed[0]]
    shape += [size for d, size in enumerate(y.shape) if d >= batch and d not in summed[1]]
    numbers = DotDimensions(tuple(range(batch)), tuple(range(batch)), *summed)
    operands, dtype = {"lhs": x.value, "rhs": y.value}, dtype or working_type(x.dtype)
    return make("dot_general", shape, dtype, **operands, dot_dimension_numbers=numbers)


def matmul(x: Array, y: Array, dtype: ElementType | None = None) -> Array:
    """Multiplies as `numpy.matmul` does, including its vectors and its broadcasting."""
    if y.rank <= 2 or x.rank == 1:
        return contract(x, y, [-1], [max(y.rank - 2, 0)], dtype=dtype)
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = (z.broadcast((*batch, *z.shape[-2:])) for z in (x, y))
    return contract(x, y, [-1], [-2], len(batch), dtype)


def grouped_matmul(x: Array, y: Array, sizes: Array) -> Array:
    """Computes one matmul for each group, where `sizes` splits one axis of the matrix `x`.

    If `y` has a matrix for each group, the groups split the rows of `x`. Otherwise they split the
    contracted axis, and the result has a matrix for each group.
    """
    if y.rank == 3:
        numbers, shape = RaggedDimensions((), (), (1,), (1,), (0,), (0,)), [x.shape[0], y.shape[2]]
    else:
        numbers = RaggedDimensions((), (), (1,), (0,), (1,), ())
        shape = [sizes.shape[0], x.shape[0], y.shape[1]]
    operands = {"lhs": x.value, "rhs": y.value, "sizes": sizes.value}
    dtype = working_type(x.dtype)
    return make("chlo.ragged_dot", shape, dtype, **operands, ragged_dot_dimension_numbers=numbers)


def solve_triangular(
    a: Array, b: Array, lower: bool, left: bool = True, unit: bool = False
) -> Array:
    """Solves a @ x = b, or x @ a = b if not `left`. With `unit`, the diagonal counts as ones."""
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (z.broadcast((*batch, *z.shape[-2:])) for z in (a, b))
    form = {"left_side": left, "lower": lower, "unit_diagonal": unit, "transpose_a": "NO_TRANSPOSE"}
    return make("triangular_solve", b.shape, b.dtype, a=a.value, b=b.value, **form)
