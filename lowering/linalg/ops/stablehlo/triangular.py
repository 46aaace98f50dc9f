"""This module lowers `cholesky` and `triangular_solve`.

Small matrices take the routines `potrf` and `trsm`. For the others, both ops are one recurrence:
each row of the result follows from a weighted sum of the rows above it. That runs in loops, so the
size of the matrices does not matter to the compiler.
"""

from collections.abc import Callable
from dataclasses import dataclass

from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType
from refc.dialects.linalg.routines import target_of
from refc.dialects.linalg.routines.basics import quotient
from refc.dialects.scalar.expression import (
    ZERO,
    Index,
    Scalar,
    apply,
    ceil_div,
    constant,
    minimum,
    select,
)
from refc.dialects.scalar.formulas.complex_arithmetic import conj
from refc.dialects.scalar.indices import Indices
from refc.dialects.stablehlo.triangular import Cholesky, TriangularSolve
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.loops import Carried, repeat
from refc.lowering.linalg.builder.routines import emit_routine, small_problem

_BLOCK = 64  # A block has this many rows.

Batch = Indices
# A matrix gives an element by batch, row and column.
Matrix = Callable[[Batch, Index, Index], Scalar]
Row = Callable[[Batch, Index], Scalar]


@lowers(Cholesky)
def cholesky(op: Cholesky, b: Builder) -> Value:
    """upper[j] = (a[j] - the sum over k < j of conj(upper[k, j]) * upper[k]) / upper[j, j]."""
    *batch, rows, columns = b.shape(op.a)
    size, type = b.equal(rows, columns), op.working_type
    if op.by_routine and (factored := _by_routine(b, "potrf", [op.a], type, op.options)):
        factor, info = _matrix(b, factored[0], type), factored[1]

        def kept(n: Batch, i: Index, j: Index) -> Scalar:
            found = select(i >= j if op.lower else i <= j, factor(n, i, j), 0)
            return select(b.extract(info, n).eq(0), found, constant(op.failure, type))

        return _tabulate(b, [*batch, size, size], kept, op.element_type)
    a = _matrix(b, op.a, type, transposed=op.lower)

    def weight(upper: Matrix, n: Batch, j: Index, k: Index) -> Scalar:
        return conj(upper(n, k, j))

    def finish(rest: Row, n: Batch, j: Index, i: Index) -> Scalar:
        pivot = rest(n, j).real
        root = apply("sqrt", select(pivot > 0, pivot, float("nan")))
        return select(i > j, quotient(rest(n, i), root), select(i.eq(j), root, 0).to(type))

    upper = _Recurrence(b, batch, size, size, type, a, weight, finish).solve()

    def element(n: Batch, i: Index, j: Index) -> Scalar:
        last = upper(n, size - 1, size - 1).real  # A NaN in any pivot reaches this one.
        found = upper(n, j, i) if op.lower else upper(n, i, j)
        return select(last.eq(last), found, constant(op.failure, type))

    return _tabulate(b, [*batch, size, size], element, op.element_type)


@lowers(TriangularSolve)
def triangular_solve(op: TriangularSolve, b: Builder) -> Value:
    """x[j] = (b[j] - the sum over k < j of a[j, k] * x[k]) / a[j, j], once a is lower and left."""
    *a_batch, rows, columns = b.shape(op.a)
    *b_batch, height, width = b.shape(op.b)
    batch, type = list(map(b.equal, a_batch, b_batch)), op.working_type
    unknowns, count = (height, width) if op.left_side else (width, height)
    size = b.equal(rows, columns, unknowns)
    if op.by_routine and (solved := _by_routine(b, "trsm", [op.a, op.b], type, op.options)):
        return b.convert(solved[0], op.element_type)
    a, rhs = _matrix(b, op.a, type, op.is_transposed), _matrix(b, op.b, type, not op.left_side)

    def ordered(j: Index) -> Index:
        return j if op.goes_forwards else size - 1 - j

    def given(n: Batch, j: Index, i: Index) -> Scalar:
        return rhs(n, ordered(j), i)

    def coefficient(n: Batch, j: Index, k: Index) -> Scalar:
        element = a(n, ordered(j), ordered(k))
        return conj(element) if op.transpose_a == "ADJOINT" else element

    def finish(rest: Row, n: Batch, j: Index, i: Index) -> Scalar:
        return rest(n, i) if op.unit_diagonal else quotient(rest(n, i), coefficient(n, j, j))

    def weight(_: Matrix, n: Batch, j: Index, k: Index) -> Scalar:
        return coefficient(n, j, k)

    x = _Recurrence(b, batch, size, count, type, given, weight, finish).solve()

    def element(n: Batch, i: Index, j: Index) -> Scalar:
        return x(n, ordered(i), j) if op.left_side else x(n, ordered(j), i)

    return _tabulate(b, [*batch, height, width], element, op.element_type)


