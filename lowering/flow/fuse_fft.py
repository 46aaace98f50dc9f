"""This pass puts the maps around a Fourier transform into its dispatch.

The kernel copies each transform into the cache and out again, so a window before it or a magnitude
after it needs no pass over memory of its own. Neither does taking complex numbers apart or joining
them. A second transform along the same dimension joins too, as in a convolution:

    %w = multiply %x, %window           %y = flow.dispatch.region {kind = "fft"} {
    %re, %im = fft %w             ->      %w = multiply %x, %window
    %y = magnitude %re, %im               %re, %im = fft %w
                                          %y = magnitude %re, %im
                                        }
"""

from collections.abc import Iterable

from xdsl.ir import Block, Operation

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, ops_of
from refc.dialects.scalar.expression import Read, Scalar, loops_in, reads_in, rewrite
from refc.lowering.analysis.fft_chain import Transform, as_fft_chain, epilogue_writes
from refc.lowering.cleanup import function_pass, remove_dead_code
from refc.lowering.flow.form_dispatches import wrap
from refc.lowering.linalg.builder.inlining import element_at, through_static_reshapes
from refc.lowering.linalg.builder.nests import emit_nest
from refc.lowering.rewriting import Inserter, replace
from refc.lowering.traversal import host_blocks, positions_in, users_in

_MOST_OPS = 10  # This bounds the size of a kernel.


@function_pass
def fuse_fft(body: Block) -> None:
    """Puts each Fourier transform in a dispatch region, with the maps before and after it."""
    for block in host_blocks(body):
        if ffts := [op for op in ops_of(block) if isinstance(op, linalg.Fft)]:
            owners: dict[Operation, linalg.Fft] = {}
            for op in reversed(ffts):  # A map that reads two transforms waits for the later one.
                _merge_followers(op, block, owners)
            remove_dead_code(block)
            positions = positions_in(block)
            for op in ffts:
                if op.parent is block:
                    group = _group_from(op, block, positions, owners)
                    positions[wrap(group, block, flow.DispatchKind.FFT)] = positions[group[-1]]


def _readers(values: Iterable[Value], block: Block) -> set[Operation]:
    """Returns the ops that use the values, or reshapes of them."""
    found = set[Operation]()
    for user in {user for value in values for user in users_in(block, value)}:
        found |= _readers(user.results, block) if type(user) is flow.Reshape else {user}
    return found


def _feeds_fft(op: Operation) -> bool:
    return any(isinstance(use.operation, linalg.Fft) for x in op.results for use in x.uses)


def _merge_followers(fft: linalg.Fft, block: Block, owners: dict[Operation, linalg.Fft]) -> None:
    """Makes one epilogue of a line of maps and reshapes that alone reads the transform."""
    last: Op = fft
    merged: linalg.Nest | None = None

    def direct(node: Scalar) -> Scalar:
        if not isinstance(node, Read):
            return node
        source = through_static_reshapes(node)
        if source.tensor.owner is not last:
            return node
        position = last.results.index(source.tensor)
        return element_at(merged, position, source.args) if merged else source

    while len(readers := _readers(last.results, block)) == 1:
        [op] = readers
        if not (isinstance(op, linalg.Generic) and op.is_map) or _feeds_fft(op) or op in owners:
            break
        nest = op.nest.with_roots(rewrite(op.nest.roots, direct))
        if epilogue_writes(fft, nest, op.results) is None or (merged and _reads_past(op, last)):
            break
        last, merged = op, nest
    if merged:
        results = emit_nest(Inserter(last), merged)
        replace(last, results)
        owners[results[0].owner] = fft


def _reads_past(op: linalg.Generic, source: Op) -> bool:
    """Returns whether `op` still needs `source` in memory, as it does behind a dynamic reshape."""
    tensors = (through_static_reshapes(node).tensor for node in reads_in(*op.nest.values))
    return all(tensor.owner is not source for tensor in tensors)


def _group_from(
    first: linalg.Fft,
    block: Block,
    positions: dict[Operation, int],
    owners: dict[Operation, linalg.Fft],
) -> list[Op]:
    """Returns the ops of the longest chain that starts with the transform `first`."""

    def grown(group: list[Op], *more: object) -> list[Op] | None:
        new = {op for op in more if isinstance(op, Op) and op.parent is block}
        ops = sorted({*group, *new}, key=positions.__getitem__)
        # The region stands where its last op stood, so no other op may need a result sooner.
        outside = {user for op in ops for x in op.results for user in users_in(block, x)} - {*ops}
        is_in_time = all(positions[user] > positions[ops[-1]] for user in outside)
        chain = as_fft_chain(ops) if is_in_time and len(ops) <= _MOST_OPS else None
        return ops if chain and all(map(_reads_across_rows, chain.transforms[1:])) else None

    def with_operands(op: linalg.Fft) -> list[object]:
        return [op, *(x.owner for x in op.ins if isinstance(x.owner, linalg.Generic))]

    group, last = grown([], *with_operands(first)) or [first], first
    while len(readers := _readers(last.results, block)) == 1:
        following = next(iter(_readers(readers.pop().results, block)), None)
        if not isinstance(following, linalg.Fft):
            break
        if not (longer := grown(group, *with_operands(following))):
            break
        group, last = longer, following
    for op in sorted(_readers(last.results, block), key=positions.__getitem__):
        if isinstance(op, linalg.Generic) and owners.get(op, last) is last and not _feeds_fft(op):
            group = grown(group, op) or group
    return group


def _reads_across_rows(transform: Transform) -> bool:
    """Returns whether a vector of transforms can read the operands' tensors without gathers."""
    along = {transform.op.dimension}
    reads = reads_in(*transform.operands)
    return all(loops_in(*x.args) <= along or not loops_in(*x.args[-1:]) & along for x in reads)
