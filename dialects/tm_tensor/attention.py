"""This module defines `tm_tensor.attention`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from refc.dialects.core.allowance import spend
from refc.dialects.core.constraints import equal_size, rank_of, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLOAT
from refc.dialects.core.op import Option, Value
from refc.dialects.core.types import element_of
from refc.dialects.linalg.dimensional import softmax
from refc.dialects.linalg.loops import DestinationStyle
from refc.dialects.scalar.primitives import converted

T = TypeVar("T")


class Attention(DestinationStyle):
    """Computes softmax(scale query key^T + mask) value. A boolean mask keeps where it is true.

    A row that the mask leaves nothing of is zero, as in PyTorch.
    """

    name = "tm_tensor.attention"
    scale = Option(FLOAT)  # The default is 1 / sqrt(depth).

    def check(self) -> None:
        super().check()
        fits = len(self.ins) in (3, 4) and len(self.outs) == 1
        self.require(fits, "it takes a query, a key, a value and perhaps a mask")
        self.require(self.type.rank >= 2, "it gives matrices")
        self.require({*map(rank_of, self.ins)} == {self.type.rank}, "all have one rank")
        kinds = "".join(element_of(x).kind for x in (*self.outs, *self.ins))
        self.require(kinds in ("ffff", "fffff", "ffffb"), "it takes floats")
        for sizes in self.sizes_by_role(shape_of):
            equal_size(self, *sizes)

    def sizes_by_role(self, shape: Callable[[Value], Sequence[T]]) -> list[Sequence[T]]:
        """Returns the sizes that must be equal: the batches', rows, depth, keys and columns."""
        q, k, v, *masks, out = map(shape, self.operands)
        batches = zip(*(sizes[:-2] for sizes in (q, k, v, out, *masks)), strict=True)
        rows, keys = (
            [q[-2], out[-2], *(m[-2] for m in masks)],
            [k[-2], v[-2], *(m[-1] for m in masks)],
        )
        return [*batches, rows, [q[-1], k[-1]], keys, [v[-1], out[-1]]]

    def evaluate(self, env: Interpreter) -> Any:
        for sizes in self.sizes_by_role(lambda value: env[value].shape):
            env.require_equal(self, *sizes)
        wide, is_open = self.working_type, np.True_
        query, key, value = (converted(x, wide) for x in env.all(self.ins[:3]))
        spend(query.nbytes * key.shape[-2] // 8)
        depth = wide.dtype.type(query.shape[-1])
        scores = query @ key.mT * (1 / np.sqrt(depth) if self.scale is None else self.scale)
        for mask in env.all(self.ins[3:]):
            if mask.dtype == bool:
                scores, keeps = np.where(mask, scores, -np.inf), mask
            else:
                scores, keeps = scores + converted(mask, wide), mask != -np.inf
            is_open = keeps.any(-1, keepdims=True)
        total = np.where(is_open, softmax(scores, -1) @ value, 0)
        return [converted(total, self.element_type)]
