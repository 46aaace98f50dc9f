"""Converts an input's `scf` control flow to StableHLO's `while`, `if` and `case`.

Later passes then handle one kind of control flow, whichever dialect the program came in.
StableHLO carries only tensors, so scalars are boxed on the way in and unboxed on the way out:

    %r = scf.if %c -> f32 {            %p = tensor.from_elements %c : tensor<i1>
      scf.yield %a : f32               %t = stablehlo.if %p {
    } else {                    ->       %x = tensor.from_elements %a : tensor<f32>
      scf.yield %b : f32                 stablehlo.return %x
    }                                  } { ... }
                                       %r = tensor.extract %t[]
"""

from collections.abc import Sequence
from itertools import pairwise

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import stablehlo
from refc.dialects.core.attributes import Handle
from refc.dialects.core.op import Op, Value, last_op, ops_of, walk
from refc.dialects.core.types import BOOL, I32, INDEX
from refc.dialects.scalar.expression import captured, constant, select
from refc.dialects.upstream import cf, scf
from refc.dialects.upstream.mixed_lists import DYNAMIC
from refc.dialects.upstream.scf.forall import Forall
from refc.dialects.upstream.tensor.slices import InsertSlice
from refc.lowering.boxing import Boxer, box_arguments
from refc.lowering.read.patterns import Patterns, apply_patterns
from refc.lowering.rewriting import Inserter, copy_body, move_body, replace


def convert_scf(module: ModuleOp) -> None:
    """Converts an input's `scf` ops between tensor ops to StableHLO's control flow."""
    for op in walk(module):
        if op.name == "arith.select" and any(isinstance(x, Handle) for x in op.result_types):
            _select_by_branch(op)
    apply_patterns(module, {Forall: _forall})
    apply_patterns(module, PATTERNS)


def build_if(boxer: Boxer, condition: Value, then: Block, otherwise: Block) -> stablehlo.If:
    types, selector = last_op(then).operand_types, boxer.box(condition)
    return stablehlo.If.build(*types, selector=selector, true_branch=then, false_branch=otherwise)


def build_case(
    boxer: Boxer, selector: Value, cases: Sequence[int], blocks: Sequence[Block]
) -> stablehlo.Case:
    """Builds the `stablehlo.case` for a switch. `blocks` has the default first, as MLIR does."""
    position, value = constant(len(cases), I32), captured(selector)
    for n, case in enumerate(cases):
        position = select(value.eq(constant(case).to(value.type)), n, position)
    default, *others = blocks
    types, chosen = last_op(default).operand_types, boxer.box(boxer.emit(position))
    return stablehlo.Case.build(*types, selector=chosen, more=[*others, default])


def _select_by_branch(op: Op) -> None:
    """IREE selects between resources, and refc's `arith.select` only between numbers."""
    op.require(len(op.operands) == 3 and len(op.results) == 1, "it chooses one of two values")
    condition, *choices = op.operands
    then, otherwise = (Block([scf.Yield.build(values=[x])]) for x in choices)
    branch = scf.If.build(op.result.type, condition=condition, then=then, otherwise=otherwise)
    replace(op, Inserter(op).insert(branch).results)


def _take_branches(op: Op) -> list[Block]:
    """Takes the blocks out of `op`, and ends each with a `stablehlo.return`."""
    blocks = [region.detach_block(0) for region in op.regions]
    for end in map(last_op, blocks):
        Boxer(end).finish(end.operands)
    return blocks


def _if(op: scf.If) -> Sequence[Value]:
    boxer = Boxer(op)
    return boxer.insert_boxed_form(build_if(boxer, op.condition, *_take_branches(op)))


def _switch(op: scf.InputSwitch) -> Sequence[Value]:
    boxer = Boxer(op)
    return boxer.insert_boxed_form(build_case(boxer, op.selector, op.cases, _take_branches(op)))


def _while(op: scf.InputWhile) -> Sequence[Value]:
    """Runs the test ahead of the loop and after each step. The loop carries its verdict."""
    boxer, body = Boxer(op), op.regions[1].detach_block(0)
    inits = list(map(boxer.box, copy_body(op.before, op.inits, op)))
    types = [init.type for init in inits]

    test, in_test = Boxer.in_new_block(op, types)
    in_test.finish(test.args[:1])

    body.insert_arg(BOOL, 0)
    box_arguments(body)
    end = last_op(body)
    Boxer(end).finish(copy_body(op.before, end.operands, end))

    return boxer.insert_boxed_form(stablehlo.While.build(*types, inits=inits, cond=test, body=body))


def _for(op: scf.For) -> Sequence[Value]:
    """Carries the induction variable ahead of the loop's own values."""
    boxer, body = Boxer(op), op.regions[0].detach_block(0)
    upper, step = captured(op.upper), captured(op.step)
    is_positive = boxer.emit(step > 0)
    boxer.insert(cf.Assert.build(condition=is_positive, msg="scf.for needs a positive step"))
    inits = list(map(boxer.box, (op.lower, *op.inits)))
    types = [init.type for init in inits]

    test, in_test = Boxer.in_new_block(op, types)
    counter = captured(in_test.unbox(test.args[0], op.lower.type))
    in_test.finish([in_test.emit(counter < upper)])

    counter, end = captured(box_arguments(body)[0]), last_op(body)
    following = select(counter + step < counter, upper, counter + step)  # It must not wrap.
    in_body = Boxer(end)
    in_body.finish([in_body.emit(following), *end.operands])

    return boxer.insert_boxed_form(stablehlo.While.build(*types, inits=inits, cond=test, body=body))


def _forall(op: Forall) -> Sequence[Value]:
    """Builds nested `scf.for` loops, since the steps may run in any order."""
    inserter = Inserter(op)

    def as_values(numbers: Sequence[int], values: Sequence[Value]) -> list[Value]:
        dynamic = iter(values)
        return [next(dynamic) if n == DYNAMIC else inserter.emit(constant(n)) for n in numbers]

    counters, outs, loops = list[Value](), op.outs, list[scf.For]()
    for lower, upper, step in zip(*[as_values(*limit) for limit in op.limits], strict=True):
        body = Block([scf.Yield.build()], arg_types=[INDEX, *op.result_types])
        loop = scf.For.build(
            *op.result_types, lower=lower, upper=upper, step=step, inits=outs, body=body
        )
        loops.append(inserter.insert(loop))
        counters.append(body.args[0])
        outs, inserter = body.args[1:], Inserter(last_op(body))
    for outer, inner in pairwise(loops):
        last_op(outer.body).operands = inner.results

    move_body(op.body, [*counters, *outs], inserter.anchor)
    latest: dict[Value, Value] = {out: out for out in outs}
    for parallel in ops_of(last_op(op.body).blocks[0]):
        source, out, *rest = parallel.operands
        insertion = InsertSlice.create(
            operands=[source, latest[out], *rest],
            result_types=[out.type],
            properties=parallel.properties,
            location=parallel.location,
        )
        latest[out] = inserter.insert(insertion).result
    inserter.anchor.operands = list(latest.values())
    return loops[0].results


PATTERNS: Patterns = {
    scf.If: _if,
    scf.InputSwitch: _switch,
    scf.InputWhile: _while,
    scf.For: _for,
    scf.ExecuteRegion: lambda op: move_body(op.body, [], op),
}
