"""Generates ops with sizes of hundreds and thousands, at which compilers tile, split and fuse."""

import math

import numpy as np

from refc.conformance.fuzzing import ops, steps
from refc.conformance.fuzzing.writer import Shape, Tensor, Writer
from refc.dialects.core.windows import Window
from refc.dialects.stablehlo.common import pick

_MOST_CONSTANT = 40_000  # No constant with more elements is written into the text.


def _size(w: Writer, least: int, most: int) -> int:
    """Draws a size log-uniformly. Many are a multiple of 16, or next to one."""
    size = round(math.exp(w.random.uniform(math.log(least), math.log(most))))
    return size // 16 * 16 + w.choose((0, 0, -1, 1)) if size > 16 and w.chance(0.5) else size


def _source(w: Writer, shape: Shape, element: str, may_be_constant: bool = False) -> Tensor:
    """Returns an argument, or a cheap function of one that a compiler may fuse into its user."""
    static = tuple(size for size in shape if size is not None)
    is_static = static == shape
    if may_be_constant and is_static and w.count(shape) <= _MOST_CONSTANT and w.chance(0.35):
        return w.weights(static, element)
    if w.chance(0.2):
        order = w.shuffled(range(len(shape)))
        transposed = w.argument(pick(shape, np.argsort(order).tolist()), element)
        return ops.transpose(w, transposed, order)
    if is_static and w.chance(0.15):
        axis, stride, start = w.between(0, len(shape) - 1), w.between(1, 4), w.between(0, 2)
        ranges = list(map(range, static))
        ranges[axis] = range(start, start + static[axis] * stride, stride)
        return ops.strided_slice(w, w.argument(tuple(r.stop for r in ranges), element), ranges)
    x = w.argument(shape, element)
    return steps.binary(w, x) if w.chance(0.25) else x


def attention(w: Writer) -> None:
    element, heads = w.float_element(), [w.between(1, 3) for _ in range(w.between(0, 2))]
    queries, depth = w.batch(_size(w, 4, 200)), _size(w, 4, 80)
    keys = queries if w.chance(0.5) else _size(w, 8, 300)
    width = depth if w.chance(0.6) else _size(w, 1, 80)
    batch, rank = range(len(heads)), len(heads) + 2
    q, k, v = (
        _source(w, (*heads, *matrix), element)
        for matrix in ((queries, depth), (keys, depth), (keys, width))
    )
    scores = ops.dot(w, q, k, (rank - 1, rank - 1), batch)
    scores = w.map("multiply", scores, ops.full(w, depth**-0.5, scores))
    if w.chance(0.8):
        scores = _masked(w, scores)
    ops.dot(w, ops.softmax(w, scores, rank - 1), v, (rank - 1, rank - 2), batch)


def _masked(w: Writer, scores: Tensor) -> Tensor:
    """Masks attention scores. A row may be left with no key at all."""
    shape, last_two = scores.shape[-2:], [scores.rank - 2, scores.rank - 1]
    if w.chance(0.3):
        sizes = w.actual(shape)
        is_seen = w.numbers.random(sizes) < 0.7 if w.chance(0.5) else np.tri(sizes[0], sizes[1])
        mask = w.argument(shape, "i1", is_seen)
    else:
        rows, columns = (ops.iota(w, shape, axis) for axis in (0, 1))
        diagonal = w.map("add", rows, ops.full(w, w.choose((0, 0, 0, -3, 5, 70)), rows))
        mask = ops.compare(w, w.choose(("GE", "GE", "GT", "LE")), diagonal, columns)
        if w.chance(0.3):  # This makes a sliding window.
            reach = w.map("add", columns, ops.full(w, _size(w, 2, 100), rows))
            mask = w.map("and", mask, ops.compare(w, "LT", rows, reach))
    mask = ops.broadcast(w, mask, scores.shape, last_two)
    very_low = -1e4 if scores.element == "f16" else w.choose((-1e4, -1e9, -1e30))
    low = ops.full(w, w.choose((-np.inf, very_low)), scores)
    if w.chance(0.3):
        return w.map("add", scores, w.map("select", mask, ops.full(w, 0, scores), low))
    return w.map("select", mask, scores, low)


def matmul(w: Writer) -> None:
    """Writes a matmul that is square, odd, or thin in any of its three dimensions."""
    thin, long = w.between(1, 4), _size(w, 300, 6000)
    medium, second, third = (_size(w, 10, 260) for _ in range(3))
    sizes = w.choose(([medium, second, third], [thin, medium, long], [thin, w.size(), 8 * long]))
    rows, depth, columns = w.shuffled(sizes)
    element = w.choose((w.float_element(), w.float_element(), w.choose(("i32", "i8", "f32"))))
    batch = [w.between(2, 3)] if w.chance(0.25) else []
    # These are the contracted axes of the two operands.
    left, right = w.between(0, 1), w.between(0, 1)
    x_matrix, y_matrix = [w.batch(rows)], [columns]
    x_matrix.insert(left, depth)
    y_matrix.insert(right, depth)
    x = _source(w, (*batch, *x_matrix), element)
    # Several weights make siblings, and their products may meet as those of a gated layer do.
    products, contracted = [], (len(batch) + left, len(batch) + right)
    for _ in range(w.choose((1, 1, 1, 2, 3))):
        y = _source(w, (*batch, *y_matrix), element, may_be_constant=True)
        products.append(ops.dot(w, x, y, contracted, range(len(batch))))
    if len(products) > 1 and w.chance(0.5):
        w.map("multiply", *products[:2])


