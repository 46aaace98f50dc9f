"""This pass puts a scan in one dispatch with the maps before and after it.

A scan does little arithmetic, so its time is that of its loads and stores. Its kernel can compute
each term as it goes, and each total's consumers while that is still in a register:

    %a = abs %x             %y = flow.dispatch.region {kind = "scan"} {
    %s = scan %a      ->      %a = abs %x
    %y = sqrt %s              %s = scan %a
                              %y = sqrt %s
                            }
"""

from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, captures, ops_of
from refc.lowering.analysis.scans import as_scan, producers_of
from refc.lowering.cleanup import function_pass
from refc.lowering.flow.arrivals import arrivals
from refc.lowering.flow.form_dispatches import wrap
from refc.lowering.flow.fuse_elementwise import MOST_TENSORS
from refc.lowering.traversal import host_blocks, positions_in, users_in


@function_pass
def fuse_scans(body: Block) -> None:
    """Puts each scan in a dispatch region, with the maps that give its terms and its epilogue."""
    waits = arrivals(body)
    for block in host_blocks(body):
        for op in ops_of(block):
            if isinstance(op, linalg.Scan):
                chain = [*producers_of(op), op]
                while (user := _next_user(chain, block)) and waits[user] == waits[op]:
                    if not _fits([*chain, user]):
                        break
                    chain.append(user)
                if _fits(chain):
                    wrap(chain, block, flow.DispatchKind.SCAN)


def _next_user(chain: list[Op], block: Block) -> Op | None:
    """Returns the first op outside the chain that uses it, if that is a map."""
    users = {x for op in chain for result in op.results for x in users_in(block, result)}
    first = min(users.difference(chain), key=positions_in(block).__getitem__, default=None)
    return first if isinstance(first, linalg.Generic) and first.is_map else None


def _fits(chain: list[Op]) -> bool:
    tensors = {x for op in chain for x in (*op.operands, *captures(op))}
    return len(tensors) <= MOST_TENSORS and as_scan(chain) is not None
