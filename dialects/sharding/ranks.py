"""This module defines the ops between a whole tensor and the blocks that partitions hold."""

import math
from typing import Any

import numpy as np

from refc.dialects.core.constraints import same_element, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INTS
from refc.dialects.core.op import Property, Value
from refc.dialects.core.types import compatible
from refc.dialects.stablehlo.groups import Grouped, Unit


class OnBlocks(Grouped):
    """Dimension d is cut into `parts[d]`. A group's members hold the blocks in row-major order."""

    parts = Property(INTS)

    @property
    def unit(self) -> Unit:
        return "partitions"

    def check_blocks(self, whole: Value, block: Value) -> None:
        self.check_groups("C1", "C2")
        sizes = {len(row) for row in self.rows}
        fills = min(self.parts, default=0) > 0 and sizes == {math.prod(self.parts)}
        self.require(fills, "each group has a member for each block")
        pairs = zip(shape_of(block), self.parts, strict=False)
        joined = [size and size * parts for size, parts in pairs]
        fits = len(self.parts) == len(shape_of(block)) and compatible(joined, shape_of(whole))
        constraint = f"{'x'.join(map(str, self.parts))} blocks of {block.type} make {whole.type}"
        self.require(fits and same_element(whole, block), constraint)

    def check(self) -> None:
        self.require(len(self.inputs) == len(self.results) == 1, "it takes and gives one tensor")


class Split(OnBlocks):
    """Gives this process's block of a tensor that every member of its group has."""

    name = "ranks.split"

    def check(self) -> None:
        super().check()
        self.check_blocks(self.inputs[0], self.result)

    def evaluate(self, env: Interpreter) -> Any:
        with self.process(env) as process:
            place = self.group_of(process).index(process.rank)
        block = env[self.inputs[0]]
        for d, position in enumerate(np.unravel_index(place, self.parts)):
            block = np.split(block, self.parts[d], d)[position]
        return [block]


class Join(OnBlocks):
    """Gives the whole tensor, from the blocks of this process's group."""

    name = "ranks.join"

    def check(self) -> None:
        super().check()
        self.check_blocks(self.result, self.inputs[0])

    def evaluate(self, env: Interpreter) -> Any:
        blocks = list(self.exchange(env)[0][0])
        for d, count in reversed(list(enumerate(self.parts))):
            starts = range(0, len(blocks), count)
            blocks = [np.concatenate(blocks[n : n + count], d) for n in starts]
        return blocks