def convolution(w: Writer) -> None:
    spatial, element = [str(d) for d in range(w.choose((1, 2, 2, 2)))], w.float_element()
    groups = w.choose((1, 1, 1, 2, _size(w, 3, 40)))
    inputs, outputs = (_size(w, 1, 48 // groups + 1) for _ in range(2))
    image: dict[str, int | None] = {"b": w.batch(w.between(1, 3)), "f": inputs * groups}
    kernel: dict[str, int | None] = {"i": inputs, "o": outputs * groups}
    windows, is_transposed = [], w.chance(0.3)
    for d in spatial:
        extent, dilation = w.choose((1, 2, 3, 3, 3, 4, 5)), w.choose((1, 1, 1, 2, 3))
        span = (extent - 1) * dilation + 1
        stride, spread = (1, w.between(2, 3)) if is_transposed else (w.choose((1, 1, 2, 3)), 1)
        low, high = [span // 2] * 2 if w.chance(0.5) else [w.between(-1, span) for _ in range(2)]
        windows.append(Window(stride, low, high, spread, dilation))
        image[d], kernel[d] = span + 1 + _size(w, 1, 24 if len(spatial) > 1 else 400), extent
    _convolve(w, element, image, kernel, windows, groups)


def _convolve(
    w: Writer,
    element: str,
    image: dict[str, int | None],
    kernel: dict[str, int | None],
    windows: list[Window],
    groups: int = 1,
) -> None:
    """Writes a convolution in a random layout. The sizes go by the names of their dimensions."""
    spatial, result = [str(d) for d in range(len(windows))], image | {"f": kernel["o"]}
    result |= {d: x.positions(image[d], kernel[d]) for d, x in zip(spatial, windows, strict=True)}
    layouts = [
        (["b", *spatial, "f"], [*spatial, "i", "o"]),
        (["b", "f", *spatial], ["o", "i", *spatial]),
    ]
    x_order, y_order = w.choose([*layouts, *layouts, (w.shuffled(image), w.shuffled(kernel))])
    y_order = w.choose([y_order] * 3 + [layouts[1][1]])
    z_order = w.choose([x_order] * 4 + [order for order, _ in layouts])
    numbers = f"#stablehlo.conv<{x_order}x{y_order}->{z_order}>".replace("'", "")
    x = _source(w, tuple(image[name] for name in x_order), element)
    y = _source(w, tuple(kernel[name] for name in y_order), element, may_be_constant=True)
    _convolution(w, [x, y], tuple(result[name] for name in z_order), numbers, windows, groups)


def _convolution(
    w: Writer, factors: list[Tensor], shape: Shape, numbers: str, windows: list[Window], groups: int
) -> Tensor:
    return w.op(
        "convolution",
        factors,
        shape,
        dimension_numbers=numbers,
        window_strides=[window.stride for window in windows],
        padding=ops.padding_of(windows),
        lhs_dilation=[window.base_dilation for window in windows],
        rhs_dilation=[window.dilation for window in windows],
        feature_group_count=groups,
        batch_group_count=1,
    )


def wide_convolution(w: Writer) -> None:
    """Writes a 3x3 convolution with enough channels and pixels for Winograd's algorithm."""
    image: dict[str, int | None] = {"b": w.batch(w.between(1, 2)), "f": _size(w, 48, 130)}
    kernel: dict[str, int | None] = {"i": image["f"], "o": _size(w, 48, 130), "0": 3, "1": 3}
    windows = [Window(1, w.between(0, 2), w.between(0, 2), 1, w.choose((1, 1, 1, 2))) for _ in "01"]
    image |= {d: _size(w, 12, 26) for d in "01"}
    _convolve(w, "f32", image, kernel, windows)


def network(w: Writer) -> None:
    """Writes a few layers with channels first, on images large enough to be run in bands."""
    sides = [_size(w, 30, 70) for _ in "01"]
    x = w.argument((w.batch(w.between(1, 2)), w.choose((3, 16)), *sides), "f32")
    x = _layer(w, x, _size(w, 4, 12) * 8)
    for _ in range(w.between(1, 3)):
        channels = x.shape[1] or 0
        if w.chance(0.2):
            windows = [Window(), Window(), *[Window(w.between(1, 2), w.between(0, 1), 1)] * 2]
            x = ops.reduce_window(w, w.choose(("add", "maximum")), x, windows, [1, 1, 3, 3])
        elif w.chance(0.6):
            x = _layer(w, x, channels, channels // w.choose((1, 1, 4, 8)))
        else:
            x = _layer(w, x, _size(w, 2, 8) * 8)


def _layer(w: Writer, x: Tensor, filters: int, groups: int = 1) -> Tensor:
    """Writes a convolution of an NCHW image, with a bias and a ReLU."""
    batch, channels, *sides = x.shape
    extent = w.choose((3, 3, 5) if groups > 1 or channels == 3 else (1, 1, 3))
    window = Window(w.choose((1, 1, 2)), w.between(0, extent // 2), extent // 2)
    filter = _source(w, (filters, (channels or 0) // groups, extent, extent), "f32", True)
    shape = (batch, filters, *(window.positions(side, extent) for side in sides))
    numbers = "#stablehlo.conv<[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]>"
    y = _convolution(w, [x, filter], shape, numbers, [window] * 2, groups)
    y = w.map("add", y, ops.broadcast(w, w.argument((filters,), "f32"), shape, [1]))
    return w.map("maximum", y, ops.full(w, 0, y))


def _large_tensor(w: Writer, least: int, most: int) -> Tensor:
    """Returns a tensor of one to three dimensions, with about `least` to `most` elements."""
    count = _size(w, least, most)
    short = (w.batch(_size(w, 2, math.isqrt(count))), w.size())[: w.choose((0, 1, 1, 1, 2))]
    return _source(w, tuple(w.shuffled([*short, count // w.count(short) + 1])), w.element())


def reduction(w: Writer) -> None:
    x = _large_tensor(w, 30_000, 600_000)
    w.choose((*[steps.reduce] * 4, steps.softmax if x.kind == "f" else steps.reduce))(w, x)
    if x.kind != "b" and w.chance(0.2):
        steps.argmax(w, x)


def narrow_sum(w: Writer) -> None:
    """Sums terms of one sign, until the total is too large for a 16-bit float to add a term."""
    element, kind = w.choose(("bf16", "f16")), w.choose(("reduce", "reduce", "window", "scatter"))
    length = _size(w, 600, 2500 if kind == "window" else 30_000)
    rows = [w.between(1, 6) if kind != "reduce" else w.batch(_size(w, 1, 40))] * w.chance(0.7)
    shape = tuple(w.shuffled([*rows, length]))
    axis, mean = shape.index(length), w.choose((1, 1, -1, 0.1))
    values = mean * (1 + w.choose((0, 0.3)) * w.numbers.standard_normal(w.actual(shape)))
    x = w.argument(shape, element, values)
    if kind == "reduce":
        ops.reduce(w, "add", x, [axis])
    elif kind == "window":
        extent = length if (is_scan := w.chance(0.5)) else w.between(length // 2, length)
        along = Window(low=length - 1) if is_scan else Window(stride=w.between(50, 200))
        windows = [along if d == axis else Window() for d in range(x.rank)]
        ops.reduce_window(w, "add", x, windows, [extent if d == axis else 1 for d in range(x.rank)])
    else:
        bins = w.argument(ops.resized(shape, axis, 3), element)
        indices = w.argument((length, 1), "i32", w.numbers.integers(0, 3, (length, 1)))
        ops.scatter(w, ops.combiner(w, "add", element), bins, axis, indices, x)


def movement(w: Writer) -> None:
    x = _large_tensor(w, 3000, 200_000)
    moves = [steps.transpose, steps.transpose, steps.reverse]
    w.choose([*moves, *[steps.strided_slice, steps.pool] * x.is_static])(w, x)


def concatenations(w: Writer) -> None:
    """Writes a chain of concatenations, each of which adds a computed part to the last one's."""
    shape, element = (w.batch(_size(w, 20, 90)), _size(w, 40, 150)), w.element()
    parts = [steps.binary(w, w.argument(shape, element))]
    for _ in range(w.between(1, 5)):
        parts.append(steps.binary(w, w.choose([*parts, _source(w, shape, element)])))
        w.op("concatenate", parts, (shape[0], shape[1] * len(parts)), dimension=1)


def scatter(w: Writer) -> None:
    shape = (_size(w, 4, 3000), *[_size(w, 2, 130)] * w.chance(0.8))
    steps.scatter_rows(w, _source(w, shape, w.element()), 0, w.batch(_size(w, 100, 4000)))


def sort(w: Writer) -> None:
    rows = [w.batch(w.between(2, 9))] * w.chance(0.6)
    length = _size(w, 40, 1500 if rows else 20_000)
    shape = tuple(w.shuffled([*rows, length]))
    steps.sort_along(w, _source(w, shape, w.element()), shape.index(length))


LARGE: list[steps.Step] = [
    *[attention, matmul, convolution, reduction, narrow_sum] * 2,
    *(movement, scatter, sort, wide_convolution, network, concatenations),
]
