"""This module emits loops for ops that are algorithms. The body is compiled only once.

    def step(k, carried):
        return [b.tabulate(sizes, lambda *i: b.extract(carried[0], i) * 2)]

    [result] = repeat(b, 10, [operand], step)

What a loop carries keeps its sizes and element types.
"""

from collections.abc import Callable, Sequence

from xdsl.ir import Block

from refc.dialects.core.op import Value, last_op
from refc.dialects.core.types import I32, INDEX
from refc.dialects.scalar.expression import Index, Scalar, as_scalar, constant
from refc.dialects.upstream import scf
from refc.dialects.upstream.tensor import dynamic_sizes
from refc.lowering.linalg.builder import Builder
from refc.lowering.linalg.builder.nests import emit_tie

Carried = Sequence[Value]


def repeat_while(
    b: Builder,
    inits: Carried,
    goes_on: Callable[[Carried], Scalar],
    step: Callable[[Carried], Carried],
) -> list[Value]:
    """Applies `step` as long as `goes_on` holds. The host decides that, so use `b.on_host`."""
    types = [value.type for value in inits]
    before, after = Block(arg_types=types), Block(arg_types=types)
    before.add_op(scf.Condition.build(values=[]))
    after.add_op(scf.Yield.build(values=[]))
    loop = b.insert(scf.While.build(*types, inits=inits, before=before, after=after))

    def sized(values: Carried) -> list[Value]:
        return [emit_tie(b, x, dynamic_sizes(init)) for x, init in zip(values, inits, strict=True)]

    with b.nested():
        b.anchor = last_op(before)
        b.anchor.operands = [b.emit(goes_on(sized(before.args))), *before.args]
    with b.nested():
        b.anchor = last_op(after)
        pairs = zip(step(sized(after.args)), inits, strict=True)
        b.anchor.operands = [b.reshape(value, b.shape(init), init.type) for value, init in pairs]
    return sized(loop.results)


def repeat(
    b: Builder, count: Index | int, inits: Carried, step: Callable[[Index, Carried], Carried]
) -> list[Value]:
    """Applies `step(k, carried)` for each k from 0 to below `count`."""
    count = as_scalar(count)
    if count.known is not None and count.known <= 1:
        return list(step(constant(0), inits) if count.known == 1 else inits)

    def counted(carried: Carried) -> Carried:
        counter, *values = carried
        values = list(step(b.size(b.extract(counter).to(INDEX)), values))
        return [b.tabulate([], lambda: b.extract(counter) + 1), *values]

    b.require(count <= I32.limits[1], "needs {0} steps, which is too many", count)
    start = b.tabulate([], lambda: constant(0, I32))
    return repeat_while(b, [start, *inits], lambda now: b.on_host(now[0]) < count, counted)[1:]
