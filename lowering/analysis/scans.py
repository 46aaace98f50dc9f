"""This module sees a scan, the maps that give its terms and its epilogue as one kernel."""

from collections.abc import Sequence
from typing import NamedTuple

from refc.dialects import linalg
from refc.dialects.core.op import Op
from refc.dialects.core.types import element_of
from refc.dialects.linalg.nest import Nest, accumulators, loops_over
from refc.dialects.scalar.expression import Scalar, read, reads_in, substitute
from refc.dialects.scalar.indices import loops_at
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.grouping import Output, Stage, as_epilogue, stages_of


class FusedScan(NamedTuple):
    """A scan as a nest, whose `initial` are the terms at each point.

    Its `values` combine two sets of accumulators: the totals, and then the terms that they meet.
    In the `outputs`, the first set stands for the scan's results.
    """

    op: linalg.Scan
    nest: Nest
    outputs: list[Output]


def producers_of(op: linalg.Scan) -> list[Op]:
    """Returns the maps whose results only this scan uses."""
    return [
        owner
        for owner in dict.fromkeys(x.owner for x in op.ins)
        if isinstance(owner, linalg.Generic)
        and owner.is_map
        and owner.parent is op.parent
        and all(x in op.ins and all(use.operation is op for use in x.uses) for x in owner.results)
    ]


def terms_of_scan(op: linalg.Scan, producers: Sequence[Op]) -> list[Scalar]:
    """Returns an element of each input in the loops over its shape, with `producers` inlined."""
    index, terms = loops_over(sizes_of(op.ins[0])), []
    for x in op.ins:
        term = read(x, index)
        if isinstance(owner := x.owner, linalg.Generic) and owner in producers:
            renamed = loops_at(owner.nest.loops, index)
            [term] = substitute([owner.nest.values[owner.results.index(x)]], renamed)
        terms.append(term)
    return terms


def as_scan(ops: Sequence[Op]) -> FusedScan | None:
    """Returns None unless the ops are one scan, with any of its producers and an epilogue."""
    [op, *others] = (x for x in ops if isinstance(x, linalg.Scan | linalg.Sort))
    if others or not isinstance(op, linalg.Scan):
        return None
    before = [x for x in ops[: ops.index(op)] if isinstance(x, linalg.Structured)]
    inside = {result for x in before for result in x.results}
    terms, sizes, count = terms_of_scan(op, before), sizes_of(op.ins[0]), len(op.ins)
    if not set(before) <= set(producers_of(op)) or any(
        x.tensor in inside for x in reads_in(*terms)
    ):
        return None
    sides = accumulators(list(map(element_of, op.ins)) * 2)
    nest = Nest(sizes, len(sizes), tuple(op.combined(sides[:count], sides[count:])), tuple(terms))
    outputs = as_epilogue([Stage(nest, tuple(op.results)), *stages_of(ops[ops.index(op) :])])
    return FusedScan(op, nest, outputs) if outputs else None
