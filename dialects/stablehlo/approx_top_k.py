"""This module defines XLA's approximate top-k, which refc computes exactly."""

from typing import Any

import numpy as np

from refc.dialects.core.constraints import shape_of, without
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Value
from refc.dialects.core.types import TensorType, compatible, element_of
from refc.dialects.stablehlo.common import at_most, is_comparator, same_shape
from refc.dialects.stablehlo.custom_call import WithComputation
from refc.dialects.stablehlo.reduction import sort_together


class ApproxTopK(WithComputation):
    """Gives the start of a stable sort of the first operands, as long as the results are.

    The other operands are initial values, and k where it is dynamic.
    """

    targets = ("ApproxTopK", "stablehlo.dynamic_approx_top_k")

    @property
    def sorted_inputs(self) -> tuple[Value, ...]:
        return self.inputs[: len(self.results)]

    @property
    def dimension(self) -> int:
        dimension = self.config.get("reduction_dim")
        if not (isinstance(dimension, int) and 0 <= dimension < self.type.rank):
            raise self.error("breaks a constraint: reduction_dim is a dimension")
        return dimension

    def check(self) -> None:
        super().check()
        are_tensors = all(
            isinstance(t, TensorType) for t in (*self.operand_types, *self.result_types)
        )
        is_paired = 0 < 2 * len(self.results) <= len(self.arguments)
        self.require(are_tensors and is_paired, "each result has an input and an initial value")
        inputs = self.sorted_inputs
        self.require(same_shape(*inputs) and same_shape(*self.results), "the shapes are the same")
        whole, kept, d = shape_of(inputs[0]), self.type.shape, self.dimension
        fits = compatible(without(whole, d), without(kept, d))
        fits = fits and len(whole) == len(kept) and at_most(kept, whole)
        self.require(fits, "the results are the inputs, cut short along reduction_dim")
        self.require(kept[d] is not None or self.indices_of_shape_operands, "the length is given")
        elements = list(map(element_of, inputs))
        self.require(elements == list(map(element_of, self.results)), "the element types are kept")
        fits = is_comparator(self.computation, inputs)
        self.require(fits, "the comparator takes two of each input and gives an i1")

    def evaluate(self, env: Interpreter) -> Any:
        d, shapes = self.dimension, self.indices_of_shape_operands
        length: Any = env[self.inputs[shapes[0]]][d] if shapes else self.type.shape[d]
        inputs = env.all(self.sorted_inputs)
        if not 0 <= length <= inputs[0].shape[d]:
            raise ValueError(f"it cannot take {length} of {inputs[0].shape[d]} elements")
        ordered = sort_together(self, self.computation, env, inputs, d)
        return [x.take(np.arange(int(length)), d) for x in ordered]
