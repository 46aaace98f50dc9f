"""Random instances of the ops that have many forms, as cases for `programs.program`.

Elements are small integers, so that every sum is exact. The results are zeros: only their types
are known here.
"""

import numpy as np


def _integers(random, low, high, count):
    return random.integers(low, high + 1, count).tolist()


def _sizes(random, count, most=4):
    """Mostly small, some longer than a vector, and a few empty."""
    choices = [0, *range(1, most + 1), 19]
    weights = np.array([0.1, *[1] * most, 0.5 if count < 4 else 0.2])
    return random.choice(choices, count, p=weights / weights.sum()).tolist()


def _some(random, items, least=0, most=None):
    """In a random order."""
    items = list(items)
    count = random.integers(least, min(len(items), len(items) if most is None else most) + 1)
    return [items[n] for n in random.permutation(len(items))[:count]]


def _elements(random, *shapes, dtypes=(np.float32, np.float32, np.int32, np.float64, np.int8)):
    dtype = dtypes[random.integers(len(dtypes))]
    return [np.asarray(random.integers(-4, 5, shape)).astype(dtype) for shape in shapes]


def _array(values):
    return f"array<i64: {str(values)[1:-1]}>"


def _attributes(**arrays):
    return ", ".join(f"{name} = {_array(values)}" for name, values in arrays.items())


def _body(name, dtype):
    scalar = f"tensor<{dtype.kind}{8 * dtype.itemsize}>"
    return f"""({{^bb0(%x: {scalar}, %y: {scalar}):
      %z = stablehlo.{name} %x, %y : {scalar}
      stablehlo.return %z : {scalar}}})"""


def pad(random):
    shape = _sizes(random, random.integers(1, 4))
    interior, low = _integers(random, 0, 2, len(shape)), _integers(random, -3, 4, len(shape))
    spread = [n + max(n - 1, 0) * gap for n, gap in zip(shape, interior, strict=True)]
    low = np.maximum(low, np.negative(spread)).tolist()
    room = np.add(spread, np.minimum(low, 0))
    high = np.maximum(_integers(random, -3, 4, len(shape)), -room).tolist()
    x, fill, result = _elements(random, shape, (), np.sum([low, spread, high], 0))
    return (
        f"stablehlo.pad $, low = {low}, high = {high}, interior = {interior}",
        [x, fill],
        [result],
    )


def dot_general(random):
    batch, summed, rows, columns = (_sizes(random, random.integers(3)) for _ in range(4))

    def side(free):
        sizes = batch + summed + free
        places = random.permutation(len(sizes)).tolist()
        shape = [sizes[places.index(d)] for d in range(len(sizes))]
        kept = [shape[d] for d in sorted(places[len(batch + summed) :])]
        return shape, places[: len(batch)], places[len(batch) : len(batch + summed)], kept

    shapes, batches, sums, kept = zip(side(rows), side(columns), strict=True)
    *operands, result = _elements(random, *shapes, batch + kept[0] + kept[1])
    dims = "batching_dims = {} x {}, contracting_dims = {} x {}".format(*batches, *sums)
    return f"stablehlo.dot_general $, {dims}", operands, [result]


