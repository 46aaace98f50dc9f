"""This module recognises sibling contractions, which multiply one input by different weights.

Siblings differ only in one tensor and in their epilogues, so one piece of code can run them all.
"""

from collections.abc import Sequence
from typing import NamedTuple

from refc.dialects.core.op import Value
from refc.dialects.linalg import Nest
from refc.dialects.scalar.expression import Read, read, reads_in, substitute
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.grouping import Output, Stage, with_epilogues


class Siblings(NamedTuple):
    nest: Nest  # This is the first sibling's, which reads the first of the `weights`.
    weights: list[Value]
    outputs: list[list[Output]]


def as_siblings(stages: Sequence[Stage]) -> Siblings | None:
    """Returns the nests as siblings. An epilogue may read the same point of an earlier result."""
    nests, outputs = zip(*with_epilogues(stages), strict=True)
    pairs = [_differing_reads(nests[0], nest) for nest in nests[1:]]
    if not pairs or None in pairs or len({pair[0] for pair in pairs if pair}) != 1:
        return None
    written = {x.tensor: x.position for own in outputs for x in own}
    in_products = reads_in(*(root for nest in nests for root in nest.roots))
    in_epilogues = reads_in(*(x.element for own in outputs for x in own))
    if any(x.tensor in written for x in in_products):
        return None
    if any(x.args != written.get(x.tensor, x.args) for x in in_epilogues):
        return None
    [first, *_], others = zip(*(pair for pair in pairs if pair), strict=True)
    weights = [node.tensor for node in (first, *others)]
    has_other_reads = sum(x.tensor in weights for x in in_products + in_epilogues) > len(weights)
    return None if has_other_reads else Siblings(nests[0], weights, list(outputs))


def _differing_reads(first: Nest, other: Nest) -> tuple[Read, Read] | None:
    """Returns a read of each of two matrix products, if they are the same but for those tensors."""
    if not first.factors() or len(first.ordered_loops) != 1 or first.sizes != other.sizes:
        return None
    own, its = reads_in(*first.values), reads_in(*other.values)
    match [x for x in own if x not in its], [x for x in its if x not in own]:
        case [old], [new] if old.type is new.type and sizes_of(old.tensor) == sizes_of(new.tensor):
            renamed = substitute(first.roots, {old: read(new.tensor, old.args)})
            is_same = first.with_roots(renamed) == other and old.tensor is not new.tensor
            return (old, new) if is_same else None
    return None
