"""Gives each `stablehlo.rng` an explicit key, so that it becomes a function of its operands.

The op has no state of its own, yet must draw new numbers each time that it runs. Its key is its
place in the program, a count of calls that the runtime advances, and the iteration of each loop
around it. The interpreter and every target then draw the same numbers.

    while (%x) {                while (%x, %iteration) {
      %r = rng %a, %b     ->      %r = refc.seeded_rng %a, %b, %calls, %iteration {seed = 0}
    }                           }
"""

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from refc.dialects import stablehlo
from refc.dialects.core.discovery import all_ops
from refc.dialects.core.op import Op, Value, last_op, ops_of, walk
from refc.dialects.core.types import I64, tensor_type
from refc.dialects.iree.globals import Global, Load
from refc.dialects.stablehlo.random import Rng, SeededRng
from refc.dialects.upstream.func import functions
from refc.host.rng import RNG_COUNTER
from refc.lowering.input.inline import inline
from refc.lowering.rewriting import Inserter, insert_constant, rebuild, replace


def seed_random(module: ModuleOp, repeats: bool = False) -> None:
    """Keys each `rng` by its place, by the count of calls, and by the iteration of each loop."""
    if not any(type(op) is Rng for op in walk(module)):
        return
    inline(module)  # Each call of a function must draw numbers of its own.
    draws = [op for op in walk(module) if type(op) is Rng]
    counts = {} if repeats or not draws else _counts_of_calls(module, draws)
    for loop in dict.fromkeys(loop for op in draws for loop, _ in _loops_around(op)):
        _add_counter(loop)
    for seed, op in enumerate(draws):
        seeded = SeededRng.build(
            op.type,
            a=op.a,
            b=op.b,
            sizes=op.sizes,
            iterations=[*counts.get(op, ()), *(block.args[-1] for _, block in _loops_around(op))],
            rng_distribution=op.rng_distribution,
            seed=seed,
        )
        replace(op, Inserter(op).insert(seeded).results)


def _counts_of_calls(module: ModuleOp, draws: Sequence[Op]) -> dict[Op, list[Value]]:
    """Gives each draw a load of the global that the runtime advances at every call."""
    type = tensor_type((), I64)
    for op in ops_of(module.body.block):
        is_taken = getattr(op, "sym_name", None) == RNG_COUNTER
        op.require(not is_taken, f"the name @{RNG_COUNTER} is left to refc")
    count = Global.build(sym_name=RNG_COUNTER, sym_visibility="private", held=type, is_mutable=True)
    Inserter(ops_of(module.body.block)[0]).insert(count)
    counts, wanted = dict[Op, list[Value]](), set(draws)
    for function in functions(module):
        if own := wanted.intersection(walk(function)):
            load = Inserter(ops_of(function.body)[0]).insert(Load.build(type, symbol=RNG_COUNTER))
            counts |= {op: [load.result] for op in own}
    return counts


def _loops_around(op: Operation) -> Iterator[tuple[stablehlo.While, Block]]:
    """Yields each loop around `op`, with the block of it that holds `op`."""
    while (block := op.parent) and (parent := block.parent_op()):
        if isinstance(op := parent, stablehlo.While):
            yield op, block


def _add_counter(loop: stablehlo.While) -> None:
    """Makes the loop carry the number of its iteration, last."""
    zero, end = insert_constant(Inserter(loop), 0, I64), last_op(loop.body)
    for block in loop.blocks:
        block.insert_arg(zero.type, len(block.args))
    one = insert_constant(Inserter(end), 1, I64)
    following = all_ops()["stablehlo.add"].build(one.type, lhs=loop.body.args[-1], rhs=one)
    end.operands = [*end.operands, Inserter(end).insert(following).result]
    new = rebuild(loop, [*loop.inits, zero], [*loop.result_types, zero.type])
    replace(loop, new.results[:-1])