def _by_routine(
    b: Builder, name: str, operands: list[Value], type: ElementType, options: dict[str, str]
) -> list[Value]:
    """Returns the results of a routine that computes in `type`, or none unless they are small."""
    config = {key: ord(letter) for key, letter in options.items()}
    widened = [b.convert(x, type) for x in operands]
    problem = small_problem(target_of(name, type), config, widened)
    return emit_routine(b, problem, widened) if problem else []


@dataclass(frozen=True)
class _Recurrence:
    """Solves x[j] = finish(given[j] - the sum over k < j of weight(x, j, k) * x[k]), row by row.

    What the earlier blocks of rows add to a block is one matrix product, and is most of the work.
    """

    b: Builder
    batch: Batch
    rows: Index
    columns: Index
    type: ElementType
    given: Matrix
    weight: Callable[[Matrix, Batch, Index, Index], Scalar]
    finish: Callable[[Row, Batch, Index, Index], Scalar]

    def solve(self) -> Matrix:
        b, sizes = self.b, [*self.batch, self.rows, self.columns]
        zeros = b.tabulate(sizes, lambda *_: constant(0, self.type))
        [x] = repeat(b, ceil_div(self.rows, _BLOCK), [zeros], self._block)
        return _matrix(b, x, self.type)

    def _block(self, number: Index, carried: Carried) -> Carried:
        b, start = self.b, number * _BLOCK
        from_above = self._sums(carried[0], start, minimum(self.rows, _BLOCK), ZERO, start)

        def row(offset: Index, carried: Carried) -> Carried:
            j, from_block = start + offset, self._sums(carried[0], start + offset, 1, start, offset)

            def rest(n: Batch, i: Index) -> Scalar:
                return self.given(n, j, i) - (from_above(n, offset, i) + from_block(n, ZERO, i))

            def step(_: list[Scalar], index: Indices) -> tuple[list[Index], list[Scalar]]:
                *n, i = index
                return [*n, j, i], [self.finish(rest, n, j, i)]

            return b.scatter(carried, [*self.batch, self.columns], [], step)

        return repeat(b, minimum(self.rows - start, _BLOCK), carried, row)

    def _sums(self, x: Value, row: Index, rows: Index | int, first: Index, count: Index) -> Matrix:
        """Sums `count` weighted rows from `first` on, for each of `rows` rows from `row` on."""
        if count is ZERO:
            return lambda *_: constant(0, self.type)
        b, solved = self.b, _matrix(self.b, x, self.type)

        def term(index: Indices, k: Indices) -> Scalar:
            *n, j, i = index
            weight = self.weight(solved, n, row + j, first + k[0])
            return weight * solved(n, first + k[0], i)

        sizes = [*self.batch, rows, self.columns]
        return _matrix(b, b.sum(sizes, [count], self.type, term), self.type)


def _matrix(b: Builder, value: Value, type: ElementType, transposed: bool = False) -> Matrix:
    return lambda n, i, j: b.extract(value, [*n, j, i] if transposed else [*n, i, j]).to(type)


def _tabulate(b: Builder, sizes: Indices, matrix: Matrix, type: ElementType) -> Value:
    return b.tabulate(sizes, lambda *index: matrix(index[:-2], index[-2], index[-1]).to(type))
