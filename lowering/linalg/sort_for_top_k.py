"""Chooses how a GPU finds the top k. Each pass of a search costs it several launches."""

import math

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import chlo
from refc.dialects.core.kinds import FLAG
from refc.dialects.core.op import walk
from refc.dialects.core.types import type_of
from refc.lowering.analysis.estimates import estimate

# In units of one launch, as measured on an H100.
_LAUNCHES_IN_A_PASS = 6
_ELEMENTS_SEARCHED = 500_000
_PAIRS_EXCHANGED = 600_000
_LAUNCHES_IN_A_LEVEL = 3  # of the sort's network


def sort_for_top_k(module: ModuleOp) -> None:
    """Marks each top-k that a sort finds sooner than k searches would."""
    for op in walk(module):
        if isinstance(op, chlo.TopK):
            sizes = list(map(estimate, type_of(op.operand).shape))
            elements, levels = math.prod(sizes), max(sizes[-1] - 1, 0).bit_length()
            searching = op.k * (_LAUNCHES_IN_A_PASS + elements / _ELEMENTS_SEARCHED)
            pairs = elements * levels * (levels + 1) / 4
            if levels * _LAUNCHES_IN_A_LEVEL + pairs / _PAIRS_EXCHANGED < searching:
                op.properties["refc.sorts"] = FLAG.encode(True)
