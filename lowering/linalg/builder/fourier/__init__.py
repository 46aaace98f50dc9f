"""This package lowers Fourier transforms, one dimension at a time.

There are two ways to transform a dimension. `products.py` writes contractions, which every target
has. `butterflies.py` writes `linalg_ext.fft`, for the ops that `fft-by-butterflies` has marked.
"""

import math
from collections.abc import Sequence

from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType, complex_type
from refc.dialects.scalar.expression import Index, Scalar, complex_of, constant
from refc.lowering.linalg.builder import Builder
from refc.lowering.linalg.builder.fourier.axis import Element, along, whole
from refc.lowering.linalg.builder.fourier.butterflies import ByButterflies
from refc.lowering.linalg.builder.fourier.products import ByProducts

MAX_LENGTH = 2**25  # A transform's roots of unity are constants of the artifact.


def transformed(
    b: Builder,
    value: Value,
    fft_type: str,
    lengths: Sequence[int],
    result_sizes: Sequence[int],
    type: ElementType,
    by_butterflies: bool,
) -> Value:
    """Transforms the last dimensions in turn. The real one is first, or last for an inverse."""
    if max(lengths) > MAX_LENGTH:
        raise b.anchor_op.error(f"is not supported for a length over {MAX_LENGTH}")
    sizes, is_inverse = list(b.shape(value)), fft_type.startswith("I")
    first = len(sizes) - len(lengths)
    if 0 in lengths:
        return b.tabulate([*sizes[:first], *result_sizes], lambda *_: constant(0, type))

    def operand(*index: Index) -> Scalar:
        return b.extract(value, index)

    element: Element = operand
    method = ByButterflies if by_butterflies else ByProducts
    axes = list(enumerate(zip(lengths, result_sizes, strict=True), first))
    for d, (length, kept) in axes if is_inverse else reversed(axes):
        axis, signal = method(b, sizes[:d], sizes[d + 1 :], type.part), along(element)
        if "R" not in fft_type or d < len(sizes) - 1:
            signal = axis.transform(signal, length, kept, is_inverse)
        else:
            signal = axis.to_real(signal, length) if is_inverse else axis.from_real(signal, length)
        element, sizes[d] = whole(signal, d), constant(kept)

    def result(*index: Index) -> Scalar:
        x, count = element(*index).to(complex_type(type.part)), math.prod(lengths)
        return (complex_of(x.real / count, x.imag / count) if is_inverse else x).to(type)

    return b.tabulate(sizes, result)
