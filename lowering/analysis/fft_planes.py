"""This module finds out whether transforms along different dimensions can be one kernel.

A transform of the columns needs every row to be done. So the chains of such a kernel run one after
the other on a plane, which is all that lies at one index of the leading dimensions:

    for each plane:
      chain of rows -> the plane, in the cache -> chain of columns
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from refc.dialects import linalg
from refc.dialects.core.op import Op, Value
from refc.dialects.scalar.expression import Index, reads_in
from refc.lowering.analysis.fft_chain import FftChain, as_fft_chain
from refc.lowering.traversal import users_in


class FftPlanes(NamedTuple):
    chains: list[FftChain]
    loops: tuple[Index, ...] = ()  # These run over the planes. A single chain has none.

    @property
    def intermediates(self) -> list[Value]:
        """The tensors that one chain leaves for the next, of which only a plane is ever held."""
        return [write.tensor for chain in self.chains[:-1] for write in chain.writes]


def as_fft_planes(ops: Sequence[Op]) -> FftPlanes | None:
    """Returns what the ops compute, if they are one chain, or several that share planes."""
    groups: list[list[Op]] = []
    for fft in (op for op in ops if isinstance(op, linalg.Fft)):
        owners = [x.owner for x in fft.ins if isinstance(x.owner, linalg.Generic)]
        own = [op for op in ops if op is fft or op in owners]
        if groups and as_fft_chain([*groups[-1], *own]):
            groups[-1] += own
        else:
            groups.append(own)
    placed = [op for group in groups for op in group]
    if not groups or len(set(placed)) < len(placed):
        return None
    groups[-1] += (op for op in ops if op not in placed)
    chains = [chain for group in groups if (chain := as_fft_chain(group))]
    if len(chains) < len(groups):
        return None
    return FftPlanes(chains) if len(chains) == 1 else _sharing_planes(FftPlanes(chains), ops)


def _sharing_planes(found: FftPlanes, ops: Sequence[Op]) -> FftPlanes | None:
    transforms = [transform for chain in found.chains for transform in chain.transforms]
    formulas = [x for _, operands in transforms for x in operands]
    formulas += (write.element for write in found.chains[-1].writes)
    held, block = found.intermediates, ops[0].parent
    assert block
    users = {user for tensor in held for user in users_in(block, tensor)}
    if not all(isinstance(user, linalg.Generic) and user in ops for user in users):
        return None
    # The planes' loops are those that lead every transform, and every read of an intermediate.
    indices = [transform.result_loops[: transform.op.dimension] for transform in transforms]
    indices += (node.args for node in reads_in(*formulas) if node.tensor in held)
    shared = takewhile(lambda loops: len(set(loops)) == 1, zip(*indices, strict=False))
    loops = tuple(first for first, *_ in shared)
    return found._replace(loops=loops) if loops else None
