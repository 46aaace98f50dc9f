"""This pass, `skip-holes`, leaves the inserted zeros out of a convolution of a dilated input.

The gradient of a strided convolution is of this kind. With a dilation of 2, every other tap of
the filter meets a zero, and which taps do so depends only on the position modulo 2, its *phase*.
So each phase sums over its own taps alone (the polyphase decomposition):

    y[i] = sum over k of dilated[i + k] * w[k]                      (4 taps)
      ->  y[2j + p] = sum over t of x[j + t + p] * w[2t + p]        (2 taps)
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value
from refc.dialects.linalg import Nest
from refc.dialects.linalg.nest import loops_over
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Apply,
    Index,
    Loop,
    Scalar,
    all_of,
    ceil_div,
    constant,
    loops_in,
    read,
    select,
    substitute,
    terms_of,
)
from refc.dialects.scalar.indices import loops_at
from refc.lowering.cleanup import op_pass
from refc.lowering.linalg.builder.nests import emit_nest, type_with
from refc.lowering.rewriting import Inserter, replace


class _Dilation(NamedTuple):
    """Says that a factor is zero unless `step` divides `position + tap + offset`."""

    position: Loop
    tap: Loop
    offset: int
    step: int

    def first_tap(self, phase: Index) -> Index:
        """Returns the first tap that meets an element of the input, at a position of that phase."""
        return (self.step + -self.offset % self.step - phase) % self.step


@op_pass
def skip_holes(op: Op) -> None:
    """Sums a convolution of a dilated input over only the taps that meet its elements."""
    if isinstance(op, linalg.Generic) and not op.is_map and op.type.count:
        nest = op.nest
        if (factors := nest.factors()) and (dilations := list(_dilations_in(nest, *factors))):
            replace(op, [_by_phases(Inserter(op), nest, factors, dilations)])


def _dilations_in(nest: Nest, image: Scalar, weight: Scalar) -> Iterator[_Dilation]:
    match image:
        case Apply(primitive="select", args=(condition, _, zero)) if zero is constant(0, zero.type):
            conditions = [condition]
        case _:
            return
    taken = set[Index]()
    while conditions:
        match conditions.pop():
            case Apply(primitive="and", args=parts):
                conditions += parts
            case Apply(primitive="eq", args=(Apply(primitive="rem", args=(index, step)), rest)):
                terms, offset = terms_of(index)
                match list(terms.items()):
                    case [(Loop() as position, 1), (Loop() as tap, 1)] if (
                        rest is ZERO
                        and taken.isdisjoint(terms)
                        and position.position < nest.parallel <= tap.position
                        and position.position not in loops_in(weight)
                        and 1 < (step.known or 0) <= (tap.size.known or 0)
                    ):
                        taken.update(terms)
                        yield _Dilation(position, tap, offset, step.known or 0)


def _by_phases(
    host: Inserter, nest: Nest, factors: Sequence[Scalar], dilations: Sequence[_Dilation]
) -> Value:
    """Emits the convolution with two loops for each position: its quotient, and its phase."""
    cut = {loop.position: x for x in dilations for loop in (x.position, x.tap)}
    sizes, firsts = list[Index](), []
    for n, size in enumerate(nest.sizes):
        firsts.append(len(sizes))
        sizes.append(ceil_div(size, cut[n].step) if n in cut else size)
        sizes += [constant(cut[n].step)] if n in cut and n < nest.parallel else []
    loops, parallel = loops_over(sizes), nest.parallel + len(dilations)
    moved = loops_at(nest.loops, (loops[n] for n in firsts))
    phases = [loops[firsts[x.position.position] + 1] for x in dilations]
    for x, phase in zip(dilations, phases, strict=True):
        moved[x.position] = moved[x.position] * x.step + phase
        moved[x.tap] = moved[x.tap] * x.step + x.first_tap(phase)

    is_tap = all_of(
        moved[x.tap] < x.tap.size for x in dilations if (x.tap.size % x.step) is not ZERO
    )
    image, weight = (select(is_tap, x, 0) for x in substitute(factors, moved))
    [start] = substitute(nest.initial, moved)
    step = nest.accumulators[0] + image * weight
    [sums] = emit_nest(host, Nest(tuple(sizes), parallel, (step,), (start,)))
    if step.type.is_float:
        moved |= {x.position % x.step: phase for x, phase in zip(dilations, phases, strict=True)}
        [skipped] = substitute([_skipped_products(host, nest, factors[1], dilations)], moved)
        total = read(sums, loops[:parallel]) + skipped
        [sums] = emit_nest(host, Nest(tuple(sizes[:parallel]), parallel, (total,)))

    padded = [sizes[firsts[n]] * (cut[n].step if n in cut else 1) for n in range(nest.parallel)]
    merged = host.insert(flow.Reshape.build(type_with(padded, step.type), source=sums, sizes=[]))
    element = read(merged.result, nest.index)
    return emit_nest(host, Nest(nest.sizes[: nest.parallel], nest.parallel, (element,)))[0]


def _skipped_products(
    host: Inserter, nest: Nest, weight: Scalar, dilations: Sequence[_Dilation]
) -> Scalar:
    """Returns the sum of the products that are skipped, at the nest's index.

    The sum is zero unless the filter holds an infinity or a NaN, which must still give NaN.
    """
    steps, used = {x.position.position: constant(x.step) for x in dilations}, loops_in(weight)
    sizes = tuple(
        steps.get(n, size if n in used or n >= nest.parallel else ONE)
        for n, size in enumerate(nest.sizes)
    )
    loops = loops_over(sizes)
    is_met = all_of((x.tap % x.step).eq(x.first_tap(loops[x.position.position])) for x in dilations)
    step = nest.accumulators[0] + select(is_met, 0, weight * 0)
    [sums] = emit_nest(host, Nest(sizes, nest.parallel, (step,), (constant(0, step.type),)))
    index = (i % sizes[n] if n in steps or sizes[n] is ONE else i for n, i in enumerate(nest.index))
    return read(sums, index)
