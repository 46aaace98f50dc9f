"""This pass puts the maps around a Fourier transform into its dispatch.

The kernel copies each transform into the cache and out again, so a window before it or a magnitude
after it needs no pass over memory of its own. Neither does taking complex numbers apart or joining
them. A second transform joins too if it runs along the same dimension, as in a convolution, or if
the two have many planes in common, of which one fits in the cache:

    %w = multiply %x, %window           %y = flow.dispatch.region {kind = "fft"} {
    %re, %im = fft %w             ->      %w = multiply %x, %window
    %y = magnitude %re, %im               %re, %im = fft %w
                                          %y = magnitude %re, %im
                                        }
"""

from xdsl.ir import Block, Operation

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, ops_of
from refc.dialects.scalar.expression import Read, Scalar, loops_in, nodes, reads_in, rewrite
from refc.lowering.analysis.estimates import estimated_count
from refc.lowering.analysis.fft_chain import Transform, epilogue_writes
from refc.lowering.analysis.fft_planes import FftPlanes, as_fft_planes
from refc.lowering.cleanup import function_pass
from refc.lowering.flow.form_dispatches import wrap
from refc.lowering.linalg.builder.inlining import element_at, through_static_reshapes
from refc.lowering.linalg.builder.nests import emit_nest
from refc.lowering.rewriting import Inserter, erase, is_used, move_before, replace
from refc.lowering.traversal import host_blocks, positions_in, users_in

# These three bound the size of a kernel.
_MOST_TRANSFORMS = 4
_MOST_FOLLOWERS = 12
_MOST_NODES = 600

_MOST_PLANE_BYTES = 1 << 17  # A plane of real parts this large stays in the cache, with the others.
_FEWEST_PLANES = 8  # So many can be shared among threads.
_FEWEST_ROWS = 32  # A plane of fewer transforms would leave too many lanes empty.


@function_pass
def fuse_fft(body: Block) -> None:
    """Puts each Fourier transform in a dispatch region, with the maps before and after it."""
    for block in host_blocks(body):
        # The later transforms go first, so that a map between two computes the second's operands.
        for op in reversed(ops_of(block)):
            if isinstance(op, linalg.Fft) and op.parent is block:
                group = [*_chain_up_to(op, block), *_epilogues(op, block)]
                wrap(
                    sorted(group, key=positions_in(block).__getitem__), block, flow.DispatchKind.FFT
                )


def _chain_up_to(last: linalg.Fft, block: Block) -> list[Op]:
    """Returns `last`, the transforms before it that join its kernel, and their operands' maps."""
    group: list[Op] = []
    fft: linalg.Fft | None = last
    for _ in range(_MOST_TRANSFORMS):
        if fft is None:
            break
        owners = dict.fromkeys(x.owner for x in fft.ins)
        maps = [op for op in owners if isinstance(op, linalg.Generic) and op.parent is block]
        planes = as_fft_planes([*maps, fft, *group])
        if not (planes and _is_worth_fusing(planes)):
            break
        group[:0] = [*maps, fft]
        sources = (node.tensor.owner for op in maps for node in reads_in(*op.nest.values))
        fft = next(
            (op for op in sources if isinstance(op, linalg.Fft) and op.parent is block), None
        )
    return group or [last]


def _is_worth_fusing(planes: FftPlanes) -> bool:
    if not all(_reads_across_rows(x) for chain in planes.chains for x in chain.transforms[1:]):
        return False
    for fft in (chain.transforms[-1].op for chain in planes.chains[:-1]):
        shape, d = fft.type.shape, len(planes.loops)
        points, count = estimated_count(shape[d:]), estimated_count(shape[:d])
        is_small = None not in shape[d:] and points * fft.element_type.bytes <= _MOST_PLANE_BYTES
        if not is_small or count < _FEWEST_PLANES or points < _FEWEST_ROWS * fft.kept:
            return False
    return True


def _reads_across_rows(transform: Transform) -> bool:
    """Returns whether a vector of transforms can read the operands' tensors without gathers."""
    along = {transform.op.dimension}
    reads = reads_in(*transform.operands)
    return all(loops_in(*x.args) <= along or not loops_in(*x.args[-1:]) & along for x in reads)


def _epilogues(fft: linalg.Fft, block: Block) -> list[Op]:
    """Rewrites the maps that follow the transform to read it directly, and returns those needed."""
    followers = _followers(fft, block)
    epilogues: list[Op] = []
    for op, nest in reversed(followers.items()):
        if not is_used(op):
            erase(op)
        elif nest:
            results = emit_nest(Inserter(op), nest)
            replace(op, results)
            epilogues += (x.owner for x in results[:1] if isinstance(x.owner, Op))
    if epilogues:  # The region will stand where the last of them stands.
        left = (op for op in followers if op.parent is block)
        reshapes = [op for op in left if op.is_before_in_block(epilogues[0])]
        assert epilogues[0].next_op
        move_before(reshapes, epilogues[0].next_op)
    return epilogues


def _followers(fft: linalg.Fft, block: Block) -> dict[Operation, linalg.Nest | None]:
    """Returns the maps and reshapes after the transform, up to the first op that needs memory.

    Each map comes with its formula in terms of the transform's own results.
    """
    followers: dict[Operation, linalg.Nest | None] = {}

    def direct(node: Scalar) -> Scalar:
        if not isinstance(node, Read):
            return node
        source = through_static_reshapes(node)
        owner = source.tensor.owner
        if isinstance(owner, Op) and (nest := followers.get(owner)):
            return element_at(nest, owner.results.index(source.tensor), source.args)
        return source if owner is fft else node

    op: Operation = fft
    positions, waiting = positions_in(block), set[Operation]()
    while len(followers) < _MOST_FOLLOWERS:
        waiting.update(user for result in op.results for user in users_in(block, result))
        if not waiting:
            break
        waiting.remove(op := min(waiting, key=positions.__getitem__))
        if type(op) is flow.Reshape:
            followers[op] = None
            continue
        if not (isinstance(op, linalg.Generic) and op.is_map):
            break
        nest = op.nest.with_roots(rewrite(op.nest.roots, direct))
        needs_memory = any(node.tensor.owner in followers for node in reads_in(*nest.values))
        is_large = len(nodes(nest.values)) > _MOST_NODES
        if needs_memory or is_large or epilogue_writes(fft, nest, op.results) is None:
            break
        followers[op] = nest
    return followers
