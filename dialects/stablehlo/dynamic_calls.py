"""This module defines the custom calls that JAX prints where an op needs a dynamic size."""

from typing import Any

from refc.dialects.core.constraints import checked_shape, rank_of, same_element
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import TensorType
from refc.dialects.core.windows import Window
from refc.dialects.stablehlo.common import combiner_fault, holds_integers, same_shape
from refc.dialects.stablehlo.custom_call import CustomCall, WithComputation
from refc.dialects.stablehlo.random import BitGenerator
from refc.dialects.stablehlo.reduction import reduce_windows


def check_counts(op: Op, operands: int, results: int) -> None:
    types = (*op.operand_types, *op.result_types)
    op.require(all(isinstance(type, TensorType) for type in types), "it takes and gives tensors")
    has_all = len(op.operands) == operands and len(op.results) == results
    op.require(has_all, f"it has {operands} operands and {results} results")


class DynamicReduceWindow(WithComputation):
    """Computes `reduce_window`, with its five window attributes as its last operands."""

    targets = ("stablehlo.dynamic_reduce_window",)

    @property
    def reduced(self) -> tuple[Value, ...]:
        return self.inputs[: len(self.results)]

    @property
    def init_values(self) -> tuple[Value, ...]:
        return self.inputs[len(self.results) : -5]

    @property
    def steps(self) -> tuple[Value, ...]:
        """Returns the window's sizes, its strides, the base dilations and its own dilations."""
        return self.inputs[-5:-1]

    @property
    def padding(self) -> Value:
        return self.inputs[-1]

    def check(self) -> None:
        super().check()
        count = max(len(self.results), 1)
        check_counts(self, 2 * count + 5, count)
        inputs, inits, rank = self.reduced, self.init_values, self.type.rank
        fits = same_shape(*inputs) and same_shape(*self.results) and rank_of(inputs[0]) == rank
        self.require(fits, "the inputs have one shape, and the results one of that rank")
        are_elements = all(map(same_element, inputs, inits)) and not any(map(rank_of, inits))
        self.require(are_elements, "each initial value is an element of its input")
        each = all(holds_integers(x, rank) for x in self.steps)
        each &= holds_integers(self.padding, rank, 2)
        self.require(each, "the window's operands cover each dimension")
        fault = combiner_fault(self.computation, self, inputs)
        self.require(not fault, str(fault))

    def evaluate(self, env: Interpreter) -> Any:
        steps = [tuple(x.tolist()) for x in env.all(self.steps)]
        if (least := min((n for row in steps for n in row), default=1)) < 1:
            raise ValueError(f"it has the window size or step {least}, which is not positive")
        extents, strides, base_dilations, dilations = steps
        padding = tuple(map(tuple, env[self.padding].tolist()))
        windows = Window.each(len(extents), strides, padding, base_dilations, dilations)
        operands = env.all(self.reduced), env.all(self.init_values)
        return reduce_windows(self, self.computation, env, *operands, windows, extents)


class DynamicRngBitGenerator(CustomCall, BitGenerator):
    """Computes `rng_bit_generator`, with the output's shape as its second operand."""

    targets = ("stablehlo.dynamic_rng_bit_generator",)

    def check(self) -> None:
        super().check()
        check_counts(self, 2, 2)
        self.check_state()
        fits = holds_integers(self.inputs[1], rank_of(self.results[1]))
        self.require(fits, "the shape operand has an integer for each dimension")

    def evaluate(self, env: Interpreter) -> Any:
        return self.generate(env, checked_shape(self, env[self.inputs[1]].tolist()))
