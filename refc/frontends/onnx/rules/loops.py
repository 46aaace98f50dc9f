"""Lowers Loop and Scan to `stablehlo.while`, whose values keep their shapes.

A scan output is written in place into a tensor with a row for each step. A carried value that grows
by the same amount in each step, as a list does that is appended to, is carried padded to its last
size. If the steps can be counted now, such a loop is unrolled, and then its values may do anything.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from refc.dialects.core.op import walk
from refc.dialects.core.types import BOOL, I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Shape, Size
from refc.frontends.arrays.sizes import index_of
from refc.frontends.onnx.folding import constant_of, current, folded, simplified, sizes_of
from refc.frontends.onnx.regions import conformed, shapes_outside, trial
from refc.frontends.onnx.registry import Node, rule
from refc.frontends.onnx.rules.shapes import axes_in
from refc.frontends.onnx.sequences import Held, Listed, as_kind_of, as_tensor

Body = Callable[..., Sequence[Held]]

_ENDLESS = 2**31 - 1  # An exporter gives at least this trip count to a loop that has none.
_MAX_UNROLLED = 128  # A loop with more steps than this is never unrolled.
_MAX_SPARE_ROWS = 4096  # With more room than this, it is better to count the steps first.


@dataclass
class _Slot:
    """Describes a carried value, whose shape is `first + step * growth`."""

    first: Array
    growth: Shape

    @staticmethod
    def of(initial: Held, second: Array) -> "_Slot":
        """Takes the growth from the type of the value after the first step."""
        first = as_tensor(initial, like=second)
        if first.rank != second.rank:
            raise xp.Unsupported(f"changes a rank from {first.rank} to {second.rank} as it runs")
        sizes = zip(first.shape, second.shape, strict=True)
        return _Slot(first, tuple(simplified(b - a) for a, b in sizes))

    @property
    def grows(self) -> bool:
        return any(n != 0 for n in self.growth)

    def shape_at(self, step: Size) -> Shape:
        return tuple(
            simplified(a + step * b) for a, b in zip(self.first.shape, self.growth, strict=True)
        )

    def room(self, most_steps: Size) -> Shape:
        last = self.shape_at(most_steps)
        return tuple(map(simplified, map(xp.max_size, self.first.shape, last)))

    def unpadded(self, x: Array, step: Size) -> Array:
        return xp.strided_slice(x, [0] * x.rank, self.shape_at(step))


def _with_row(step: Size, output: Array, row: Array) -> Array:
    fitted = conformed(row, output.shape[1:], "a scan output").unsqueeze(0)
    return xp.update_slice(output, fitted, [step, *[0] * row.rank])


def _count_of(number: Array) -> Size:
    size = xp.as_size(number)
    current().algebra.learn_size(index_of(size))
    return size


@dataclass
class _Loop:
    """The body takes the step's number and the carried values.

    It gives whether to go on, the next carried values, and a row of each scan output.
    """

    body: Body
    initial: Sequence[Held]
    starts: Array  # This scalar says whether to run the first step, if the limit allows one.
    limit: Size | None
    may_stop: bool = False  # This is set once the body is seen to give a condition that varies.

    def step(
        self, number: Array, carried: Sequence[Held]
    ) -> tuple[Array, Sequence[Held], list[Array]]:
        condition, *given = self.body(number, *carried)
        goes_on = folded(as_tensor(condition).reshape(()))
        return goes_on, given[: len(carried)], list(map(as_tensor, given[len(carried) :]))

    def first_step(self) -> list[Array]:
        _, carried, rows = self.step(xp.asarray(0, I64), self.initial)
        return [*map(as_tensor, carried), *rows]

    def run(self) -> list[Held]:
        self.may_stop = not constant_of(self.starts)
        with trial():
            _, carried, _ = self.step(xp.asarray(0, I64), self.initial)
        keeps_shapes = all(
            isinstance(old, Array) and isinstance(new, Array) and old.shape == new.shape
            for old, new in zip(self.initial, carried, strict=True)
        )
        steps = self.limit if isinstance(self.limit, int) and not self.may_stop else 0
        if 0 < steps <= _MAX_UNROLLED and not keeps_shapes:
            with trial():
                can_unroll = self.unrolled(steps) is not None
            if can_unroll and (results := self.unrolled(steps)) is not None:
                return results
        return self.rolled(carried)

    def unrolled(self, steps_allowed: int) -> list[Held] | None:
        """Writes each step out, or returns None if data decide how many there are."""
        carried, steps = self.initial, []
        for number in range(steps_allowed):
            goes_on, carried, rows = self.step(xp.asarray(number, I64), carried)
            steps.append(rows)
            if (known := constant_of(goes_on)) is None:
                return None
            if not known:
                break
        return [*carried, *(Listed(rows).stacked() for rows in zip(*steps, strict=True))]

    def rolled(self, kinds: Sequence[Held]) -> list[Held]:
        """Writes a `while`. `kinds` shows which of the carried values are sequences."""
        with trial():
            tried = self.first_step()
        shapes = shapes_outside(tried, self.first_step, self._allows(0, self.starts))
        after_first = [Array(x.value, shape) for x, shape in zip(tried, shapes, strict=True)]
        slots, rows = list(map(_Slot.of, self.initial, after_first)), after_first[len(kinds) :]
        if self.limit is None and any(slot.grows for slot in slots):
            raise xp.Unsupported("needs a trip count, since a carried value changes its size")
        with trial():  # This also sets `may_stop`.
            self._while(slots, kinds, [])
            is_random = any("rng" in op.name for op in walk(xp.current().block))
        steps = self._most_steps(slots, kinds, is_random) if rows else 0
        empty = [xp.full((steps, *row.shape), 0, row.dtype) for row in rows]
        taken, carried, outputs = self._while(slots, kinds, empty)
        return [*carried, *(xp.narrow(x, 0, 0, taken) for x in outputs)]

    def _allows(self, number: Array | int, goes_on: Array) -> Array:
        """Tests whether a step runs. A plain counted loop tests only its counter, on the host."""
        if self.limit is None:
            return goes_on
        is_below = xp.asarray(number, I64) < self.limit
        return is_below & goes_on if self.may_stop else is_below

    def _most_steps(self, slots: Sequence[_Slot], kinds: Sequence[Held], is_random: bool) -> Size:
        """Bounds the number of steps. If the limit may be far too high, the loop runs to count."""
        is_near = isinstance(self.limit, int) and self.limit <= _MAX_SPARE_ROWS
        if self.limit is not None and (is_near or is_random or not self.may_stop):
            return self.limit
        if is_random:
            raise xp.Unsupported("needs a trip count for its scan outputs, since it is random")
        return self._while(slots, kinds, [])[0]

    def _while(
        self, slots: Sequence[_Slot], kinds: Sequence[Held], outputs: Sequence[Array]
    ) -> tuple[Size, list[Held], list[Array]]:
        """Writes the loop. Returns how many steps it took, the carried values and the outputs."""
        rooms = [slot.room(0 if self.limit is None else self.limit) for slot in slots]

        def unpacked(padded: Sequence[Array], step: Size) -> list[Held]:
            return [
                as_kind_of(kind, slot.unpadded(x, step))
                for kind, slot, x in zip(kinds, slots, padded, strict=False)
            ]

        def advance(number: Array, _: Array, *state: Array) -> list[Array]:
            step = _count_of(number)
            goes_on, carried, rows = self.step(xp.asarray(step, I64), unpacked(state, step))
            self.may_stop |= not constant_of(goes_on)
            padded = [
                xp.resize(conformed(as_tensor(x), slot.shape_at(step + 1), "a carried value"), room)
                for x, slot, room in zip(carried, slots, rooms, strict=True)
            ]
            written = map(partial(_with_row, step), state[len(slots) :], rows)
            return [number + 1, goes_on, *padded, *written]

        firsts = [xp.resize(slot.first, room) for slot, room in zip(slots, rooms, strict=True)]
        number, _, *state = xp.while_loop(
            lambda number, goes_on, *_: self._allows(number, goes_on),
            advance,
            [xp.asarray(0, I64), self.starts, *firsts, *outputs],
        )
        taken = _count_of(number) if self.may_stop or self.limit is None else self.limit
        return taken, unpacked(state, taken), state[len(slots) :]


@rule("Loop")
def loop(trips: Array | None, condition: Array | None, *initial: Held, body: Body) -> list[Held]:
    """As in ONNX Runtime, the body's condition can stop a loop that is given no first condition."""
    limit = None if trips is None else simplified(xp.max_size(sizes_of(trips)[0], 0))
    if isinstance(limit, int) and limit >= _ENDLESS:
        limit = None
    true = xp.asarray(True, BOOL)
    starts = true if condition is None else folded(condition.reshape(()))
    return _Loop(
        lambda number, *carried: body(number, true, *carried), initial, starts, limit
    ).run()


