"""This module defines the deprecated ops of StableHLO, which exporters still print."""

from typing import Any, Self

import numpy as np
from xdsl.ir import Operation
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.constraints import rank_of, require_shape, same_element, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT, INTS, list_kind
from refc.dialects.core.op import Body, Op, Operand, Operands, Property, last_op
from refc.dialects.core.types import compatible, element_of
from refc.dialects.stablehlo.attributes import PRECISION, DotDimensions
from refc.dialects.stablehlo.common import Return, same_shape, scalar_types
from refc.dialects.stablehlo.contraction import DotGeneral
from refc.dialects.stablehlo.indexing import as_offsets
from refc.dialects.upstream.tensor import gather


class Dot(DotGeneral):
    """Multiplies vectors or matrices."""

    name = "stablehlo.dot"
    has_symmetric_weights = False
    precision_config = Property(list_kind(PRECISION), "precision", ())

    @property
    def dot_dimension_numbers(self) -> DotDimensions:  # type: ignore[override]
        return DotDimensions((), (), (rank_of(self.lhs) - 1,), (0,))

    def check(self) -> None:
        self.require({rank_of(self.lhs), rank_of(self.rhs)} <= {1, 2}, "each rank is 1 or 2")
        super().check()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return syntax.parse_op(cls, parser)

    print = Op.print


class Broadcast(Op):
    """Repeats the operand along new leading dimensions."""

    name = "stablehlo.broadcast"
    has_short_form = False
    operand = Operand()
    broadcast_sizes = Property(INTS, "sizes")

    def check(self) -> None:
        self.require(same_element(self.operand, self.result), "the element type is kept")
        self.require(min(self.broadcast_sizes, default=0) >= 0, "no size is negative")
        require_shape(self, self.broadcast_sizes + shape_of(self.operand))

    def evaluate(self, env: Interpreter) -> Any:
        return np.broadcast_to(env[self.operand], self.broadcast_sizes + env[self.operand].shape)


class Map(Op):
    name = "stablehlo.map"
    print = Operation.print  # StableHLO has only the generic form.
    takes_per_axis = False
    terminator = Return
    inputs = Operands()
    dimensions = Property(INTS)
    computation = Body()

    def check(self) -> None:
        self.require(same_shape(*self.inputs, self.result), "(C1) the shapes are the same")
        self.require(self.inputs, "(C2) there is an input")
        is_whole = self.dimensions == tuple(range(self.type.rank))
        self.require(is_whole, "(C3) it names every dimension, in order")
        takes = self.computation.arg_types == scalar_types(map(element_of, self.inputs))
        fits = takes and last_op(self.computation).operand_types == scalar_types(
            [self.element_type]
        )
        self.require(fits, "(C4) the body takes an element of each input, and gives the result's")

    def evaluate(self, env: Interpreter) -> Any:
        env.require_equal(self, *(x.shape for x in env.all(self.inputs)))
        return env.run_elementwise(self.computation, env.all(self.inputs))[0]


class TorchIndexSelect(Op):
    """Takes elements along `dim`, with indices clamped as in `gather`.

    The first `batch_dims` dimensions of the operand and of the index go together.
    """

    name = "stablehlo.torch_index_select"
    print = Operation.print
    operand = Operand()
    index = Operand()
    dim = Property(INT)
    batch_dims = Property(INT)

    @property
    def axis(self) -> int:
        return self.dim + rank_of(self.operand) * (self.dim < 0)

    @property
    def batch(self) -> int:
        return self.batch_dims + rank_of(self.index) * (self.batch_dims < 0)

    def result_shape(self, operand: tuple[Any, ...], index: tuple[Any, ...]) -> tuple[Any, ...]:
        return operand[: self.axis] + index[self.batch :] + operand[self.axis + 1 :]

    def split(self, position: tuple[Any, ...]) -> tuple[tuple[Any, ...], ...]:
        """Splits a position of the result into the index's, and the operand's on each side."""
        end = self.axis + rank_of(self.index) - self.batch
        in_index = position[: self.batch] + position[self.axis : end]
        return in_index, position[: self.axis], position[end:]

    def check(self) -> None:
        operand, index, batch = shape_of(self.operand), shape_of(self.index), self.batch
        self.require(element_of(self.index).is_integer, "the indices are integers")
        self.require(0 <= self.axis < len(operand), "dim is in range")
        self.require(0 <= batch <= min(self.axis, len(index)), "batch_dims is in range")
        self.require(compatible(operand[:batch], index[:batch]), "batch sizes are equal")
        self.require(same_element(self.operand, self.result), "the element type is kept")
        require_shape(self, self.result_shape(operand, index))

    def evaluate(self, env: Interpreter) -> Any:
        x, index = env[self.operand], as_offsets(env[self.index])
        env.require_equal(self, x.shape[: self.batch], index.shape[: self.batch])
        shape = self.result_shape(x.shape, index.shape)
        in_index, before, after = self.split(tuple(np.indices(shape, sparse=True)))
        return np.broadcast_to(gather(x, [*before, index[in_index], *after]), shape)
