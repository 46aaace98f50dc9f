"""This pass fuses attention for a target that has no cache to hold whole rows of scores.

Such a target takes the keys a block at a time, and rescales its sums whenever a greater score
turns up. This is the online softmax of FlashAttention. It works only if the nests between the
two products are exactly a softmax, and if a head fits in registers:

    %s = matmul %q, %k            %y = flow.dispatch.region {kind = "attention"} {
    %p = softmax %s       ->        %s = matmul %q, %k
    %y = matmul %p, %v              %p = softmax %s
                                    %y = matmul %p, %v
                                  }
"""

import math
from collections.abc import Sequence

from xdsl.ir import Block

from refc.dialects.core.op import Op
from refc.dialects.scalar.expression import FALSE, Index, Loop
from refc.lowering.analysis.softmax import as_softmax
from refc.lowering.cleanup import function_pass
from refc.lowering.flow.fuse_attention import fuse_chains

_WIDEST_HEAD = 256  # A wider head's sums do not fit in a workgroup's registers.
# Up to so many queries, of fewer heads than this, on more keys than this, make too few workgroups.
_FEW_QUERIES, _MANY_HEADS, _MANY_KEYS = 32, 128, 1024


@function_pass
def fuse_running_softmax(body: Block) -> None:
    """Fuses attention whose middle is a plain softmax, over heads of a known, small size."""
    fuse_chains(body, suits_online_softmax)


def suits_online_softmax(chain: Sequence[Op]) -> bool:
    if (softmax := as_softmax(chain)) is None or softmax.gives_zeros is not FALSE:
        return False
    scores, weighted_sum = softmax.scores, softmax.weighted_sum
    widths = [
        *scores.nest.ordered_loops,
        *set(weighted_sum.nest.parallel_loops) - set(weighted_sum.rows),
    ]
    # With few queries the scores are small, and separate products can share out the many keys.
    heads = math.prod(size for size in map(_most_steps, scores.rows[:-1]) if size < math.inf)
    is_thin = _most_steps(scores.rows[-1]) <= _FEW_QUERIES and heads < _MANY_HEADS
    is_long = _most_steps(softmax.key) > _MANY_KEYS
    return max(map(_most_steps, widths)) <= _WIDEST_HEAD and not (is_thin and is_long)


def _most_steps(loop: Index) -> float:
    assert isinstance(loop, Loop)
    return math.inf if loop.size.known is None else loop.size.known