@rule("Scan")
def scan(
    node: Node,
    *inputs: Array,
    body: Body,
    num_scan_inputs: int,
    directions: list[int] | None,
    scan_input_axes: list[int] | None,
    scan_input_directions: list[int] | None,
    scan_output_axes: list[int] | None,
    scan_output_directions: list[int] | None,
) -> list[Held]:
    if node.opset < 9:
        return _batched_scan(inputs, body, num_scan_inputs, directions)
    initial, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes = scan_input_axes or [0] * len(scanned)
    moved = [x.move(axes_in([axis], x.rank)[0], 0) for x, axis in zip(scanned, axes, strict=True)]
    results = _scan(body, initial, _flipped(moved, scan_input_directions))
    outputs = _flipped(results[len(initial) :], scan_output_directions)
    axes = scan_output_axes or [0] * len(outputs)
    return [
        *results[: len(initial)],
        *(x.move(0, axis) for x, axis in zip(outputs, axes, strict=True)),
    ]


def _flipped(tensors: Sequence[Array], directions: Sequence[int] | None) -> list[Array]:
    pairs = zip(tensors, directions or [0] * len(tensors), strict=True)
    return [xp.flip(x, [0]) if is_reversed else x for x, is_reversed in pairs]


def _scan(body: Body, initial: Sequence[Array], scanned: Sequence[Array]) -> list[Array]:
    """Loops over the first dimension of the tensors in `scanned`."""
    true, length = xp.asarray(True, BOOL), scanned[0].shape[0]
    scanned = [conformed(x, (length, *x.shape[1:]), "a scan input") for x in scanned]

    def step(number: Array, *carried: Array) -> list[Held]:
        return [true, *body(*carried, *(xp.take(x, number, 0) for x in scanned))]

    return list(map(as_tensor, _Loop(step, initial, true, length).run()))


def _batched_scan(
    inputs: Sequence[Array | None], body: Body, count: int, directions: Sequence[int] | None
) -> list[Held]:
    """In opset 8, every input has a batch dimension first, and each example is scanned alone."""
    lengths, *tensors = inputs
    if lengths is not None:
        raise xp.Unsupported("is not supported with sequence_lens")

    def one_example(*given: Array) -> list[Array]:
        return _scan(body, given[:-count], _flipped(given[-count:], directions))

    return list(_scan(one_example, [], list(map(as_tensor, tensors))))
