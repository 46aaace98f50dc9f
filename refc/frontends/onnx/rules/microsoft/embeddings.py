"""Lowers BERT's embedding layer, as ONNX Runtime fuses and quantizes it."""

from collections.abc import Callable, Sequence
from typing import Any

from refc.dialects.core.types import BOOL, I32
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.rules.quantization import dequantize


def _embed(
    operands: Sequence[Any],
    decode: Callable[[int, Array], Array],
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # This only tells shape inference whether the lengths are used.
) -> list[Array]:
    """Returns the normalized embeddings, the length of each sequence, and the plain embeddings.

    There are five weights: the tables of tokens, positions and segments, a scale and a shift.
    `decode` takes the number of one, and turns elements of it into floats.
    """
    padded: list[Any] = [*operands, None, None]
    tokens, segments, *weights, mask, positions = padded[:9]

    def rows(n: int, indices: Array) -> Array:
        return decode(n, xp.take(weights[n], xp.checked_index(indices, weights[n].shape[0]), 0))

    words = rows(0, tokens)
    total = words.widened()
    total += rows(1, xp.iota(tokens.shape[1:]) if positions is None else positions).widened()
    total = total if segments is None else total + rows(2, segments).widened()
    y = xp.affine(xp.standardize(total, -1, epsilon)[0], *(decode(n, weights[n]) for n in (3, 4)))
    is_token = xp.full(tokens.shape, False, BOOL) if mask is None else mask.eq(1)
    return [y.to(words.dtype), xp.total(is_token.to(I32), 1), total.to(words.dtype)]


@rule("com.microsoft.EmbedLayerNormalization")
def embed(*operands: Any, **attributes: Any) -> list[Array]:
    return _embed(operands, lambda _, x: x, **attributes)


@rule("com.microsoft.QEmbedLayerNormalization")
def embed_quantized(*operands: Any, **attributes: Any) -> list[Array]:
    """After the mask come the scales of the five weights, and then their zero points."""
    scales, zeros = operands[8:13], operands[13:]
    return _embed(operands[:8], lambda n, x: dequantize(x, scales[n], zeros[n]), **attributes)
