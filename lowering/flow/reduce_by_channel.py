"""This pass sums each channel on its own before it sums a group of channels, as a group norm does.

With channels last, a group is a few neighbours in each pixel. A reduction over them would use a
fraction of each vector, and read the whole image once for each group. Sums by channel read it once,
in whole vectors, and leave little to do:

    s[g] = sum over p, c < 4 of x[p, g, c]    ->    t[m] = sum over p of (reshape x)[p, m]
                                                    s[g] = sum over c < 4 of t[4 g + c]
"""

from refc.dialects import linalg
from refc.dialects.core.op import Op
from refc.dialects.linalg import Nest
from refc.dialects.linalg.nest import combiners, loops_over, size_of
from refc.dialects.scalar.expression import (
    ONE,
    Index,
    Read,
    apply,
    loops_in,
    read,
    reads_in,
    substitute,
)
from refc.dialects.scalar.indices import loops_at
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.estimates import estimated_count
from refc.lowering.analysis.grouping import non_unit_indices
from refc.lowering.analysis.identities import identity
from refc.lowering.cleanup import op_pass
from refc.lowering.linalg.builder.nests import emit_nest, emit_reshape
from refc.lowering.rewriting import Inserter, replace

_WIDEST_GROUP = 64  # A wider group fills its vectors well enough.
_FEWEST_PIXELS = 64  # With fewer, the second reduction would be too large a share of the work.


@op_pass
def reduce_by_channel(op: Op) -> None:
    """Reduces over the pixels first, and then over the few channels that make up a group."""
    if not isinstance(op, linalg.Generic) or op.is_map or not _has_narrow_groups(nest := op.nest):
        return
    host, by_channel = Inserter(op), _by_channel(Inserter(op), nest)
    width = size_of(nest.ordered_loops[-1])
    *_, channel = loops_over(sizes := (*nest.sizes[: nest.parallel], width))
    *batch, group = nest.parallel_loops
    terms = [read(x, [*batch, group * width + channel]) for x in emit_nest(host, by_channel)]
    primitives = (primitive for primitive, _ in combiners(nest.values) or ())
    steps = tuple(map(apply, primitives, nest.accumulators, terms))
    replace(op, emit_nest(host, Nest(sizes, nest.parallel, steps, nest.initial)))


def _has_narrow_groups(nest: Nest) -> bool:
    if len(nest.ordered_loops) < 2 or not nest.parallel_loops or nest.factors():
        return False
    *pixels, width = map(size_of, nest.ordered_loops)
    is_narrow = (
        0 < (width.known or 0) <= _WIDEST_GROUP and estimated_count(pixels) >= _FEWEST_PIXELS
    )
    is_grouped = any(_is_grouped(node, nest) for node in reads_in(*nest.values))
    return is_narrow and is_grouped and combiners(nest.values) is not None


def _is_grouped(node: Read, nest: Nest) -> bool:
    """Returns whether a read ends in whole dimensions for the group and for its channels."""
    last = [nest.parallel_loops[-1], nest.ordered_loops[-1]]
    return non_unit_indices(node)[-2:] == last and _sizes(node)[-2:] == list(map(size_of, last))


def _sizes(node: Read) -> list[Index]:
    return [size for size in sizes_of(node.tensor) if size is not ONE]


def _by_channel(host: Inserter, nest: Nest) -> Nest:
    """Returns the first reduction, in which one parallel loop runs over all the channels."""
    (*batch, group), (*pixels, channel) = nest.parallel_loops, nest.ordered_loops
    width, count = size_of(channel), len(batch) + 1
    sizes = (*map(size_of, batch), size_of(group) * width, *map(size_of, pixels))
    loops = loops_over(sizes)
    merged = loops[count - 1]
    moved = loops_at([*batch, group, *pixels], loops) | {
        group: merged // width,
        channel: merged % width,
    }
    for node in reads_in(*nest.values):
        if _is_grouped(node, nest):
            view = emit_reshape(host, node.tensor, [*_sizes(node)[:-2], sizes[count - 1]])
            moved[node] = read(view, [*substitute(non_unit_indices(node)[:-2], moved), merged])
        elif loops_in(node) and not loops_in(node) & loops_in(*pixels):
            # A group's mean is repeated for each channel, so that no division is left in the loop.
            [table] = emit_nest(host, Nest(sizes[:count], count, (*substitute([node], moved),)))
            moved[node] = read(table, loops[:count])
    neutral = tuple(identity(name, term.type) for name, term in combiners(nest.values) or ())
    return Nest(sizes, count, tuple(substitute(nest.values, moved)), neutral)
