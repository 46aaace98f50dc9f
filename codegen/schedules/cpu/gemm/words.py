"""This module sees a contraction of narrow factors as one of words, for a dot instruction.

Such an instruction takes several steps of the depth at once, which lie side by side in a word of 32
bits. If each factor is a formula for those words, the GEMM packs and tiles them as it does floats:

    sum over k of f32(a[i, k]) * f32(b[k, j])   ->   sum over k < K / 2 of dot(A[i, k], B[k, j])
                                                     where A[i, k] joins a[i, 2k] and a[i, 2k + 1]
"""

from dataclasses import replace
from functools import partial, reduce
from operator import or_

from refc.abi.dots import DotInstruction
from refc.codegen.schedules.body import Body, Element, stride
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.sizes import is_multiple
from refc.dialects.core.types import F32, I32, INDEX, integer_type
from refc.dialects.linalg.nest import accumulators, contraction_factors
from refc.dialects.scalar.expression import (
    Apply,
    Index,
    Loop,
    Scalar,
    linear,
    nodes,
    rewrite,
    select,
    terms_of,
)
from refc.dialects.scalar.ranges import divided_around

_FEWEST_STEPS = 32  # A shorter sum gains too little.


def in_words(dispatch: CpuDispatch) -> tuple[Body, DotInstruction] | None:
    """Returns the dispatch's body with words for its factors, if an instruction takes them."""
    body = dispatch.body
    factors = contraction_factors(body.steps, body.ordered)
    if not (factors and body.ordered and isinstance(step := body.ordered[-1], Loop)):
        return None
    narrow = [x.args[0] for x in factors if isinstance(x, Apply) and x.primitive == "convert"]
    types = [str(x.type) for x in narrow]
    dot = next(
        (x for x in dispatch.machine.dots if [x.left, x.right] == types == ["bf16"] * 2), None
    )
    if not dot or factors[0].type is not F32 or (step.size.known or 0) < _FEWEST_STEPS:
        return None
    count = F32.bits // narrow[0].type.bits
    if not is_multiple(step.size, count):
        return None
    word_step = Loop(INDEX, (), step.position, step.size // count)
    left, right = (_word(dispatch, x, step, word_step, count) for x in narrow)
    steps = (accumulators([F32])[0] + left * right,)
    return replace(body, ordered=(*body.ordered[:-1], word_step), steps=steps), dot


def _word(dispatch: CpuDispatch, x: Scalar, step: Index, word_step: Index, count: int) -> Scalar:
    """Returns `count` steps of `x` as a word, which has the type of the sums, and is only moved."""
    if isinstance(x, Apply) and x.primitive == "select" and step not in nodes(x.args[:1]):
        return select(x.args[0], *(_word(dispatch, y, step, word_step, count) for y in x.args[1:]))
    if isinstance(x, Element) and stride(x.address, step) == 1 and step not in nodes([x.guard]):
        terms, offset = terms_of(x.address - step)
        if not any(n % count for n in (*terms.values(), offset)):
            address = linear(((term, n // count) for term, n in terms.items()), offset // count)
            return Element(
                F32, (address + word_step, x.guard), dispatch.b.offset(x.pointer, 0, F32)
            )
    fold, bits = partial(divided_around, word_step), x.type.bits
    fields = (rewrite([x], fold, {step: word_step * count + n})[0] for n in range(count))
    unsigned = (field.bitcast(integer_type(bits, signed=False)).to(I32) for field in fields)
    return reduce(or_, (field << n * bits for n, field in enumerate(unsigned))).bitcast(F32)
