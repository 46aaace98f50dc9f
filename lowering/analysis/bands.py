"""This module finds layers of a network that can run together, a row of the image at a time.

A layer is a nest with its epilogue. The first loops of every layer run over the same batch, and the
next one over rows. A row of one layer reads only a band of a few rows of the layer before.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from refc.dialects.core.op import Value
from refc.dialects.linalg import Nest
from refc.dialects.linalg.nest import size_of
from refc.dialects.scalar.expression import Index, Loop, Read, reads_in, terms_of
from refc.dialects.scalar.ranges import bounds
from refc.lowering.analysis.grouping import Output, Stage, as_epilogue, non_unit_indices

_ROW_RANK = 2  # A row has columns and channels.


class Band(NamedTuple):
    """Row `y` of a layer reads `height` rows of the layer before, from `stride * y + first` on."""

    stride: int
    first: int
    height: int


class Layer(NamedTuple):
    nest: Nest
    outputs: list[Output]
    outer: list[Index]  # These are the loops over the batch, and then the loop over rows.
    band: Band | None  # The first layer has none.

    @property
    def reads(self) -> list[Read]:
        return reads_in(*self.nest.roots, *(output.element for output in self.outputs))


def as_bands(stages: Sequence[Stage], results: Collection[Value] = ()) -> list[Layer] | None:
    """Returns the layers, if there are several and each one's results serve only the next.

    So only the last layer may give `results` of the dispatch.
    """
    groups = [[stages[0]]]
    for stage in stages[1:]:
        if as_epilogue([*groups[-1], stage]) is None:
            groups.append([])
        groups[-1].append(stage)
    count, layers = len(stages[0].nest.parallel_loops) - _ROW_RANK, list[Layer]()
    if count < 1 or len(groups) < 2:
        return None
    for group in groups:
        nest = group[0].nest
        if nest.destinations or len(nest.parallel_loops) <= count:
            return None
        layer = Layer(nest, as_epilogue(group) or [], nest.parallel_loops[:count], None)
        earlier = {output.tensor for other in layers[:-1] for output in other.outputs}
        if any(node.tensor in earlier for node in layer.reads):
            return None
        if layers and (layer := layer._replace(band=_band(layers[-1], layer))).band is None:
            return None
        layers.append(layer)
    return None if any(x.tensor in results for y in layers[:-1] for x in y.outputs) else layers


def _band(before: Layer, layer: Layer) -> Band | None:
    """Returns the rows of `before` that a row of `layer` reads, if they are a band."""
    outputs = {output.tensor: output for output in before.outputs}
    *batch, row = layer.outer
    strides, reached = set[int](), list[float]()
    for node in (node for node in layer.reads if node.tensor in outputs):
        written = [i for i in outputs[node.tensor].position if isinstance(i, Loop)]
        index = non_unit_indices(node)
        if written != before.nest.parallel_loops or index[: len(batch)] != batch:
            return None
        strides.add(stride := terms_of(index[len(batch)])[0].get(row, 0))
        reached += bounds(index[len(batch)] - stride * row)
    has_same_batch = list(map(size_of, batch)) == list(map(size_of, before.outer[:-1]))
    if len(strides) != 1 or min(strides) < 1 or not has_same_batch:
        return None
    first, last = min(reached), max(reached)
    if not last - first < float("inf"):
        return None
    return Band(strides.pop(), int(first), int(last - first) + 1)