def _windows(random, sizes):
    """Extents, strides, paddings, both dilations, and how many windows fit."""
    extents, strides = (_integers(random, 1, 3, len(sizes)) for _ in range(2))
    base, dilation = (random.choice([1, 1, 2, 3], len(sizes)).tolist() for _ in range(2))
    spread = np.maximum((np.array(sizes, int) - 1) * base + 1, 0)
    padding = np.maximum(random.integers(-2, 5, (len(sizes), 2)), -(spread[:, None] // 2))
    slack = spread + padding.sum(1) - ((np.array(extents, int) - 1) * dilation + 1)
    counts = np.where(slack < 0, 0, slack // strides + 1).astype(int).tolist()
    return extents, strides, padding.tolist(), base, dilation, counts


def reduce_window(random):
    shape = _sizes(random, random.integers(1, 4), 6)
    extents, strides, padding, base, dilation, counts = _windows(random, shape)
    x, result = _elements(random, shape, counts)
    name, neutral = [("add", 0), ("maximum", -9), ("minimum", 9)][random.integers(3)]
    attributes = _attributes(
        window_dimensions=extents,
        window_strides=strides,
        base_dilations=base,
        window_dilations=dilation,
    )
    attributes += f", padding = dense<{padding}> : tensor<{len(shape)}x2xi64>"
    op = f'"stablehlo.reduce_window"($) {_body(name, x.dtype)} {{{attributes}}}'
    return op, [x, x.dtype.type(neutral)], [result]


def convolution(random):
    image = _sizes(random, random.integers(4), 6)
    extents, strides, padding, base, dilation, counts = _windows(random, image)
    groups, by_batch = int(random.choice([1, 1, 2, 3])), random.random() < 0.3
    features, batches = (1, groups) if by_batch else (groups, 1)
    batch, depth, filters = (max(n, 1) for n in _sizes(random, 3))
    tensors = [
        ("bf", [batch * batches, depth * features, *image]),
        ("oi", [filters * groups, depth, *extents]),
        ("bf", [batch, filters * groups, *counts]),
    ]
    layouts, shapes = [], []
    for letters, sizes in tensors:
        order, roles = random.permutation(len(sizes)), [*letters, *map(str, range(len(image)))]
        layouts.append(", ".join(roles[d] for d in order))
        shapes.append([sizes[d] for d in order])
    *operands, result = _elements(random, *shapes)
    window = f"stride = {strides}, pad = {padding}, lhs_dilate = {base}, rhs_dilate = {dilation}"
    window += f", reverse = {(random.random(len(image)) < 0.3).tolist()}".lower()
    op = "stablehlo.convolution($) dim_numbers = [{}]x[{}]->[{}]".format(*layouts)
    op += f", window = {{{window if image else ''}}}"
    op += f" {{feature_group_count = {features}, batch_group_count = {batches}}}"
    return op, operands, [result]


def _slices(random, whole_windows):
    """What gather and scatter share, with the dimension numbers in the order of their fields."""
    shape = [max(n, 1) for n in _sizes(random, random.integers(1, 5))]
    batching = sorted(_some(random, range(len(shape)), most=random.integers(3)))
    rest = [d for d in range(len(shape)) if d not in batching]
    collapsed, indexed = sorted(_some(random, rest)), _some(random, rest, least=min(len(rest), 1))
    spanned = [d for d in rest if d not in collapsed]
    sizes = [int(random.integers(1, n + 1)) if d in spanned else 1 for d, n in enumerate(shape)]

    choices = [shape[d] for d in batching] + _sizes(random, random.integers(3))
    places = random.permutation(len(choices)).tolist()
    choices = [choices[places.index(d)] for d in range(len(choices))]
    vector = int(random.integers(len(choices) + 1))
    slack = np.array([shape[d] - sizes[d] for d in indexed], int)
    indices = random.integers(-2, slack + 3, (*choices, len(indexed)))
    if whole_windows:
        indices = np.where((indices < 0) | (indices > slack), indices * 50, indices)
    indices = np.moveaxis(indices, -1, vector)
    if len(indexed) == 1 and vector == len(choices) and random.random() < 0.7:
        indices = indices[..., 0]
    paired = [d + (d >= vector) for d in places[: len(batching)]]

    rank = len(choices) + len(spanned)
    window_dims = sorted(random.permutation(rank)[: len(spanned)].tolist())
    sliced = [
        choices.pop(0) if d not in window_dims else sizes[spanned.pop(0)] for d in range(rank)
    ]
    index_type = random.choice(["int32", "int64", "uint32", "int16"])
    numbers = window_dims, collapsed, batching, paired, indexed, vector
    return shape, np.asarray(indices).astype(index_type), sizes, sliced, numbers


def _record(fields, numbers):
    return ", ".join(map("{} = {}".format, [*fields.split(), "index_vector_dim"], numbers))


def gather(random):
    shape, indices, sizes, sliced, numbers = _slices(random, whole_windows=False)
    x, result = _elements(random, shape, sliced)
    fields = "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims"
    record = _record(fields + " start_index_map", numbers)
    attributes = f"dimension_numbers = #stablehlo.gather<{record}>, slice_sizes = {_array(sizes)}"
    return f'"stablehlo.gather"($) {{{attributes}}}', [x, indices], [result]


def scatter(random, whole_windows=True):
    """XLA drops a whole window that is partly out of range, where the spec keeps the rest."""
    shape, indices, _, sliced, numbers = _slices(random, whole_windows)
    x, updates = _elements(random, shape, sliced)
    fields = "update_window_dims inserted_window_dims input_batching_dims"
    record = _record(
        fields + " scatter_indices_batching_dims scatter_dims_to_operand_dims", numbers
    )
    body = _body(random.choice(["add", "maximum"] if whole_windows else ["subtract"]), x.dtype)
    attributes = f"scatter_dimension_numbers = #stablehlo.scatter<{record}>"
    return f'"stablehlo.scatter"($) {body} {{{attributes}}}', [x, indices, updates], [x]


def ordered_scatter(random):
    """With windows partly out of range, and a body that shows the order of the updates."""
    op, arguments, results = scatter(random, whole_windows=False)
    return op.replace("%x, %y :", "%y, %x :"), arguments, results
