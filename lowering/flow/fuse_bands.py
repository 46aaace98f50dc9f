"""This pass makes one dispatch of layers whose images would not stay in the cache between them.

A depthwise convolution does little work on a wide tensor, which its pointwise neighbours expand and
project again. A row of each layer needs only a band of rows of the layer before. So the layers can
take turns, row by row, and the wide tensors are never stored whole (depth-first execution):

    %a = flow.dispatch.region { conv 1x1 %x }        %y = flow.dispatch.region {kind = "bands"} {
    %b = flow.dispatch.region { conv 3x3 %a }   ->     %a = conv 1x1 %x
    %y = flow.dispatch.region { conv 1x1 %b }          %b = conv 3x3 %a
                                                       %y = conv 1x1 %b
                                                     }
"""

from collections.abc import Sequence
from itertools import pairwise

from xdsl.ir import Block

from refc.dialects import flow
from refc.dialects.core.op import Op, Value, ops_of
from refc.dialects.core.types import element_of
from refc.dialects.iree import hal
from refc.dialects.iree.hints import hint_of
from refc.dialects.linalg.nest import size_of
from refc.dialects.scalar.expression import loops_in, reads_in
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.bands import Layer, as_bands
from refc.lowering.analysis.convolutions import convolution_of
from refc.lowering.analysis.estimates import estimated_count
from refc.lowering.analysis.grouping import non_unit_indices, stages_of_regions
from refc.lowering.cleanup import function_pass
from refc.lowering.flow.form_dispatches import join_regions
from refc.lowering.traversal import host_blocks, users_in

_LEAST_BYTES = 256 << 10  # A smaller image passes between the cores' own caches quickly enough.
_MOST_CACHED_BYTES = 640 << 10  # The bands and all the filters must fit well in such a cache.
# Each thread packs all filters that are arguments, so those must be this small beside an image.
_MOST_PACKED_SHARE = 1 / 4
_FEWEST_COLUMNS = 14  # A shorter row cannot fill a product's register tiles.
_FEWEST_CHANNELS = 8  # With fewer, vectors would not run along the channels.
_MOST_DENSE_DEPTH = 256  # A dense window of more steps is better run whole, as by Winograd.
_MOST_LAYERS = 6  # This bounds the size of a kernel.
_KINDS = flow.DispatchKind.NEST & ~flow.DispatchKind.SCATTER


@function_pass
def fuse_bands(body: Block) -> None:
    """Runs layers of a network row by row in one dispatch, if their images are large."""
    for block in host_blocks(body):
        taken = set[Op]()
        for op in ops_of(block):
            if op not in taken and len(chain := _chain_from(op, block)) > 1:
                taken.update(chain)
                join_regions(chain, block, flow.DispatchKind.BANDS)


def _chain_from(first: Op, block: Block) -> list[flow.DispatchRegion]:
    """Returns the longest chain of dispatches from `first` on that gains by running in bands."""
    chain, found = list[flow.DispatchRegion](), list[flow.DispatchRegion]()
    op: object = first
    while isinstance(op, flow.DispatchRegion) and op.parent is block and _is_layer(op, first):
        chain.append(op)
        if len(chain) > 1:
            if not (layers := as_bands(stages_of_regions(chain))) or not _fits(layers):
                break
            found = chain[:] if any(layer.nest.factors() for layer in layers) else found
        users, is_large = set(users_in(block, op.results[0])), _bytes(op.results[0]) >= _LEAST_BYTES
        if not (is_large and len(users) == len(op.results) == 1) or len(chain) == _MOST_LAYERS:
            break
        op = users.pop()
    return found


def _is_layer(op: flow.DispatchRegion, first: Op) -> bool:
    is_nest = op.kind is not None and op.kind in _KINDS and bool(op.results)
    is_hinted = any(hint_of(inner) for inner in op.body.ops)
    return is_nest and not is_hinted and hal.device_of(op) == hal.device_of(first)


def _bytes(value: Value) -> int:
    return estimated_count(sizes_of(value)) * element_of(value).bytes


def _fits(layers: Sequence[Layer]) -> bool:
    """Returns whether each layer is quick on one row, and all that rows share fits in the cache."""
    if not all(map(_suits_rows, layers)):
        return False
    filters = {x.tensor for y in layers for x in y.reads if not loops_in(x) & loops_in(*y.outer)}
    images = [_bytes(layer.outputs[-1].tensor) for layer in layers[:-1]]
    rings = sum(
        image // max(estimated_count(map(size_of, before.outer)), 1) * after.band.height
        for image, (before, after) in zip(images, pairwise(layers), strict=True)
        if after.band
    )
    packed = sum(_bytes(x) for x in filters if isinstance(x.owner, Block))
    is_cached = rings + sum(map(_bytes, filters)) <= _MOST_CACHED_BYTES
    return is_cached and packed <= _MOST_PACKED_SHARE * max(images)


def _suits_rows(layer: Layer) -> bool:
    """Returns whether a layer is a map, a pool or a small convolution, on long rows of channels."""
    nest, row = layer.nest, layer.nest.parallel_loops[len(layer.outer) :]
    sizes = [size_of(loop).known or 0 for loop in row]
    if len(sizes) != 2 or sizes[0] < _FEWEST_COLUMNS or sizes[1] < _FEWEST_CHANNELS:
        return False
    pixels, channels = loops_in(*layer.outer, row[0]), loops_in(row[1])
    if not (factors := nest.factors()):
        last = (non_unit_indices(x)[-1:] for x in reads_in(*nest.values) if loops_in(x) & channels)
        return (
            layer.band is not None if nest.initial else all(loops_in(*x) == channels for x in last)
        )
    roles, depth = convolution_of(nest), estimated_count(nest.sizes[nest.parallel :])
    is_deep = roles and not roles.groups and depth > _MOST_DENSE_DEPTH
    has_filter = any(loops_in(x) >= channels and not loops_in(x) & pixels for x in factors)
    return has_filter and not is_deep
