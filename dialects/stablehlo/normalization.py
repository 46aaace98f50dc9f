"""This module defines batch normalization.

Floats narrower than f32 are computed in f32, and rounded once.
"""

import math
from typing import Any

import numpy as np
from xdsl.ir import Operation

from refc.dialects.core.constraints import rank_of, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLOAT, INT
from refc.dialects.core.op import Op, Operand, Property, Value
from refc.dialects.core.types import compatible
from refc.dialects.scalar.primitives import converted
from refc.dialects.stablehlo.common import others, same_baseline, same_shape
from refc.elements import Array


class BatchNorm(Op):
    print = Operation.print  # StableHLO has only the generic form.
    takes_per_axis = False
    operand = Operand()
    scale = Operand()
    epsilon = Property(FLOAT)
    feature_index = Property(INT)

    @property
    def batch_dims(self) -> tuple[int, ...]:
        return others(rank_of(self.operand), [self.feature_index])

    def check_common(self) -> None:
        is_inside = 0 <= self.feature_index < rank_of(self.operand)
        self.require(is_inside, "(C1) feature_index is in range")
        self.require(same_baseline(*self.operands, *self.results), "(C2) the element types agree")
        self.require(self.element_type.kind in "fq", "it takes floats")

    def check_features(self, number: int, name: str, value: Value) -> None:
        fits = compatible(shape_of(value), [shape_of(self.operand)[self.feature_index]])
        self.require(fits, f"(C{number}) {name} has an element for each feature")

    def widened(self, env: Interpreter, value: Value) -> Array:
        return converted(env[value], self.working_type)

    def by_feature(self, env: Interpreter, *values: Value) -> list[Array]:
        """Returns vectors of features, shaped to broadcast against the operand."""
        features = env[self.operand].shape[self.feature_index]
        env.require_equal(self, features, *(len(env[value]) for value in values))
        return [np.expand_dims(self.widened(env, value), self.batch_dims) for value in values]

    def total(self, x: Array) -> Array:
        """Sums each feature.

        NumPy sums pairwise only along the last dimension, so rows come first.
        """
        rows = np.moveaxis(x, self.feature_index, 0)
        rows = rows.reshape(len(rows), self.count(x))
        return np.expand_dims(np.ascontiguousarray(rows).sum(1), self.batch_dims)

    def count(self, x: Array) -> int:
        return math.prod(x.shape[d] for d in self.batch_dims)

    def normalized(self, x: Array, mean: Array, variance: Array) -> Any:
        return (x - mean) / np.sqrt(variance + self.epsilon)

    def rounded(self, whole: Array, *features: Array) -> list[Array]:
        results = whole, *(x.reshape(-1) for x in features)
        return [converted(x, self.element_type) for x in results]


class BatchNormInference(BatchNorm):
    name = "stablehlo.batch_norm_inference"
    offset = Operand()
    mean = Operand()
    variance = Operand()

    def check(self) -> None:
        self.check_common()
        for number, name in enumerate(("scale", "offset", "mean", "variance"), 3):
            self.check_features(number, name, getattr(self, name))
        self.require(same_shape(self.operand, self.result), "(C7) the shape is kept")

    def evaluate(self, env: Interpreter) -> Any:
        scale, offset, mean, variance = self.by_feature(env, *self.operands[1:])
        x = self.widened(env, self.operand)
        return self.rounded(scale * self.normalized(x, mean, variance) + offset)[0]


class BatchNormTraining(BatchNorm):
    name = "stablehlo.batch_norm_training"
    result_count = 3
    offset = Operand()

    def check(self) -> None:
        self.check_common()
        vectors = self.scale, self.offset, *self.results[1:]
        names = "scale", "offset", "batch_mean", "batch_var"
        for number, (name, value) in enumerate(zip(names, vectors, strict=True), 3):
            self.check_features(number, name, value)
        self.require(same_shape(self.operand, self.result), "(C7) the shape is kept")

    def evaluate(self, env: Interpreter) -> Any:
        scale, offset = self.by_feature(env, self.scale, self.offset)
        x = self.widened(env, self.operand)
        mean = self.total(x) / self.count(x)
        variance = self.total(np.square(x - mean)) / self.count(x)
        return self.rounded(scale * self.normalized(x, mean, variance) + offset, mean, variance)


class BatchNormGrad(BatchNorm):
    name = "stablehlo.batch_norm_grad"
    result_count = 3
    mean = Operand()
    variance = Operand()
    grad_output = Operand()

    def check(self) -> None:
        self.check_common()
        fits = same_shape(self.operand, self.grad_output, self.result)
        self.require(fits, "(C3) the operand and its gradients have one shape")
        vectors = self.scale, self.mean, self.variance, *self.results[1:]
        self.require(same_shape(*vectors), "(C4) the vectors of features have one shape")
        for value in vectors:
            self.check_features(5, "each vector", value)

    def evaluate(self, env: Interpreter) -> Any:
        scale, mean, variance = self.by_feature(env, self.scale, self.mean, self.variance)
        x, grad = self.widened(env, self.operand), self.widened(env, self.grad_output)
        env.require_equal(self, x.shape, grad.shape)
        normalized, count = self.normalized(x, mean, variance), self.count(x)
        grad_scale, grad_offset = self.total(grad * normalized), self.total(grad)
        unexplained = grad - grad_offset / count - normalized * (grad_scale / count)
        grad_operand = scale / np.sqrt(variance + self.epsilon) * unexplained
        return self.rounded(grad_operand, grad_scale, grad_offset)
