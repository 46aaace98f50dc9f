"""This module lowers batch normalization."""

from collections.abc import Callable, Sequence

from refc.dialects.core.constraints import with_dim
from refc.dialects.core.op import Value
from refc.dialects.core.types import type_of
from refc.dialects.scalar.expression import Index, Scalar, apply, product
from refc.dialects.scalar.indices import Indices
from refc.dialects.stablehlo.common import pick
from refc.dialects.stablehlo.normalization import (
    BatchNorm,
    BatchNormGrad,
    BatchNormInference,
    BatchNormTraining,
)
from refc.lowering.linalg.builder import Builder, lowers

# This reads a tensor, or a vector of features, at some position.
Element = Callable[[Value], Scalar]


class _Batch:
    """Writes nests over the operand's shape, in which a vector is read at the feature."""

    def __init__(self, op: BatchNorm, b: Builder, *more: Value) -> None:
        """Checks the sizes. `more` have the operand's shape, and the other operands are vectors."""
        self.op, self.b, self.sizes = op, b, b.common_shape(op.operand, *more)
        vectors = [b.shape(x)[0] for x in op.operands if type_of(x).rank == 1]
        self.features = b.equal(self.sizes[op.feature_index], *vectors)
        self.sizes[op.feature_index] = self.features
        self.count = b.size(product(pick(self.sizes, op.batch_dims))).to(op.working_type)

    def _at(self, index: Indices, feature: Index) -> Element:
        def element(value: Value) -> Scalar:
            place = [feature] if type_of(value).rank == 1 else index
            return self.b.extract(value, place).to(self.op.working_type)

        return element

    def each_element(self, formula: Callable[[Element], Scalar]) -> Value:
        def element(*index: Index) -> Scalar:
            return formula(self._at(index, index[self.op.feature_index])).to(self.op.element_type)

        return self.b.tabulate(self.sizes, element)

    def each_feature(self, formula: Callable[[Element], Scalar]) -> Value:
        return self.b.tabulate([self.features], lambda f: formula(self._at((), f)))

    def total(self, term: Callable[[Element], Scalar]) -> Value:
        def at_feature(f: Indices, k: Indices) -> Scalar:
            return term(self._at(with_dim(k, self.op.feature_index, f[0]), f[0]))

        batch = pick(self.sizes, self.op.batch_dims)
        return self.b.sum([self.features], batch, self.op.working_type, at_feature)

    def mean(self, term: Callable[[Element], Scalar]) -> Value:
        total = self.total(term)
        return self.each_feature(lambda at: at(total) / self.count)

    def deviation(self, variance: Value) -> Value:
        return self.each_feature(lambda at: apply("sqrt", at(variance) + self.op.epsilon))

    def normalized(self, mean: Value, deviation: Value) -> Callable[[Element], Scalar]:
        return lambda at: (at(self.op.operand) - at(mean)) / at(deviation)

    def rounded(self, vector: Value) -> Value:
        return self.each_feature(lambda at: at(vector).to(self.op.element_type))


@lowers(BatchNormInference)
def batch_norm_inference(op: BatchNormInference, b: Builder) -> Value:
    """result = scale * (operand - mean) / sqrt(variance + epsilon) + offset.

    Each feature divides once, so that an element needs no division.
    """
    batch = _Batch(op, b)
    deviation = batch.deviation(op.variance)
    factor = batch.each_feature(lambda at: at(op.scale) / at(deviation))
    return batch.each_element(
        lambda at: (at(op.operand) - at(op.mean)) * at(factor) + at(op.offset)
    )


@lowers(BatchNormTraining)
def batch_norm_training(op: BatchNormTraining, b: Builder) -> Sequence[Value]:
    """This is `batch_norm_inference`, with each feature's own mean and variance."""
    batch = _Batch(op, b)
    mean = batch.mean(lambda at: at(op.operand))
    variance = batch.mean(lambda at: (at(op.operand) - at(mean)) * (at(op.operand) - at(mean)))
    normalized = batch.normalized(mean, batch.deviation(variance))
    output = batch.each_element(lambda at: at(op.scale) * normalized(at) + at(op.offset))
    return output, batch.rounded(mean), batch.rounded(variance)


@lowers(BatchNormGrad)
def batch_norm_grad(op: BatchNormGrad, b: Builder) -> Sequence[Value]:
    """The operand's gradient is the output's, less what the offset and the scale explain."""
    batch = _Batch(op, b, op.grad_output)
    deviation = batch.deviation(op.variance)
    normalized = batch.normalized(op.mean, deviation)
    grad_scale = batch.total(lambda at: at(op.grad_output) * normalized(at))
    grad_offset = batch.total(lambda at: at(op.grad_output))
    slope = batch.each_feature(lambda at: at(grad_scale) / batch.count)
    level = batch.each_feature(lambda at: at(grad_offset) / batch.count)
    gain = batch.each_feature(lambda at: at(op.scale) / at(deviation))
    grad_operand = batch.each_element(
        lambda at: at(gain) * (at(op.grad_output) - at(level) - normalized(at) * at(slope))
    )
    return grad_operand, batch.rounded(grad_scale), batch.rounded(grad_offset)
