"""Lowerings of control flow. The host decides, so it reads the condition."""

from collections.abc import Sequence

from xdsl.ir import Block

from refc.dialects import scf, stablehlo
from refc.dialects.core.op import Op, Value, last_op, ops_of
from refc.dialects.core.types import BOOL, element_of
from refc.dialects.scalar.expression import Captured, Index
from refc.dialects.tensor import dynamic_sizes
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.nests import emit_sizes, emit_tie, type_with
from refc.lowering.rewriting import Inserter, erase


def _lower_region(b: Builder, block: Block, carried: Sequence[Value] = ()) -> Op:
    """Lowers a block, whose arguments become shaped like `carried`. Returns its terminator."""
    b.anchor = ops_of(block)[0]
    for old, value in zip(block.args, carried, strict=True):
        new = block.insert_arg(value.type, len(block.args))
        old.replace_all_uses_with(new)
        block.erase_arg(old)
        emit_tie(b, new, dynamic_sizes(value))
    b.lower_block(block)
    return last_op(block)


def _end_with(terminator: Op, old: Op) -> None:
    Inserter(old).insert(terminator)
    erase(old)


def _take_blocks(op: Op) -> list[Block]:
    return [region.detach_block(0) for region in op.regions]


@lowers(stablehlo.While)
def while_(op: stablehlo.While, b: Builder) -> Sequence[Value]:
    """The same loop. What it carries keeps its sizes, since it is updated in place."""
    inits = op.inits
    with b.nested():
        end = _lower_region(b, op.cond, inits)
        goes_on = b.emit(b.on_host(end.operands[0], type=BOOL))
        _end_with(scf.Condition.build(values=[goes_on, *op.cond.args]), end)
    with b.nested():
        end = _lower_region(b, op.body, inits)
        pairs = zip(end.operands, inits, strict=True)
        values = [_conformed(op, b, value, b.shape(init)) for value, init in pairs]
        _end_with(scf.Yield.build(values=values), end)
    before, after = _take_blocks(op)
    loop = b.insert(scf.While.build(*op.operand_types, inits=inits, before=before, after=after))
    return [
        emit_tie(b, r, dynamic_sizes(init)) for r, init in zip(loop.results, inits, strict=True)
    ]


@lowers(stablehlo.Branching)
def branch(op: stablehlo.Branching, b: Builder) -> Sequence[Value]:
    """A switch whose default is the last branch. `if` has its true branch as case 1."""
    selector = b.emit(b.on_host(op.selector))
    shapes: list[list[Index]] = []
    for block in op.blocks:
        with b.nested():
            end = _lower_region(b, block)
            shapes = shapes or [list(b.shape(value)) for value in end.operands]
            sizes = [size for shape in shapes for size in shape]
            if any(
                isinstance(size, Captured) and op.is_ancestor(size.value.owner) for size in sizes
            ):
                raise op.error("is not supported when a branch computes the size of a result")
            values = [_conformed(op, b, *pair) for pair in zip(end.operands, shapes, strict=True)]
            _end_with(scf.Yield.build(values=values), end)
    *others, default = _take_blocks(op)
    cases = [1] if isinstance(op, stablehlo.If) else range(len(others))
    types = map(type_with, shapes, map(element_of, op.results))
    switch = scf.IndexSwitch.build(
        *types, selector=selector, cases=cases, default=default, more=others
    )
    results = zip(b.insert(switch).results, shapes, strict=True)
    return [emit_tie(b, result, emit_sizes(b, shape)) for result, shape in results]


def _conformed(op: Op, b: Builder, value: Value, shape: Sequence[Index]) -> Value:
    for size, wanted in zip(b.shape(value), shape, strict=True):
        message = f"{op.name} is not supported when a size differs between paths: {{0}} and {{1}}"
        b.check(size.eq(wanted), message, [wanted, size])
    return b.reshape(value, shape)


@lowers(stablehlo.OptimizationBarrier)
def optimization_barrier(op: stablehlo.OptimizationBarrier, b: Builder) -> Sequence[Value]:
    """The operands: no pass here reorders arithmetic or recomputes a costly value."""
    return op.values


@lowers(stablehlo.CustomCall)
def shape_assertion(op: stablehlo.CustomCall, b: Builder) -> Sequence[Value]:
    """A check on the host."""
    holds, *values = op.inputs
    b.check(b.on_host(holds, type=BOOL), op.error_message, list(map(b.on_host, values)))
    return []
