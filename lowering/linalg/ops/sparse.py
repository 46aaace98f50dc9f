"""This module lowers the product of a sparse matrix to a scan and a scatter."""

from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, INDEX, element_of
from refc.dialects.scalar.expression import Index, Scalar, constant, maximum, select
from refc.dialects.scalar.indices import Indices
from refc.dialects.scalar.ranges import within
from refc.dialects.stablehlo.sparse import SparseProduct
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.scans import Scan, scanned


@lowers(SparseProduct)
def sparse_product(op: SparseProduct, b: Builder) -> Value:
    """result[row[n], j] += values[n] * dense[columns[n], j], and a scan finds each row[n]."""
    values, starts, columns, dense = op.arguments
    [count], [height, *width] = b.common_shape(values, columns), b.shape(dense)
    [rows] = b.checked_sizes([b.shape(starts)[0] - 1])
    begun = _rows_begun(b, starts, count)

    def add(held: list[Scalar], index: Indices) -> tuple[list[Index], list[Scalar]]:
        n, *j = index
        column = b.offset(columns, [n])
        # A scatter skips a row that is out of bounds.
        row = select(within(column, height), b.offset(begun, [n]) - 1, constant(-1, INDEX))
        return [row, *j], [held[0] + b.extract(values, [n]) * b.extract(dense, [column, *j])]

    zeros = b.tabulate([rows, *width], lambda *_: constant(0, element_of(dense)))
    return b.scatter([zeros], [count, *width], [0], add)[0]


def _rows_begun(b: Builder, starts: Value, count: Index) -> Value:
    """Marks the place at which each row starts, and gives the running sum of the marks."""
    zero = constant(0, I32)

    def mark(held: list[Scalar], row: Indices) -> tuple[list[Index], list[Scalar]]:
        return [maximum(b.offset(starts, row), 0)], [held[0] + 1]

    marks = b.scatter([b.tabulate([count], lambda _: zero)], b.shape(starts), [0], mark)
    return scanned(b, Scan(0), marks, lambda pair: [pair[0] + pair[1]])[0]
