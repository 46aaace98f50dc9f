"""This pass chooses between the two lowerings of `chlo.top_k`, where a launch is costly.

A search finds one element in each of k passes, and on a GPU each pass takes several launches. A
bitonic sort takes more work but fewer launches. The pass estimates both, and marks the ops for
which the search is sooner done. Any other is lowered to a sort:

    chlo.top_k(%x, k = 2)    ->    chlo.top_k(%x, k = 2) {refc.searches = true}
"""

import math

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import chlo
from refc.dialects.core.kinds import FLAG
from refc.dialects.core.op import walk
from refc.dialects.core.types import type_of
from refc.lowering.analysis.estimates import estimate

# The costs are in units of one launch, as measured on an H100.
_LAUNCHES_IN_A_PASS = 6
_ELEMENTS_SEARCHED = 500_000  # A pass reads this many elements in that time.
_PAIRS_EXCHANGED = 600_000  # The sort compares this many pairs in that time.
_LAUNCHES_IN_A_LEVEL = 3  # A level is one of the sorting network.


def sort_for_top_k(module: ModuleOp) -> None:
    """Marks each top-k that k searches find sooner than a sort would."""
    for op in walk(module):
        if isinstance(op, chlo.TopK):
            sizes = list(map(estimate, type_of(op.operand).shape))
            elements, levels = math.prod(sizes), max(sizes[-1] - 1, 0).bit_length()
            searching = op.k * (_LAUNCHES_IN_A_PASS + elements / _ELEMENTS_SEARCHED)
            pairs = elements * levels * (levels + 1) / 4
            if levels * _LAUNCHES_IN_A_LEVEL + pairs / _PAIRS_EXCHANGED >= searching:
                op.properties["refc.searches"] = FLAG.encode(True)
