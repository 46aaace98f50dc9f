"""Lowers `DequantizePacked`, for the formats of GGUF that have 32 elements in a block."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from refc.dialects.core.types import ELEMENTS, F32, I32, integer_type
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.operands import chosen
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.tensors import element_type

_F16 = ELEMENTS["f16"]
# IQ4_NL's codes stand for these multiples of the block's scale.
_NONLINEAR = -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113


def _half(blocks: Array, at: int = 0) -> Array:
    return xp.bitcast(xp.narrow(blocks, 1, at, 2), _F16).to(F32).unsqueeze(1)


def _nibbles(blocks: Array) -> Array:
    """The last 16 bytes hold the first 16 codes in their low bits, and the rest in their high."""
    packed = xp.narrow(blocks, 1, blocks.shape[1] - 16, 16).to(I32)
    return xp.concatenate([packed % 16, packed / 16], 1)


def _five_bits(blocks: Array) -> Array:
    """The word before the nibbles holds the fifth bit of each code."""
    word = xp.bitcast(xp.narrow(blocks, 1, blocks.shape[1] - 20, 4), I32).unsqueeze(1)
    fifth = xp.elementwise("shift_right_logical", word, xp.iota([32], dtype=I32)) & 1
    return _nibbles(blocks) + 16 * fifth


def _eight_bits(blocks: Array) -> Array:
    codes = xp.bitcast(xp.narrow(blocks, 1, blocks.shape[1] - 32, 32), integer_type(8))
    return _half(blocks) * codes.to(F32)


def _looked_up(table: Sequence[float], blocks: Array) -> Array:
    return xp.take(xp.constant(np.array(table, np.float32), F32), _nibbles(blocks), 0)


def _mxfp4(blocks: Array) -> Array:
    """The codes are E2M1 floats, and the first byte is the exponent of their scale."""
    doubled = 0, 1, 2, 3, 4, 6, 8, 12
    halved_scales = xp.constant(np.ldexp(np.float32(1), np.arange(256) - 128), F32)
    scale = xp.take(halved_scales, xp.narrow(blocks, 1, 0, 1), 0)
    return scale * _looked_up([*doubled, *(-n for n in doubled)], blocks)


# Each format has the bytes of a block, and a function that decodes a matrix of blocks.
_FORMATS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "gguf:q4_0": (18, lambda x: _half(x) * (_nibbles(x) - 8).to(F32)),
    "gguf:q4_1": (20, lambda x: _half(x) * _nibbles(x).to(F32) + _half(x, 2)),
    "gguf:q5_0": (22, lambda x: _half(x) * (_five_bits(x) - 16).to(F32)),
    "gguf:q5_1": (24, lambda x: _half(x) * _five_bits(x).to(F32) + _half(x, 2)),
    "gguf:q8_0": (34, _eight_bits),
    "gguf:q8_1": (36, _eight_bits),
    "gguf:iq4_nl": (18, lambda x: _half(x) * _looked_up(_NONLINEAR, x)),
    "gguf:mxfp4": (17, _mxfp4),
}


@rule("DequantizePacked")
def dequantize_packed(x: Array, *, format: str, shape: list[int], output_dtype: int) -> Array:
    size, decode = chosen("format", format, _FORMATS)
    blocks = x.reshape([math.prod(shape) // 32, size])
    return decode(blocks).reshape(shape).to(element_type(output_dtype))
