"""Turns the branches between a function's blocks into one loop, so that it has a single block.

No other part of refc then meets a region of several blocks. The entry block stays. After it, a
`while` runs one other block a step, which a `case` chooses. The loop carries the number of the
next block, and a slot for each value that passes between blocks and for each result:

      cf.br ^exit(%x)                 %next, %y, %r = stablehlo.while(0, %x, zeros)
    ^exit(%y):                          cond { %next != -1 }
      %z = negate %y           ->       do { stablehlo.case %next { -1, %y, negate %y } }
      return %z                       return %r
"""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block

from refc.dialects import stablehlo
from refc.dialects.core.attributes import DenseAttr, Handle
from refc.dialects.core.op import Op, Value, last_op, walk
from refc.dialects.core.types import BOOL, I32, TensorType, tensor_type
from refc.dialects.iree.abi import Null
from refc.dialects.iree.util import DynamicConstant
from refc.dialects.stablehlo.elementwise import Compare
from refc.dialects.upstream import cf, func
from refc.lowering.boxing import Boxer, boxed_type
from refc.lowering.read.convert_scf import build_case, build_if
from refc.lowering.rewriting import erase, insert_constant

_RETURNED = -1  # This stands for the next block's number once the function has returned.

Slot = Value | int  # A slot is for a value, or for a result of the function by its position.
State = dict[Slot, Value]  # This is the tensor that each slot holds.


def structure_branches(module: ModuleOp) -> None:
    """Turns the branches between a function's blocks into a `while` around a `case`."""
    for op in walk(module):
        if isinstance(op, func.Func) and len(op.regions) == 1 and len(op.blocks) > 1:
            _check_branches(op)
            _structure(op)


def _structure(function: func.Func) -> None:
    entry, *blocks = function.blocks
    slots: dict[Slot, Attribute] = {x: x.type for block in blocks for x in _passed_values(block)}
    slots.update(enumerate(function.outputs))

    end = last_op(entry)
    boxer = Boxer(end)
    state = {slot: _zeros(boxer, type, function) for slot, type in slots.items()}
    inits = _take_branch(boxer, end, blocks, state, {})
    types = [value.type for value in inits]

    test, in_test = Boxer.in_new_block(function, types)
    returned = insert_constant(in_test, _RETURNED, I32)
    flag = tensor_type((), BOOL)
    goes_on = Compare.build(flag, lhs=test.args[0], rhs=returned, comparison_direction="NE")
    in_test.finish(in_test.insert(goes_on).results)

    step, in_step = Boxer.in_new_block(function, types)
    state = dict(zip(slots, step.args[1:], strict=True))
    cases = [_as_case(block, blocks, state) for block in blocks]
    chosen = stablehlo.Case.build(*types, selector=step.args[0], more=cases)
    in_step.finish(in_step.insert(chosen).results)

    loop = boxer.insert(stablehlo.While.build(*types, inits=inits, cond=test, body=step))
    results = loop.results[len(types) - len(function.outputs) :]
    boxer.insert(func.Return.build(values=list(map(boxer.unbox, results, function.outputs))))
    erase(end)
    for block in blocks:
        function.regions[0].detach_block(block).drop_all_references()


def _passed_values(block: Block) -> list[Value]:
    """Returns the arguments of a block, and those of its values that other blocks use."""
    results = (result for op in block.ops for result in op.results)
    escaping = (x for x in results if not all(block.is_ancestor(use.operation) for use in x.uses))
    return [*block.args, *escaping]


def _as_case(block: Block, blocks: Sequence[Block], state: State) -> Block:
    """Returns a copy of the block that reads the slots, and returns what they hold after it."""
    case, boxer = Boxer.in_new_block(end := last_op(block))
    own = {result for op in block.ops for result in op.results}
    copies: dict[Value, Value] = {
        slot: boxer.unbox(held, slot.type)
        for slot, held in state.items()
        if isinstance(slot, Value) and slot not in own
    }
    case.insert_ops_before([op.clone(copies) for op in block.ops if op is not end], boxer.anchor)
    changed: State = {x: boxer.box(copies[x]) for x in state if isinstance(x, Value) and x in own}
    boxer.finish(_take_branch(boxer, end, blocks, state | changed, copies))
    return case


def _take_branch(
    boxer: Boxer, end: Op, blocks: Sequence[Block], state: State, copies: Mapping[Value, Value]
) -> Sequence[Value]:
    """Inserts ops that do the terminator's work, and returns what the loop carries next."""

    def go_to(inside: Boxer, target: Block | None, values: Sequence[Value]) -> list[Value]:
        slots = range(len(values)) if target is None else target.args
        boxed = [inside.box(copies.get(value, value)) for value in values]
        number = insert_constant(inside, _RETURNED if target is None else blocks.index(target), I32)
        return [number, *(state | dict(zip(slots, boxed, strict=True))).values()]

    if not isinstance(end, cf.ConditionalBranch | cf.Switch):
        return go_to(boxer, next(iter(end.successors), None), list(end.operands))
    arms = []
    for target, values in zip(end.successors, end.successor_operands, strict=True):
        arm, in_arm = Boxer.in_new_block(end)
        in_arm.finish(go_to(in_arm, target, values))
        arms.append(arm)
    selector = copies.get(end.operands[0], end.operands[0])
    if isinstance(end, cf.Switch):
        return boxer.insert(build_case(boxer, selector, end.case_values, arms)).results
    return boxer.insert(build_if(boxer, selector, *arms)).results


def _zeros(boxer: Boxer, type: Attribute, function: func.Func) -> Value:
    """Returns what a slot holds until it is first written."""
    type = boxed_type(type)
    if isinstance(type, Handle):
        return boxer.insert(Null.build(type)).result
    if isinstance(type, TensorType) and not type.is_static:
        empty = DenseAttr.zeros(tensor_type((size or 0 for size in type.shape), type.element))
        return boxer.insert(DynamicConstant.build(type, value=empty)).result
    if not isinstance(type, TensorType):
        raise function.error(f"passes {type} between blocks, which is not supported")
    return boxer.insert(stablehlo.Constant.build(type, value=DenseAttr.zeros(type))).result


# The verifier refuses branches, so the pass checks for itself what it relies on.


def _check_branches(function: func.Func) -> None:
    blocks = function.blocks
    for block in blocks:
        end = block.last_op
        if not isinstance(end, cf.Jump | func.Return):
            raise function.error("has a block that ends with no branch or return")
        if isinstance(end, cf.Jump):
            end.check_branch()
        else:
            fits = end.operand_types == function.outputs and not (end.results or end.successors)
            end.require(fits, "it gives the declared types, and goes to no block")
        end.require(set(end.successors) <= set(blocks[1:]), "it goes to a later block")
    dominators = _dominators(blocks)
    for block, above in dominators.items():
        for op in walk(block):
            homes = (x.owner if isinstance(x.owner, Block) else x.owner.parent for x in op.operands)
            if any(home in dominators and home not in above for home in homes):
                raise op.error("uses a value that is not defined on every path to it")


def _dominators(blocks: Sequence[Block]) -> dict[Block, set[Block]]:
    """Returns, for each block, those that every path from the entry passes on its way there."""
    found = {block: set(blocks) for block in blocks} | {blocks[0]: {blocks[0]}}
    pending = [blocks[0]]
    while pending:
        block = pending.pop()
        for target in last_op(block).successors:
            if (narrowed := found[target] & found[block] | {target}) != found[target]:
                found[target] = narrowed
                pending.append(target)
    return found
