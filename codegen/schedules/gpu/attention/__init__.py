"""Gives each workgroup a tile of queries, past which the keys and values stream: FlashAttention.

The scores are as many as queries times keys. With an online softmax, none of them reaches memory:

    s = q @ transpose(k)             each workgroup, for its tile of q:
    p = softmax(mask(s))      ->       for each tile of k and v:
    y = p @ v                            s = mask(q @ transpose(k_tile))
                                         raise the running maximum, and rescale y and total to it
                                         p = exp(s - maximum);  total += sum(p);  y += p @ v_tile
                                       y /= total

Tiles that a mask hides are skipped. That is right only if their weights are zero and their values
are finite, since 0 times infinity is NaN. So one workgroup of each head skips nothing, and any such
value shows in its sums. A second round, which rarely has work, repeats without skipping the heads
where one did, and the rows that have no logit far above the hidden ones.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from refc.codegen.schedules.gpu.access.vectorization import preload, store_vector
from refc.codegen.schedules.gpu.attention.masks import Range, mask_in
from refc.codegen.schedules.gpu.attention.online_softmax import OnlineSoftmax
from refc.codegen.schedules.gpu.attention.tiling import AttentionTiling, choose_tiling
from refc.codegen.schedules.gpu.contraction import LARGE_SIZE
from refc.codegen.schedules.gpu.contraction.epilogue import Epilogue
from refc.codegen.schedules.gpu.contraction.layouts import SharedTile
from refc.codegen.schedules.gpu.contraction.operands import (
    MatrixOperand,
    TileLoader,
    commit_copies,
    narrowed,
    wait_for_copies,
)
from refc.codegen.schedules.gpu.contraction.tensor_cores import TensorCoreMma
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import estimated_points, is_multiple, points_in, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import ELEMENTS, F32, I32, INDEX
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import (
    FALSE,
    TRUE,
    ZERO,
    Index,
    Scalar,
    all_of,
    ceil_div,
    clamp,
    constant,
    maximum,
    minimum,
    select,
    substitute,
)
from refc.lowering.analysis.attention import factors_of
from refc.lowering.analysis.softmax import SCORE, Softmax, as_softmax

_FEWEST_KEYS_TO_SKIP = 512  # With fewer, the second round costs more than skipping saves.
_NOT_FINITE, _NEAR_HIDDEN = 1, 2  # These flags tell the second round why a task must be redone.
_UNDERFLOW = 160  # In f32, e to minus this is 0, and so is 2 to minus this.


def match(dispatch: GpuDispatch) -> Softmax:
    if (softmax := as_softmax(dispatch.ops)) is None or softmax.gives_zeros is not FALSE:
        raise dispatch.executable.error(
            "is attention that only a CPU runs as one kernel; compile it from an earlier level"
        )
    return softmax


def emit(dispatch: GpuDispatch, softmax: Softmax) -> None:
    _Attention(dispatch, softmax).emit()


class _Attention:
    """The kernel's state. `scores` is the first product, and `output` the second."""

    def __init__(self, dispatch: GpuDispatch, softmax: Softmax) -> None:
        self.dispatch, self.b, self.softmax = dispatch, dispatch.b, softmax
        first, last = softmax.scores, softmax.weighted_sum
        self.query, self.key = first.rows[-1], softmax.key
        self.query_count, self.key_count = size_of(self.query), size_of(self.key)
        self.columns = tuple(x for x in last.nest.parallel_loops if x not in last.rows)
        nest = replace(last.nest, values=tuple(last.nest.accumulators))
        self.body = dispatch.flatten(nest, last.outputs, last.rows)
        self.tiling = tiling = self._choose_tiling()
        dispatch.threads, dispatch.resident = tiling.threads, tiling.resident

        heads, self.tiles = points_in(first.rows[:-1]), ceil_div(self.query_count, tiling.queries)
        dispatch.need_tasks(heads * self.tiles)
        self.exists, in_head = heads * self.tiles > 0, maximum(self.tiles, 1)
        self.head = self.b.named(dispatch.task // in_head, "head")
        # Under a causal mask the last queries have the most work, so they start first.
        self.top = self.b.named(in_head - 1 - dispatch.task % in_head, "block") * tiling.queries
        self.scores_point = Point(self.b).at_position(first.rows[:-1], self.head, "i")
        self.output_point = Point(self.b).at_position(last.rows[:-1], self.head, "i")
        points = self.scores_point, self.scores_point, self.output_point
        self.loaders = [TileLoader(dispatch, *x) for x in zip(tiling.operands, points, strict=True)]

        # Shared memory holds the queries, the stages of keys, those of values, and the weights.
        queries, keys, weights, values = tiling.layouts
        self.memory = memory = tiling.allocate(dispatch, tiling.shared_bytes)
        self.queries = SharedTile(queries, memory)
        self.keys = SharedTile(keys, memory, constant(queries.count))
        self.values = SharedTile(values, memory, self.keys.start + tiling.stages * keys.count)
        self.weights = SharedTile(weights, memory, self.values.start + tiling.stages * values.count)
        self.scores = tiling.block_mma(dispatch, (queries, keys))
        self.output = tiling.block_mma(dispatch, (weights, values))
        [logit] = dispatch.addressed([softmax.logit])
        self.online = OnlineSoftmax(self.scores, self.output, logit, tiling.intrinsic is not None)
        self.mask = mask_in(self.online.logit, self.query, self.key)

    def _choose_tiling(self) -> AttentionTiling:
        first, last, dispatch = self.softmax.scores, self.softmax.weighted_sum, self.dispatch
        query, key = dispatch.addressed(factors_of(first.nest.factors() or (), self.query))
        weight, value = factors_of(last.nest.factors() or (), last.rows[-1])
        depth, steps = tuple(first.nest.ordered_loops), tuple(last.nest.ordered_loops)
        operands = [
            MatrixOperand(query, ((self.query,), depth)),
            MatrixOperand(key, ((self.key,), depth)),
            MatrixOperand(dispatch.addressed([value])[0], (self.columns, steps)),
        ]
        is_narrow = any(narrowed(weight, ELEMENTS[x]) is not None for x in ("f16", "bf16"))
        may_round = is_narrow or all(store.place.type.bits <= 16 for store in self.body.stores)
        queries, keys = (count.known or LARGE_SIZE for count in (self.query_count, self.key_count))
        heads = estimated_points(first.rows[:-1])
        return choose_tiling(dispatch, operands, may_round, heads, queries, keys)

    def emit(self) -> None:
        is_active, steps = self.exists, ceil_div(self.key_count, self.tiling.keys)
        is_long = (self.key_count.known or LARGE_SIZE) >= _FEWEST_KEYS_TO_SKIP
        if self.mask and self.dispatch.choices.uses("skip-masked", is_long):
            is_active = self._emit_with_skipping(steps)
        else:
            self._emit_mainloop(ZERO, select(is_active, steps, 0))
        self.online.normalize()
        if self.key_count.known is None and not self.softmax.divides_last:
            with self.b.when(self.key_count.eq(0)):
                self.output.clear()
        epilogue = Epilogue(
            self.output,
            self.body,
            self.output_point,
            (self.softmax.weighted_sum.rows[-1:], self.columns),
            (self.top, ZERO),
            self.memory,
            self.tiling.shared_bytes,
            is_active,
        )
        epilogue.redistribute(epilogue.store)

    # One pass over the keys

    def _emit_mainloop(self, first: Index, count: Index) -> None:
        """Runs over `count` tiles of keys from `first`. The next is loaded while one is used."""
        b, scores, (query_loader, key_loader, value_loader) = self.b, self.scores, self.loaders

        def start_loading(step: Index) -> list[Callable[[], None]]:
            at = (first + minimum(step, count - 1)) * self.tiling.keys
            keys, values = self._stage(step)
            pending = [
                key_loader.start(keys, [at, ZERO], step < count),
                value_loader.start(values, [ZERO, at], step < count),
            ]
            commit_copies(self.loaders)
            return pending

        with b.when(count > 0):
            for finish in (
                query_loader.start(self.queries, [self.top, ZERO]),
                *start_loading(ZERO),
            ):
                finish()
        with b.loop("block", 0, count) as step:
            wait_for_copies(self.loaders, 0)
            scores.barrier()
            keys, values = self._stage(step)
            load_next = partial(start_loading, step + 1)
            pending = scores.multiply_while(load_next, self.queries, keys, overwrites=True)
            scores.wait()
            self._scores_to_logits(first + step)
            self.online.update()
            self._multiply_values(values)
            self.output.wait()
            if self.tiling.stages == 1:
                self.dispatch.barrier()
            for finish in pending:
                finish()

    def _stage(self, step: Index) -> list[SharedTile]:
        n = self.b.named(step % self.tiling.stages, "stage")
        return [replace(x, start=x.start + n * x.layout.count) for x in (self.keys, self.values)]

    def _multiply_values(self, values: SharedTile) -> None:
        """The weights stay in registers on tensor cores, and else pass through shared memory."""
        if isinstance(self.scores, TensorCoreMma) and isinstance(self.output, TensorCoreMma):
            self.output.multiply(self.scores.as_left_operand(), values)
            return
        for row, column, weights in self.scores.fragments:
            at = self.weights.slot(row, column)
            store_vector(self.b, self.memory, at, [weight.get() for weight in weights])
        self.dispatch.barrier()
        self.output.multiply(self.weights, values)

    def _scores_to_logits(self, tile: Index) -> None:
        """Scales and masks the scores. A tile that is whole and unmasked needs no tests."""
        b, left, logit = self.b, tile * self.tiling.keys, self.online.logit
        is_whole = is_multiple(self.key_count, self.tiling.keys)
        is_plain = TRUE if is_whole else left + self.tiling.keys <= self.key_count
        if self.mask:
            is_plain = b.named(is_plain & self._shown(tile)[0], "is_plain")
        with b.when(is_plain):
            [unmasked] = substitute([logit], self.mask.shows if self.mask else {})
            self._apply(unmasked, left, is_whole=True)
        if is_plain is not TRUE:
            with b.when(~is_plain):
                self._apply(logit, left, is_whole)

    def _apply(self, logit: Scalar, left: Index, is_whole: bool) -> None:
        """Replaces each score by its logit, or by -inf for a key past the end."""
        has_all_rows = is_multiple(self.query_count, self.tiling.queries)
        for row, column, scores in self.scores.fragments:
            query = (
                self.top + row if has_all_rows else minimum(self.top + row, self.query_count - 1)
            )
            keys = [left + column + n for n in range(len(scores))]
            clamped = keys if is_whole else [minimum(key, self.key_count - 1) for key in keys]
            points = [self.scores_point.at([self.query, self.key], [query, key]) for key in clamped]
            for key, here, score in zip(keys, preload(points, [logit]), scores, strict=True):
                value = here.at([SCORE], [score.get()]).evaluate([logit])[0].to(F32)
                score.set(value if is_whole else select(key < self.key_count, value, -math.inf))

    # Skipping

    def _shown(self, tile: Index) -> Range:
        """Returns whether the mask surely shows all of a tile, and whether it may show any."""
        assert self.mask
        left = tile * self.tiling.keys
        bottom = minimum(self.top + self.tiling.queries, self.query_count) - 1
        right = minimum(left + self.tiling.keys, self.key_count) - 1
        ranges = {self.query: (self.top, bottom), self.key: (left, right)}
        surely, maybe = self.scores_point.evaluate(self.mask.over(ranges))
        return surely, maybe

    def _emit_with_skipping(self, steps: Index) -> Scalar:
        """Runs over the keys that this round needs. Returns whether the workgroup has results."""
        assert self.mask
        dispatch, b, is_first = self.dispatch, self.b, self.dispatch.round.eq(0)
        dispatch.rounds, flags = constant(2), dispatch.scratch(I32, dispatch.tasks, "reruns")
        unskipping_task, is_second = self.head * self.tiles, self.exists & ~is_first
        own, of_head = (b.load(flags, x, 1, is_second) for x in (dispatch.task, unskipping_task))
        must_redo = (own & _NEAR_HIDDEN | of_head & _NOT_FINITE).ne(0)
        is_active = b.named(self.exists & is_first | must_redo, "is_active")

        skips = is_active & is_first & dispatch.task.ne(unskipping_task)
        first, stop = b.variable(steps.to(I32), "first"), b.variable(constant(0, I32), "stop")
        with b.when(skips), b.loop("block", 0, steps) as tile, b.when(self._shown(tile)[1]):
            first.set(minimum(first.get(), tile.to(I32)))
            stop.set((tile + 1).to(I32))
        low, high = (clamp(x.get().to(INDEX), 0, steps) for x in (first, stop))
        count = select(skips, maximum(high - low, 0), select(is_active, steps, 0))
        self._emit_mainloop(select(skips, low, 0), b.named(count, "blocks"))

        found = select(self.online.is_finite(), constant(0, I32), _NOT_FINITE)
        if self.mask.hidden > -math.inf:
            # The difference rounds to 0 if both are huge, which errs on the safe side.
            gaps = (row_max.get() - self.mask.hidden for row_max in self.online.maxima)
            found |= select(skips & ~all_of(gap > _UNDERFLOW for gap in gaps), _NEAR_HIDDEN, found)
        found = dispatch.all_reduce_or(found)
        with b.when(is_active & is_first & dispatch.thread.eq(0)):
            b.store(flags, dispatch.task, found)
        return is_active


SCHEDULE = Schedule(DispatchKind.ATTENTION, match, emit, inner_switches=("skip-masked",))
