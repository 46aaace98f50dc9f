"""This module lowers the CHLO ops that are more than a formula."""

from collections.abc import Sequence

from refc.dialects import chlo
from refc.dialects.chlo.ragged_dot import GROUP
from refc.dialects.core.constraints import with_dim, without
from refc.dialects.core.op import Value, last_op, ops_of
from refc.dialects.core.types import INDEX, element_of
from refc.dialects.linalg.nest import Nest, loops_over
from refc.dialects.scalar.expression import Captured, Index, Scalar, constant, select
from refc.dialects.scalar.indices import Indices
from refc.dialects.stablehlo.combiners import Combiner
from refc.dialects.stablehlo.common import pick
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.loops import Carried, repeat
from refc.lowering.linalg.builder.movement import broadcast_map
from refc.lowering.linalg.builder.nests import emit_sizes, emit_tie, type_with
from refc.lowering.rewriting import move_body


@lowers(chlo.Broadcasting)
def broadcast(op: chlo.Broadcasting, b: Builder) -> Value:
    """result[i] = formula(operands[j]...), where j[d] = 0 if the operand's size is 1."""
    return broadcast_map(b, [(x, op.placement(x)) for x in op.operands], op.formula)


def _groups(b: Builder, group_sizes: Value, length: Index) -> Value:
    """Computes groups[..., i] as the number of groups that end at or before i."""
    *outer, count = b.shape(group_sizes)

    def size_so_far(i: Indices, k: Indices) -> Scalar:
        return select(k[0] <= i[-1], b.offset(group_sizes, [*i[:-1], *k]), 0)

    def has_ended(i: Indices, k: Indices) -> Scalar:
        return (b.extract(ends, [*i[:-1], *k]) <= i[-1]).to(INDEX)

    ends = b.sum([*outer, count], [count], INDEX, size_so_far)
    return b.sum([*outer, length], [count], INDEX, has_ended)


@lowers(chlo.RaggedDot)
def ragged_dot(op: chlo.RaggedDot, b: Builder) -> Value:
    """The group of the ragged index picks the matrix to multiply by, or the sum to add to."""
    loops = op.loops
    sizes = b.loop_sizes(list(op.operands), [loops.lhs, loops.rhs, loops.group_sizes])
    summed = [loop for loop in loops.lhs if loop not in loops.result]
    groups = _groups(b, op.sizes, sizes[loops.ragged])

    def masked(i: Indices, k: Indices) -> Scalar:
        at = dict(zip((*loops.result, *summed), (*i, *k), strict=True))
        group = b.extract(groups, pick(at, (*loops.group_sizes[:-1], loops.ragged)))
        lhs = b.extract(op.lhs, pick(at, loops.lhs))
        rhs = b.extract(op.rhs, pick(at | {GROUP: group}, loops.rhs))
        term = lhs.to(op.working_type) * rhs.to(op.working_type)
        if GROUP in loops.result:
            term = select(group.eq(at[GROUP]), term, 0)
        elif GROUP in loops.rhs:
            term = select(group < sizes[GROUP], term, 0)
        return term

    total = b.sum(pick(sizes, loops.result), pick(sizes, summed), op.working_type, masked)
    return b.map(total, lambda x: x.to(op.element_type))


def _lower_body(op: chlo.Scan, b: Builder, shapes: Sequence[Indices]) -> list[Indices]:
    """Lowers the body in place for arguments of these shapes, and returns its results' shapes."""
    with b.nested():
        b.anchor, *_ = written = ops_of(op.body)  # The ties that are added next need no lowering.
        for old, shape in zip(op.body.args, shapes, strict=True):
            new = op.body.insert_arg(type_with(shape, element_of(old)), len(op.body.args))
            old.replace_all_uses_with(new)
            op.body.erase_arg(old)
            emit_tie(b, new, emit_sizes(b, shape))
        for inner in written:
            b.lower(inner)
    given: list[Indices] = list(map(b.shape, last_op(op.body).operands))
    for size in (size for shape in given[: len(op.outputs)] for size in shape):
        if isinstance(size, Captured) and op.is_ancestor(size.value.owner):
            raise op.error("is not supported when its body computes the size of an output")
    return given


@lowers(chlo.Scan)
def scan(op: chlo.Scan, b: Builder) -> Sequence[Value]:
    """A loop runs the body on slice k of the inputs, and fills slice k of the outputs."""
    d, count = op.dimension, len(op.outputs)
    length = b.equal(*(b.shape(x)[d] for x in op.inputs), *op.stated_lengths)
    slice_shapes = [without(b.shape(x), d) for x in op.inputs]
    shapes, combiner = [*slice_shapes, *map(b.shape, op.inits)], Combiner(op.body)
    if combiner.is_widened:
        sizes = list(map(b.equal, *shapes))
        given: Sequence[Indices] = [sizes] * len(op.results)
    else:
        given = _lower_body(op, b, shapes)

    def run_body(arguments: Sequence[Value]) -> Sequence[Value]:
        if not combiner.is_widened:
            return move_body(op.body, arguments, b.anchor)
        index = loops_over(sizes)
        elements = b.combine(combiner, [b.extract(x, index) for x in arguments])
        return b.nest(Nest(tuple(sizes), len(sizes), tuple(elements)))

    def zeros(output: Value, shape: Indices) -> Value:
        return b.tabulate(with_dim(shape, d, length), lambda *i: constant(0, element_of(output)))

    def step(counter: Index, carried: Carried) -> Carried:
        k = length - 1 - counter if op.is_reverse else counter

        def sliced(x: Value, shape: Indices) -> Value:
            return b.tabulate(shape, lambda *i: b.extract(x, with_dim(i, d, k)))

        def filled(whole: Value, part: Value) -> Value:
            def element(held: list[Scalar], i: Indices) -> tuple[Indices, list[Scalar]]:
                return with_dim(i, d, k), [b.extract(part, i).to(element_of(whole))]

            return b.scatter([whole], b.shape(part), [], element)[0]

        arguments = [*map(sliced, op.inputs, slice_shapes), *carried[count:]]
        values = run_body(arguments)
        for value, init in zip(values[count:], op.inits, strict=True):
            b.common_shape(value, init)
        return [*map(filled, carried[:count], values), *values[count:]]

    inits = [b.convert(x, combiner.held_as(element_of(x))) for x in op.inits]
    return b.rounded(repeat(b, length, [*map(zeros, op.outputs, given), *inits], step), op.results)
