"""This pass makes attention one dispatch, for a target whose cache holds whole rows of scores.

The scores are the largest tensor in attention. One kernel can take a few queries at a time
through both products, and then never writes the scores to memory. The pass goes by dataflow
alone, so any mask, bias or scale between the products is fused too:

    %s = matmul %q, %k            %y = flow.dispatch.region {kind = "attention"} {
    %p = softmax %s       ->        %s = matmul %q, %k
    %y = matmul %p, %v              %p = softmax %s
                                    %y = matmul %p, %v
                                  }
"""

from collections.abc import Callable

from xdsl.ir import Block, Operation

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, captures, ops_of
from refc.dialects.scalar.expression import Apply, Loop, nodes
from refc.lowering.analysis.attention import as_attention
from refc.lowering.cleanup import function_pass
from refc.lowering.flow.form_dispatches import wrap
from refc.lowering.traversal import host_blocks, positions_in, users_in

_MOST_OPS = 20  # The search for a chain gives up after so many ops.
_FEWEST_QUERIES = 8  # With fewer, packing the keys and the values does not pay.
_WIDEST_HEAD = 512  # Attention whose first product sums more elements stays unfused.


@function_pass
def fuse_attention(body: Block) -> None:
    """Puts two contractions and the softmax between them in one dispatch region."""
    fuse_chains(body, lambda chain: True)


def fuse_chains(body: Block, accepts: Callable[[list[Op]], bool]) -> None:
    """Wraps each chain of ops that is attention, and that `accepts` takes, in a region."""
    for block in host_blocks(body):
        positions, taken = positions_in(block), set[Op]()
        for op in ops_of(block):
            if op not in taken and _is_contraction(op):
                chain = _chain_from(op, block, positions, accepts)
                if chain and taken.isdisjoint(chain):
                    taken.update(chain)
                    region = wrap(chain, block, flow.DispatchKind.ATTENTION)
                    positions[region] = positions[chain[-1]]


def _is_contraction(op: Operation) -> bool:
    return isinstance(op, linalg.Generic) and not op.is_map and op.nest.factors() is not None


def _chain_from(
    first: Op, block: Block, positions: dict[Operation, int], accepts: Callable[[list[Op]], bool]
) -> list[Op]:
    """Returns the longest attention that starts with the contraction `first`, or no ops.

    The chain follows users in program order: `before` holds the ops up to the second
    contraction, and `after` holds that contraction and its epilogue.
    """
    before, after, found = [first], list[Op](), list[Op]()
    op: Operation | None = first
    waiting = set[Operation]()
    while op and len(before + after) < _MOST_OPS:
        waiting.update(user for result in op.results for user in users_in(block, result))
        op = min(waiting, key=lambda user: positions.get(user, -1), default=None)
        if not (isinstance(op, linalg.Generic) or (type(op) is flow.Reshape and not after)):
            break
        assert isinstance(op, Op)
        waiting.remove(op)
        follows = any(value.owner in after for value in (*op.operands, *captures(op)))
        if not follows and not _is_contraction(op):
            before.append(op)  # It may be a sum that divides only the second product.
            continue
        after.append(op)
        if not _is_worth_fusing(before + after):
            break
        found = before + after if accepts(before + after) else found
    return found


def _is_worth_fusing(chain: list[Op]) -> bool:
    nests = [op.nest for op in chain if isinstance(op, linalg.Generic)]
    parts = nodes(root for nest in nests for root in nest.values)
    has_exp = any(isinstance(node, Apply) and node.primitive == "exp" for node in parts)
    if not has_exp or (attention := as_attention(chain)) is None:
        return False
    scores = attention.phases[0]
    queries, head = scores.rows[-1], scores.nest.ordered_loops[0]
    assert isinstance(queries, Loop) and isinstance(head, Loop)
    is_tall = queries.size.known is None or queries.size.known >= _FEWEST_QUERIES
    return is_tall and (head.size.known or 0) <= _WIDEST_HEAD
