"""The schedule for attention: a workgroup keeps a block of queries, while the keys and values pass.

For each block of keys it computes the scores, turns them into weights by a running softmax, and
adds the weighted values to its results. No score reaches memory.

Blocks that a mask hides are skipped. That is right only if their weights are zero and their values
are finite, since 0 times infinity is NaN. So one workgroup of each head, its scout, skips nothing:
any such value shows in its sums. A second round, which rarely has work, repeats without skipping
the heads where one did, and the rows that have no logit far above the hidden ones.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from refc.codegen.schedules.gpu import attention_tiling
from refc.codegen.schedules.gpu.accesses import store_run, with_loads
from refc.codegen.schedules.gpu.blocks import Block, Layout
from refc.codegen.schedules.gpu.contraction import TYPICAL_SIZE, shared_pool
from refc.codegen.schedules.gpu.factors import (
    Factor,
    Fetch,
    await_all_but,
    commit,
    narrowed,
)
from refc.codegen.schedules.gpu.masks import Range, mask_in
from refc.codegen.schedules.gpu.results import Results
from refc.codegen.schedules.gpu.running_softmax import RunningSoftmax
from refc.codegen.schedules.gpu.runs import Runs
from refc.codegen.schedules.gpu.tensor_tiles import OnTensorCores, tile_on
from refc.codegen.schedules.gpu.tiles import InRegisters, Tile
from refc.codegen.schedules.gpu.votes import bits_of_all_threads
from refc.codegen.schedules.gpu.workgroups import Workgroups
from refc.codegen.schedules.sizes import estimated_points, points_in, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import ELEMENTS, F32, I32, INDEX
from refc.dialects.scalar.expression import (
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
from refc.lowering.analysis.softmax import SCORE, Softmax

_FEWEST_KEYS_TO_SKIP = 512  # with fewer, the second round costs more than skipping saves
_NOT_FINITE, _NEAR_HIDDEN = 1, 2  # the doubts that the first round leaves
_UNDERFLOW = 160  # e, and even 2, to minus this is 0 in f32


class _Attention:
    def __init__(self, groups: Workgroups, softmax: Softmax) -> None:
        self.groups, self.b, self.softmax = groups, groups.b, softmax
        first, last = softmax.scores, softmax.mixing
        self.query, self.key = first.rows[-1], softmax.key
        self.query_count, self.key_count = size_of(self.query), size_of(self.key)
        self.columns = tuple(x for x in last.nest.parallel_loops if x not in last.rows)
        nest = replace(last.nest, values=tuple(last.nest.accumulators))
        self.body = groups.flatten(nest, last.outputs, last.rows)
        self.tiling = tiling = self._choose()
        groups.threads, groups.resident = tiling.threads, tiling.resident

        heads, self.blocks = points_in(first.rows[:-1]), ceil_div(self.query_count, tiling.queries)
        groups.need_tasks(heads * self.blocks)
        self.exists, each = heads * self.blocks > 0, maximum(self.blocks, 1)
        self.head = self.b.named(groups.task // each, "head")
        # Under a causal mask the last queries have the most work, so they start first.
        self.number = self.b.named(each - 1 - groups.task % each, "block")
        self.top = self.number * tiling.queries
        self.points = [Runs(x.rows[:-1]).at(Point(self.b), self.head)[0] for x in (first, last)]
        places = self.points[0], self.points[0], self.points[1]
        self.fetches = [Fetch(groups, *x) for x in zip(tiling.factors, places, strict=True)]

        queries, keys, weights, values = layouts = tiling.layouts
        is_narrow = tiling.multiplier is not None
        self.memory = shared_pool(groups, tiling.factors[0], tiling.block_bytes, is_narrow)
        self.queries = Block(queries, self.memory)
        self.keys = Block(keys, self.memory, constant(queries.count))
        self.values = Block(values, self.memory, self.keys.start + tiling.stages * keys.count)
        self.scores, self.mixed = self._tile(layouts[:2]), self._tile(layouts[2:])
        self.weights = Block(weights, self.memory, self.values.start + tiling.stages * values.count)
        [logit] = groups.addressed([softmax.logit])
        self.running = RunningSoftmax(self.scores, self.mixed, logit, is_narrow)
        self.logit = self.running.logit
        self.mask = mask_in(self.logit, self.query, self.key)

    def _choose(self) -> attention_tiling.AttentionTiling:
        first, last, groups = self.softmax.scores, self.softmax.mixing, self.groups
        query, key = groups.addressed(factors_of(first.nest.factors() or (), self.query))
        weight, value = factors_of(last.nest.factors() or (), last.rows[-1])
        depth, steps = tuple(first.nest.ordered_loops), tuple(last.nest.ordered_loops)
        factors = [
            Factor(query, ((self.query,), depth)),
            Factor(key, ((self.key,), depth)),
            Factor(groups.addressed([value])[0], (self.columns, steps)),
        ]
        is_narrow = any(narrowed(weight, ELEMENTS[x]) is not None for x in ("f16", "bf16"))
        may_round = is_narrow or all(store.place.type.bits <= 16 for store in self.body.stores)
        lengths = [count.known or TYPICAL_SIZE for count in (self.query_count, self.key_count)]
        estimates = [estimated_points(first.rows[:-1]), *lengths]
        return attention_tiling.choose(groups.gpu, factors, may_round, estimates, groups.choices)

    def _tile(self, layouts: Sequence[Layout]) -> Tile:
        if self.tiling.multiplier:
            return tile_on(self.groups, self.tiling.multiplier, layouts, self.tiling.grid)
        return InRegisters(self.groups, layouts, self.tiling.grid)

    def emit(self) -> None:
        groups, b, works = self.groups, self.b, self.exists
        steps = ceil_div(self.key_count, self.tiling.keys)
        is_long = (self.key_count.known or TYPICAL_SIZE) >= _FEWEST_KEYS_TO_SKIP
        if self.mask and groups.choices.uses("skip-masked", is_long):
            works = self._skipping(steps)
        else:
            self._sweep(ZERO, select(works, steps, 0))
        self.running.divide()
        if self.key_count.known is None and not self.softmax.divides_last:
            with b.when(self.key_count.eq(0)):
                self.mixed.clear()
        loops = self.softmax.mixing.rows[-1:], self.columns
        results = Results(self.mixed, self.body, self.points[1], loops, [self.top, ZERO])
        results.share_out(self.memory, self.tiling.block_bytes, works, results.store)

    # One pass over the keys

    def _sweep(self, first: Index, count: Index) -> None:
        """Over `count` blocks of keys. The next is fetched while one is used."""
        b, scores = self.b, self.scores

        def start(block: Index) -> list[Callable[[], None]]:
            at = (first + minimum(block, count - 1)) * self.tiling.keys
            parts = zip(self.fetches[1:], self._stage(block), ([at, ZERO], [ZERO, at]), strict=True)
            pending = [fetch.start_if(block < count, to, origin) for fetch, to, origin in parts]
            commit(self.groups, self.fetches)
            return pending

        with b.when(count > 0):
            for finish in (self.fetches[0].start(self.queries, [self.top, ZERO]), *start(ZERO)):
                finish()
        with b.loop("block", 0, count) as block:
            await_all_but(self.groups, self.fetches, 0)
            scores.barrier()
            keys, values = self._stage(block)
            pending = scores.multiply_during(partial(start, block + 1), (self.queries, keys), True)
            scores.take_back()
            self._to_logits(first + block)
            self.running.weigh()
            self._mix(values)
            self.mixed.take_back()
            if self.tiling.stages == 1:
                self.groups.barrier()
            for finish in pending:
                finish()

    def _stage(self, block: Index) -> tuple[Block, Block]:
        keys, values, n = self.keys, self.values, self.b.named(block % self.tiling.stages, "stage")
        return keys.moved(n * keys.layout.count), values.moved(n * values.layout.count)

    def _mix(self, values: Block) -> None:
        """The weights stay in registers on tensor cores, and else pass through shared memory."""
        if isinstance(self.scores, OnTensorCores) and isinstance(self.mixed, OnTensorCores):
            self.mixed.multiply(self.scores.as_factor(), values)
            return
        for row, column, weights in self.scores.runs:
            at = self.weights.slot(row, column)
            store_run(self.b, self.memory, at, [weight.get() for weight in weights])
        self.groups.barrier()
        self.mixed.multiply(self.weights, values)

    def _to_logits(self, block: Index) -> None:
        """Most blocks lie within the keys and clear of the mask, and so need no test."""
        b, left = self.b, block * self.tiling.keys
        is_whole = (self.key_count % self.tiling.keys).known == 0
        is_plain = TRUE if is_whole else left + self.tiling.keys <= self.key_count
        if self.mask:
            is_plain = b.named(is_plain & self._shown(block)[0], "is_plain")
        with b.when(is_plain):
            [logit] = substitute([self.logit], self.mask.shows if self.mask else {})
            self._apply(logit, left, is_whole=True)
        if is_plain is not TRUE:
            with b.when(~is_plain):
                self._apply(self.logit, left, is_whole)

    def _apply(self, logit: Scalar, left: Index, is_whole: bool) -> None:
        is_tall = (self.query_count % self.tiling.queries).known == 0
        for row, column, totals in self.scores.runs:
            query = self.top + row if is_tall else minimum(self.top + row, self.query_count - 1)
            keys = [left + column + n for n in range(len(totals))]
            held = keys if is_whole else [minimum(key, self.key_count - 1) for key in keys]
            points = [self.points[0].at([self.query, self.key], [query, key]) for key in held]
            for key, here, total in zip(keys, with_loads(points, [logit]), totals, strict=True):
                value = here.at([SCORE], [total.get()]).evaluate([logit])[0].to(F32)
                total.set(value if is_whole else select(key < self.key_count, value, -math.inf))

    # Skipping

    def _shown(self, block: Index) -> Range:
        assert self.mask
        left, queries, keys = block * self.tiling.keys, self.tiling.queries, self.tiling.keys
        bottom = minimum(self.top + queries, self.query_count) - 1
        ranges = {
            self.query: (self.top, bottom),
            self.key: (left, minimum(left + keys, self.key_count) - 1),
        }
        surely, maybe = self.points[0].evaluate(self.mask.over(ranges))
        return surely, maybe

    def _skipping(self, steps: Index) -> Scalar:
        """Sweeps the keys that this round needs. Gives whether the workgroup has results."""
        assert self.mask
        groups, b, is_first = self.groups, self.b, self.groups.round.eq(0)
        groups.rounds, doubts = constant(2), groups.scratch(I32, groups.tasks, "doubts")
        scout, looks = self.head * self.blocks, self.exists & ~is_first
        own, shared = (b.load(doubts, task, 1, looks) for task in (groups.task, scout))
        is_doubted = (own & _NEAR_HIDDEN | shared & _NOT_FINITE).ne(0)
        works = b.named(self.exists & is_first | is_doubted, "works")

        skips = works & is_first & groups.task.ne(scout)
        first, stop = b.variable(steps.to(I32), "first"), b.variable(constant(0, I32), "stop")
        with b.when(skips), b.loop("block", 0, steps) as block, b.when(self._shown(block)[1]):
            first.set(minimum(first.get(), block.to(I32)))
            stop.set((block + 1).to(I32))
        low, high = (clamp(x.get().to(INDEX), 0, steps) for x in (first, stop))
        count = select(skips, maximum(high - low, 0), select(works, steps, 0))
        self._sweep(select(skips, low, 0), b.named(count, "blocks"))

        found = select(self.running.is_finite(), constant(0, I32), _NOT_FINITE)
        if self.mask.hidden > -math.inf:
            # The difference rounds to 0 if both are huge, which errs on the safe side.
            gaps = (peak.get() - self.mask.hidden for peak in self.running.peaks)
            found |= select(skips & ~all_of(gap > _UNDERFLOW for gap in gaps), _NEAR_HIDDEN, found)
        found = bits_of_all_threads(groups, found)
        with b.when(works & is_first & groups.thread.eq(0)):
            b.store(doubts, groups.task, found)
        return works


def emit(groups: Workgroups, softmax: Softmax) -> None:
    _Attention(groups, softmax).emit()
