"""Seeding of `stablehlo.rng`, which has no state of its own."""

from collections.abc import Iterator

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from refc.dialects import stablehlo
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Op, Value, last_op, walk
from refc.dialects.core.types import I64
from refc.dialects.stablehlo.random import Rng, SeededRng
from refc.dialects.text import all_ops
from refc.lowering.rewriting import Inserter, replace


def seed_random(module: ModuleOp) -> None:
    """Keys each `rng` by its place in the program, and by the iteration of each loop around it."""
    draws = [op for op in walk(module) if type(op) is Rng]
    for loop in dict.fromkeys(loop for op in draws for loop, _ in _loops_around(op)):
        _add_counter(loop)
    for seed, op in enumerate(draws):
        seeded = SeededRng.build(
            op.type,
            a=op.a,
            b=op.b,
            sizes=op.sizes,
            iterations=[block.args[-1] for _, block in _loops_around(op)],
            rng_distribution=op.rng_distribution,
            seed=seed,
        )
        replace(op, Inserter(op).insert(seeded).results)


def _loops_around(op: Operation) -> Iterator[tuple[stablehlo.While, Block]]:
    """Each with its block that holds `op`."""
    while (block := op.parent) and (parent := block.parent_op()):
        if isinstance(op := parent, stablehlo.While):
            yield op, block


def _add_counter(loop: stablehlo.While) -> None:
    """Makes the loop carry the number of its iteration, last."""
    zero, end = _scalar(Inserter(loop), 0), last_op(loop.body)
    for block in loop.blocks:
        block.insert_arg(zero.type, len(block.args))
    end.operands = [*end.operands, plus_one(loop.body.args[-1], end)]
    cond, body = (region.detach_block(0) for region in loop.regions)
    new = stablehlo.While.build(
        *loop.result_types, zero.type, inits=[*loop.inits, zero], cond=cond, body=body
    )
    replace(loop, Inserter(loop).insert(new).results[:-1])


def plus_one(counter: Value, before: Op) -> Value:
    add = next(cls for cls in all_ops() if cls.name == "stablehlo.add")
    following = add.build(counter.type, lhs=counter, rhs=_scalar(Inserter(before), 1))
    return Inserter(before).insert(following).result


def _scalar(inserter: Inserter, number: int) -> Value:
    value = DenseAttr.of(np.array(number), I64)
    return inserter.insert(stablehlo.Constant.build(value.type, value=value)).result
