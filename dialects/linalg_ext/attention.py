"""This module defines attention, whose indexing maps say what each dimension is for."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir.affine import AffineDimExpr

from refc.dialects.core.algorithms import contract
from refc.dialects.core.allowance import spend
from refc.dialects.core.constraints import rank_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, attribute_kind
from refc.dialects.core.op import Body, Option, Property, Value, last_op, yielded
from refc.dialects.core.types import BOOL, F32, F64, INDEX, ElementType, TensorType, element_of
from refc.dialects.linalg.loops import MAPS
from refc.dialects.linalg.nest import accumulators, loops_over
from refc.dialects.linalg_ext import WithSettings
from refc.dialects.scalar.expression import TRUE, ZERO, Index, Scalar, read, select
from refc.dialects.scalar.primitives import converted
from refc.dialects.upstream.tensor.bodies import (
    STATIC,
    Iteration,
    LoopIndex,
    Scope,
    evaluate_in,
    loop_grid,
)
from refc.elements import Array

Point = Mapping[int, Index]  # This gives the counter of each loop that indexes the scores.


class Loops(NamedTuple):
    """These are the loops that index each tensor. A mask and the running totals may be missing."""

    query: Sequence[int]
    key: Sequence[int]
    value: Sequence[int]
    masks: Sequence[Sequence[int]]
    out: Sequence[int]
    totals: Sequence[Sequence[int]] = ()

    @property
    def of_tensors(self) -> list[Sequence[int]]:
        return [self.query, self.key, self.value, *self.masks, self.out, *self.totals]

    @property
    def rows(self) -> list[int]:
        """Each point of these loops has a softmax of its own."""
        return [d for d in self.out if d in self.query or d in self.key]

    @property
    def keys(self) -> list[int]:
        """A softmax runs over these loops."""
        return [d for d in self.value if d not in self.out]

    @property
    def scores(self) -> list[int]:
        return self.rows + self.keys


class AnyAttention(WithSettings):
    """Computes softmax(scale query key^T + mask) value. A boolean mask keeps where it is true."""

    zeroes_empty_rows: ClassVar[bool] = False  # Else a row that the mask leaves nothing of is NaN.

    @property
    def loops(self) -> Loops:
        raise NotImplementedError

    def scaled(self, scope: Scope, product: Scalar, at: Point) -> Scalar:
        """Returns a score before the mask, given the product of its query and its key."""
        raise NotImplementedError

    @property
    def tensors(self) -> list[Value]:
        return [x for x in self.operands if isinstance(x.type, TensorType)]

    @property
    def masks(self) -> list[Value]:
        return self.tensors[3 : -len(self.outs)]

    @property
    def working_type(self) -> ElementType:
        return F64 if F64 in map(element_of, self.tensors) else F32

    def check_loops(self) -> None:
        loops, values = self.loops, [x for x in self.tensors if x not in self.masks]
        self.require(all(element_of(x).is_float for x in values), "it takes floats")
        self.require(all(element_of(x).kind in "fbi" for x in self.masks), "its mask is a mask")
        fits = list(map(len, loops.of_tensors)) == list(map(rank_of, self.tensors))
        fits = fits and all(len(set(each)) == len(each) for each in loops.of_tensors)
        self.require(fits, "each dimension of a tensor has a loop of its own")
        query, key, scores = set(loops.query), set(loops.key), set(loops.scores)
        fits = query ^ key <= scores <= query | key and set(loops.out) <= {*scores, *loops.value}
        fits &= all(set(mask) <= scores for mask in loops.masks)
        fits &= all(set(total) == set(loops.rows) for total in loops.totals)
        self.require(fits, "its loops are those of two products")
        for sizes in self.sizes_by_loop(STATIC).values():
            self.require(len({size.known for size in sizes} - {None}) <= 1, "its sizes agree")

    def sizes_by_loop(self, scope: Scope) -> dict[int, list[Index]]:
        """Returns, for each loop, the sizes that it ranges over. They must be equal."""
        found: dict[int, list[Index]] = {}
        for value, loops in zip(self.tensors, self.loops.of_tensors, strict=True):
            for d, size in zip(loops, scope.shape(value), strict=True):
                found.setdefault(d, []).append(size)
        return found

    def _mask_at(self, at: Point) -> Scalar | None:
        if not self.masks:
            return None
        mask = read(self.masks[0], [at[d] for d in self.loops.masks[0]])
        return (mask & 1).eq(1) if mask.type.is_integer else mask

    def score(self, scope: Scope, product: Scalar, at: Point) -> Scalar:
        x, mask = self.scaled(scope, product, at), self._mask_at(at)
        if mask is None:
            return x
        return select(mask, x, -math.inf) if mask.type is BOOL else x + mask.to(x.type)

    def keeps(self, at: Point) -> Scalar:
        """Returns whether a score keeps its row from being zeroed."""
        if (mask := self._mask_at(at)) is None or not self.zeroes_empty_rows:
            return TRUE
        return mask if mask.type is BOOL else mask.ne(-math.inf)

    def scores_in(self, env: Interpreter) -> tuple[Array, Array]:
        """Returns the scores, with the rows before the keys, and which of them the mask keeps."""
        scope, loops, wide = Scope.of(env), self.loops, self.working_type
        sizes = self.sizes_by_loop(scope)
        for each in sizes.values():
            env.require_equal(self, *(size.known for size in each))
        spend(math.prod(each[0].known or 0 for each in sizes.values()) // 64)
        query, key = (converted(x, wide) for x in env.all(self.ins[:2]))
        products = contract(query, loops.query, key, loops.key, loops.scores)
        counters = loops_over([sizes[d][0] for d in loops.scores])
        at, [product] = dict(zip(loops.scores, counters, strict=True)), accumulators([wide])
        known = loop_grid(counters, products.shape) | {product: products}
        found = evaluate_in(env, [self.score(scope, product, at), self.keeps(at)], known)
        return np.broadcast_to(found[0], products.shape), np.broadcast_to(found[1], products.shape)

    def weighted_in(self, env: Interpreter, weights: Array) -> Array:
        loops, value = self.loops, converted(env[self.ins[2]], self.working_type)
        return contract(weights, loops.scores, value, loops.value, loops.out)

    def evaluate(self, env: Interpreter) -> Any:
        (scores, is_kept), keys = self.scores_in(env), _last(len(self.loops.keys))
        powers = np.exp(scores - scores.max(keys, keepdims=True, initial=-np.inf))
        total = self.weighted_in(env, powers / powers.sum(keys, keepdims=True))
        is_open = _aligned(np.asarray(is_kept.any(keys)), self.loops.rows, self.loops.out)
        return [converted(np.where(is_open, total, 0), self.element_type)]


def _last(count: int) -> tuple[int, ...]:
    return tuple(range(-count, 0))


def _aligned(x: Array, loops: Sequence[int], wanted: Sequence[int]) -> Array:
    """Returns an array that `loops` index as one that broadcasts along the `wanted` loops."""
    x = np.transpose(x, [loops.index(d) for d in wanted if d in loops])
    return np.expand_dims(x, [n for n, d in enumerate(wanted) if d not in loops])


class Attention(AnyAttention):
    """Takes a scale after its value. Its body may change each scaled score before the mask does."""

    name = "iree_linalg_ext.attention"
    out_count: ClassVar[int] = 1
    indexing_maps = Property(MAPS)
    body = Body()

    def check(self) -> None:
        super().check()
        is_tensor = [isinstance(x.type, TensorType) for x in self.ins]
        fits = is_tensor in ([True] * 3 + [False], [True] * 3 + [False, True])
        self.require(fits, "it takes a query, a key, a value, a scale and perhaps a mask")
        self.require(len(self.outs) == self.out_count, f"it has {self.out_count} outs")
        indices = [index for each in self.indexing_maps for index in each.results]
        fits = all(isinstance(index, AffineDimExpr) for index in indices)
        self.require(fits and len(self.indexing_maps) == len(self.operands), "its maps list loops")
        self.check_loops()
        types = *self.body.arg_types, *last_op(self.body).operand_types
        fits = len(types) == 2 and all(isinstance(t, ElementType) and t.is_float for t in types)
        self.require(fits and len(self.body.args) == 1, "its body takes a score and yields one")
        self.scaled(STATIC, accumulators([F32])[0], dict.fromkeys(self.loops.scores, ZERO))

    @property
    def loops(self) -> Loops:
        query, key, value, _, *rest = (
            [index.position for index in each.results if isinstance(index, AffineDimExpr)]
            for each in self.indexing_maps
        )
        masks, (out, *totals) = rest[: -len(self.outs)], rest[-len(self.outs) :]
        return Loops(query, key, value, masks, out, totals)

    def scaled(self, scope: Scope, product: Scalar, at: Point) -> Scalar:
        iteration, [argument] = Iteration(self, scope, []), self.body.args
        loops = self.loops  # IREE numbers those of the batch first, and those of the keys last.
        rows = sorted(loops.rows, key=lambda d: (d not in loops.key, d))
        iteration.loops = tuple(at[d] for d in (*rows, *sorted(loops.keys)))
        x = product * scope.scalar(self.ins[3]).to(product.type)
        if yielded(self.body) == (argument,):
            return x
        [x] = iteration.run(self.body, [x.to(element_of(argument))])
        if iteration.open_checks():
            raise self.error("does not support checks in its body, or reads that need one")
        return x.to(product.type)


class OnlineAttention(Attention):
    """Adds keys to a weighted sum that is not yet divided, a greatest score and a sum of weights.

    Scores are held as powers of two, unless `decomposition_config` has `use_exp2 = false`.
    """

    name = "iree_linalg_ext.online_attention"
    out_count = 3
    decomposition_config = Option(attribute_kind(DictionaryAttr))

    @property
    def unit(self) -> float:
        """The greatest score is held in units of this much."""
        given = self.decomposition_config.data if self.decomposition_config else {}
        return math.log(2) if "use_exp2" not in given or FLAG.decode(given["use_exp2"]) else 1.0

    def evaluate(self, env: Interpreter) -> Any:
        (scores, _), loops, keys = self.scores_in(env), self.loops, _last(len(self.loops.keys))
        weighted, *totals = (converted(x, self.working_type) for x in env.all(self.outs))
        old_peak, old_sum = map(_aligned, totals, loops.totals, [loops.rows] * 2)
        scores = scores / self.unit
        peak = np.maximum(old_peak, scores.max(keys, initial=-np.inf))
        powers = np.exp((scores - _aligned(peak, loops.rows, loops.scores)) * self.unit)
        decay = np.exp((old_peak - peak) * self.unit)
        weighted = weighted * _aligned(decay, loops.rows, loops.out) + self.weighted_in(env, powers)
        rows = peak, old_sum * decay + powers.sum(keys)
        results = weighted, *map(_aligned, rows, [loops.rows] * 2, loops.totals)
        return list(map(converted, results, map(element_of, self.outs)))


class ScoreIndex(LoopIndex):
    """Gives the index of a score along one dimension, in the body of an attention."""

    name = "iree_linalg_ext.index"

    def check(self) -> None:
        self.require(self.dim >= 0 and self.result.type is INDEX, "it gives the index of a loop")
