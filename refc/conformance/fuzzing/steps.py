"""Defines the steps of a random program. Each adds a few ops, or none if no tensor suits it."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar

from refc.conformance.fuzzing import ops
from refc.conformance.fuzzing.writer import Shape, Tensor, Writer
from refc.dialects.core.windows import Window, padded_size
from refc.dialects.stablehlo.common import others, pick

Step = Callable[[Writer], object]
OnTensor = TypeVar("OnTensor", bound=Callable[[Writer, Tensor], object])

STEPS: list[Step] = []  # Each step is listed as many times as its weight.
_MOST_TO_GROW = 20_000  # A step does not enlarge a tensor that has more elements than this.

_LOGIC = ("and", "or", "xor")
_ORDER = ("maximum", "minimum")
_ARITHMETIC = ("add", "add", "subtract", "multiply", "multiply", "divide", *_ORDER)
_SHIFTS = ("shift_left", "shift_right_logical", "shift_right_arithmetic")
_UNARY = {
    "f": (
        *("negate", "abs", "sign", "floor", "ceil", "round_nearest_even", "round_nearest_afz"),
        *("tanh", "tanh", "logistic", "sine", "cosine", "exponential", "exponential_minus_one"),
        *("sqrt", "rsqrt", "log", "log_plus_one"),
    ),
    "i": ("negate", "abs", "sign", "not", "popcnt", "count_leading_zeros"),
    "u": ("not", "popcnt", "count_leading_zeros"),
    "b": ("not",),
}
_BINARY = {
    "f": _ARITHMETIC,
    **dict.fromkeys("iu", (*_ARITHMETIC, *_LOGIC, *_SHIFTS, "remainder")),
    "b": (*_LOGIC, *_ORDER),
}
_COMBINERS = {
    "f": ("add", "add", *_ORDER),
    **dict.fromkeys("iu", ("add", "add", "multiply", *_ORDER, *_LOGIC)),
    "b": _LOGIC,
}


def step(
    weight: int = 1, needs: Callable[[Tensor], object] = bool, grows: bool = False
) -> Callable[[OnTensor], OnTensor]:
    """Registers a function in `STEPS`. It is called on a random tensor that passes `needs`."""

    def listed(function: OnTensor) -> OnTensor:
        @wraps(function)
        def on_any(w: Writer) -> None:
            if x := w.pick(lambda x: needs(x) and not (grows and w.count(x.shape) > _MOST_TO_GROW)):
                function(w, x)

        STEPS.extend([on_any] * weight)
        return function

    return listed


def _has_axes(x: Tensor) -> bool:
    return x.rank > 0


def _has_static_axes(x: Tensor) -> bool:
    return x.rank > 0 and x.is_static


def _static_axis(w: Writer, x: Tensor) -> tuple[int, int]:
    """Picks an axis whose size is static, and returns it with its size."""
    return w.choose([(d, size) for d, size in enumerate(x.shape) if size is not None])


def _some_axes(w: Writer, rank: int, least: int = 1) -> list[int]:
    return sorted(w.shuffled(range(rank))[: w.between(least, rank)])


def operand(w: Writer, shape: Shape, element: str) -> Tensor:
    """Returns a tensor of this type: an existing one, a broadcast or a new argument."""
    if w.chance(0.6) and (x := w.pick(lambda x: x.shape == shape)):
        return ops.convert(w, x, element)
    if shape and w.chance(0.4):
        dims = _some_axes(w, len(shape), least=0)
        return ops.broadcast(w, w.argument(pick(shape, dims), element), shape, dims)
    return w.argument(shape, element)


def _second_operand(w: Writer, x: Tensor) -> Tensor:
    if w.chance(0.2):
        return ops.full(w, w.choose((1, 2, 3, 7, 0.5, -1.25)[: 6 if x.kind == "f" else 4]), x)
    return operand(w, x.shape, x.element)


def _indices(w: Writer, shape: Shape, limit: int) -> Tensor:
    """Returns random indices, of which a few are out of bounds."""
    values = w.numbers.integers(-1, limit + 2, w.actual(shape))
    return w.argument(shape, w.choose(("i32", "i32", "i64")), values)


def _starts(w: Writer, x: Tensor) -> Sequence[Tensor]:
    def start(size: int) -> Tensor:
        if w.chance(0.5) and (known := w.pick(lambda x: x.type == "tensor<i32>")):
            return known
        value = w.between(-1, size)
        return w.constant(value, "i32") if w.chance(0.4) else w.argument((), "i32", value)

    return list(map(start, x.sizes))


@step(4)
def unary(w: Writer, x: Tensor) -> Tensor:
    name = w.choose(_UNARY[x.kind])
    return w.map(name, w.map("abs", x) if "sqrt" in name or name in ("log", "log_plus_one") else x)


@step(7)
def binary(w: Writer, x: Tensor) -> Tensor:
    name, y = w.choose(_BINARY[x.kind]), _second_operand(w, x)
    if name in _SHIFTS:
        return w.map(name, x, w.map("and", y, ops.full(w, 7, x)))
    if name in ("divide", "remainder"):  # The divisor must be neither 0 nor -1.
        return w.map(name, x, w.map("maximum", y, ops.full(w, 0.25 if x.kind == "f" else 1, x)))
    return w.map(name, *w.shuffled([x, y]))


@step(2)
def select(w: Writer, x: Tensor) -> Tensor:
    holds = ops.compare(w, w.choose(("LT", "LE", "GT", "GE", "EQ", "NE")), x, _second_operand(w, x))
    return w.map("select", holds, *w.shuffled([x, _second_operand(w, x)]))


@step(2)
def convert(w: Writer, x: Tensor) -> None:
    element = w.element()
    ops.convert(w, x, "f32" if x.kind in "iu" and element == "f16" else element)


@step(needs=_has_axes)
def add_iota(w: Writer, x: Tensor) -> Tensor:
    counts = ops.convert(w, ops.iota(w, x.shape, w.between(0, x.rank - 1)), x.element)
    return w.map("xor" if x.kind == "b" else "add", x, counts)


@step(2, needs=lambda x: x.rank > 1)
def transpose(w: Writer, x: Tensor) -> Tensor:
    return ops.transpose(w, x, w.shuffled(range(x.rank)))


@step(needs=_has_axes)
def reverse(w: Writer, x: Tensor) -> Tensor:
    return w.op("reverse", [x], x.shape, dimensions=_some_axes(w, x.rank))


@step(2, needs=_has_static_axes)
def reshape(w: Writer, x: Tensor) -> None:
    rest, shape = math.prod(x.sizes), list[int]()
    for _ in range(w.between(0, 3)):
        shape.append(w.choose([n for n in range(1, 65) if rest % n == 0]))
        rest //= shape[-1]
    w.op("reshape", [x], w.shuffled([*shape, rest]))


@step(needs=lambda x: x.rank < 4, grows=True)
def broadcast(w: Writer, x: Tensor) -> None:
    axis = w.between(0, x.rank)
    shape = (*x.shape[:axis], w.between(1, 9), *x.shape[axis:])
    binary(w, ops.broadcast(w, x, shape, others(len(shape), [axis])))


@step(2, needs=_has_static_axes)
def strided_slice(w: Writer, x: Tensor) -> None:
    def some(size: int) -> range:
        start = w.between(0, (size - 1) // 2)
        return range(start, w.between((start + size + 1) // 2, size), w.choose((1, 1, 2, 3, 4)))

    ops.strided_slice(w, x, [some(n) if w.chance(0.6) else range(n) for n in x.sizes])


@step(needs=lambda x: x.sizes, grows=True)
def pad(w: Writer, x: Tensor) -> None:
    def edges(size: int | None) -> tuple[int, int, int]:
        if size is None or w.chance(0.4):
            return 0, 0, 0
        least = -1 if size > 2 else 0
        return w.between(least, 3), w.between(least, 3), int(w.chance(0.25))

    each = list(map(edges, x.shape))
    shape = [n and padded_size(n, *edge) for n, edge in zip(x.shape, each, strict=True)]
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    amounts: dict[str, Any] = dict(zip(names, zip(*each, strict=True), strict=True))
    w.op("pad", [x, w.constant(w.between(0, 1), x.element)], shape, **amounts)


@step(2, needs=lambda x: x.sizes, grows=True)
def concatenate(w: Writer, x: Tensor) -> None:
    axis, size = _static_axis(w, x)
    sizes = [w.choose((size, w.size())) for _ in range(w.between(1, 3))]
    parts = [x, *(operand(w, ops.resized(x.shape, axis, n), x.element) for n in sizes)]
    shape = ops.resized(x.shape, axis, size + sum(sizes))
    w.op("concatenate", w.shuffled(parts), shape, dimension=axis)


@step(needs=_has_static_axes)
def dynamic_slice(w: Writer, x: Tensor) -> None:
    sizes = [w.between(1, size) for size in x.sizes]
    w.op("dynamic_slice", [x, *_starts(w, x)], sizes, slice_sizes=sizes)


@step(2, needs=_has_static_axes)
def update(w: Writer, x: Tensor) -> Tensor:
    """Writes a `dynamic_update_slice`, which runs in place if nothing else needs `x`.

    The update may be a slice of `x` itself.
    """
    sizes = [w.between(1, size) for size in x.sizes]
    if w.chance(0.4):
        piece = w.op("dynamic_slice", [x, *_starts(w, x)], sizes, slice_sizes=sizes)
    else:
        piece = operand(w, tuple(sizes), x.element)
    return w.op("dynamic_update_slice", [x, piece, *_starts(w, x)], x.shape)


@step(needs=_has_static_axes, grows=True)
def gather(w: Writer, x: Tensor) -> None:
    axis, size = _static_axis(w, x)
    ops.gather(w, x, axis, _indices(w, (w.batch(w.size()), 1), size))


@step(needs=_has_static_axes, grows=True)
def scatter(w: Writer, x: Tensor) -> None:
    scatter_rows(w, x, _static_axis(w, x)[0], w.batch(w.size()))


def scatter_rows(w: Writer, x: Tensor, axis: int, count: int | None) -> None:
    # The indices are unique, since of two updates that overwrite one element either may win.
    if w.chance(0.3):
        [rows] = w.actual((count,))
        unique = w.numbers.permutation(max(rows, x.sizes[axis] + 2))[:rows, None] - 1
        indices = w.argument((count, 1), "i32", unique)
        body = w.region([((), x.element)] * 2, lambda old, new: [new])
    else:
        indices = _indices(w, (count, 1), x.sizes[axis])
        body = ops.combiner(w, w.choose(_COMBINERS[x.kind]), x.element)
    updates = operand(w, ops.resized(x.shape, axis, count), x.element)
    ops.scatter(w, body, x, axis, indices, updates)


@step(4, needs=_has_axes)
def reduce(w: Writer, x: Tensor) -> None:
    axes = _some_axes(w, x.rank) if w.chance(0.4) else [w.between(0, x.rank - 1)]
    total = ops.reduce(w, w.choose(_COMBINERS[x.kind]), x, axes)
    if w.chance(0.4):
        spread = ops.broadcast(w, total, x.shape, others(x.rank, axes))
        w.map("xor" if x.kind == "b" else "subtract", x, spread)


@step(needs=lambda x: x.rank and x.kind in "fiu")
def argmax(w: Writer, x: Tensor) -> None:
    """Writes an argmax as JAX does: a NaN wins, and a tie goes to the lower index."""

    def better(a: Tensor, i: Tensor, b: Tensor, j: Tensor) -> list[Tensor]:
        wins = w.map("or", ops.compare(w, "GT", a, b), ops.compare(w, "NE", a, a))
        is_first = w.map("and", ops.compare(w, "EQ", a, b), ops.compare(w, "LT", i, j))
        return [w.map("select", wins, a, b), w.map("select", w.map("or", wins, is_first), i, j)]

    axis = w.between(0, x.rank - 1)
    if x.kind == "f":  # NaNs are removed, since either of two may win.
        x = w.map("select", ops.compare(w, "EQ", x, x), x, ops.full(w, 0, x))
    starts = ops.identity(w, "maximum", x), w.constant(0, "i32")
    operands = [x, w.hidden(ops.iota(w, x.shape, axis)), *starts]
    shape, elements = pick(x.shape, others(x.rank, [axis])), (x.element, "i32")
    body = w.region([((), element) for element in elements * 2], better)
    w.ops("reduce", operands, [(shape, e) for e in elements], body, dimensions=[axis])


@step(needs=lambda x: x.rank and x.kind == "f")
def softmax(w: Writer, x: Tensor) -> Tensor:
    return ops.softmax(w, x, w.between(0, x.rank - 1))


@step(needs=_has_static_axes, grows=True)
def pool(w: Writer, x: Tensor) -> None:
    windows, extents = [Window()] * x.rank, [1] * x.rank
    for axis in _some_axes(w, x.rank)[:2]:
        extents[axis] = w.between(1, min(x.sizes[axis], 3))
        dilation = 2 if x.sizes[axis] > 4 and w.chance(0.2) else 1
        windows[axis] = Window(w.between(1, 3), w.between(0, 1), w.between(0, 1), 1, dilation)
    ops.reduce_window(w, w.choose(_COMBINERS[x.kind]), x, windows, extents)


@step(needs=lambda x: _has_static_axes(x) and max(x.sizes) < 200, grows=True)
def cumulate(w: Writer, x: Tensor) -> None:
    axis, size = _static_axis(w, x)
    windows = [Window()] * x.rank
    windows[axis] = Window(low=size - 1) if w.chance(0.7) else Window(high=size - 1)
    extents = [size if d == axis else 1 for d in range(x.rank)]
    ops.reduce_window(w, w.choose(_COMBINERS[x.kind]), x, windows, extents)


@step(3, needs=lambda x: x.rank and x.kind in "fi", grows=True)
def dot(w: Writer, x: Tensor) -> None:
    batch = range(w.between(0, x.rank - 1))
    axis = w.between(len(batch), x.rank - 1)
    is_transposed = w.chance(0.5)
    matrix = (w.size(), x.shape[axis]) if is_transposed else (x.shape[axis], w.size())
    y = operand(w, (*x.shape[: len(batch)], *matrix), x.element)
    ops.dot(w, x, y, (axis, len(batch) + (1 if is_transposed else 0)), batch)


@step(needs=_has_axes)
def sort(w: Writer, x: Tensor) -> None:
    sort_along(w, x, w.between(0, x.rank - 1))


def sort_along(w: Writer, x: Tensor, axis: int) -> None:
    operands = [x, ops.iota(w, x.shape, axis)] if w.chance(0.5) else [x]
    ops.sort(w, operands, axis, w.choose(("LT", "GT")))
