"""Generates cases of the ops that change an element's type or precision, or create elements."""

from collections.abc import Iterator

import numpy as np

from refc.conformance.spelling import named, type_of
from refc.conformance.suite.case import EQUAL, Case
from refc.conformance.suite.elementwise import by_corner
from refc.conformance.suite.values import Draw, corners_of, fits, kind, narrowed, pool, widened
from refc.conformance.suite.writing import case, computed, covers
from refc.elements import DTYPES, Array, bits_of, kind_of, raw

# Each dtype is converted to these, and these are converted to each dtype.
_HUBS = ("i1", "i32", "f32")


def _converted(x: Array, dtype: str) -> tuple[Array, Array]:
    """Returns the values whose conversion is exact and so defined, and their conversions."""
    wide = widened(x)
    if kind(dtype) == "c":
        part = "f32" if dtype == "complex<f32>" else "f64"
        kept = x if x.dtype.kind == "c" else _converted(x, part)[0]
        return kept, narrowed(widened(kept), dtype)
    real = wide.real if x.dtype.kind == "c" else wide
    if dtype == "i1":
        return x, real != 0
    if kind(dtype) in "iu":
        x, real = (side[np.isfinite(real.astype(np.float64))] for side in (x, real))
        real = np.array([int(value) for value in real], object)
    defined = fits(real, dtype)
    return x[defined], narrowed(real[defined], dtype)


@covers("convert", narrow=True)
def convert(draw: Draw) -> Iterator[Case]:
    others = (dtype for dtype in (DTYPES if draw.dtype in _HUBS else _HUBS) if dtype != draw.dtype)
    for dtype in others:
        x, result = _converted(pool(draw.dtype), dtype)
        for one in by_corner(draw, [x], [result], variant=f"to-{dtype}", tolerance=EQUAL):
            if one.corner != "empty" or dtype in _HUBS:
                yield one


@covers("bitcast_convert", "iuf")
def bitcast_convert(draw: Draw) -> Iterator[Case]:
    """The layout of elements is implementation-defined, so only a round trip is checked."""
    bits = bits_of(DTYPES[draw.dtype])
    same = f"{'ui' if draw.kind == 'i' else 'i'}{bits}"
    for variant, inner in (("", same), ("narrower", f"{bits // 8}xui8")):
        for corner, x in draw.tensors(3, 4):
            between = f"tensor<{len(x)}x4x{inner}>"
            code = (
                f"%bits = stablehlo.bitcast_convert %x0 : ($x0) -> {between}\n"
                f"%y0 = stablehlo.bitcast_convert %bits : ({between}) -> $y0"
            )
            yield case(draw, corner, [x], [x], code=code, variant=variant)


@covers("reduce_precision", "f")
def reduce_precision(draw: Draw) -> Iterator[Case]:
    """The cases keep 4 bits of exponent and 2 of mantissa, so normal numbers span 2^-6 to 224."""
    x = np.concatenate([pool(draw.dtype), draw.of([1.125, 1.375, -1.625, 230, 240, -300])])
    mantissa, exponent = np.frexp(widened(x))
    near = np.ldexp(np.rint(mantissa * 8) / 8, exponent)
    size = np.select([abs(near) > 224, abs(near) < 2**-6], [np.inf, 0], abs(near))
    result = draw.of(np.copysign(size, near))
    # The values that are left out may become subnormals.
    is_clear = ~((abs(near) >= 2**-10) & (abs(near) < 2**-6))
    widths = "exponent_bits = 4 : i32, mantissa_bits = 2 : i32"
    yield from by_corner(draw, [x[is_clear]], [result[is_clear]], widths)


@covers("uniform_quantize uniform_dequantize", only=["f32"])
def quantization(draw: Draw) -> Iterator[Case]:
    """The cases make a round trip, so that an engine need not take or give quantized tensors."""
    values = {"ordinary": [0.3, -1.6, 0.25, 0.75, 7, 0], "extremes": [1e9, -1e9, 70, -70, 140, 1]}
    for corner, numbers in values.items():
        x = draw.of(numbers).reshape(2, 3)
        for variant, type, scale, zero, least, most in (
            ("i8", "i8:f32, 0.5:-2", 0.5, -2, -128, 127),
            ("ui8", "u8:f32, 0.5:4", 0.5, 4, 0, 255),
            ("per-axis", "i8:f32:0, {0.5:2, 0.25:0}", [[0.5], [0.25]], [[2], [0]], -128, 127),
        ):
            stored = np.rint(np.clip(widened(x) / scale + zero, least, most))
            between = f"tensor<2x3x!quant.uniform<{type}>>"
            code = (
                f"%q = stablehlo.uniform_quantize %x0 : ($x0) -> {between}\n"
                f"%y0 = stablehlo.uniform_dequantize %q : ({between}) -> $y0"
            )
            result = draw.of((stored - zero) * scale)
            yield computed(draw, corner, [x], [result], code=code, variant=variant)


def _literal(value: Array) -> str:
    """Spells a literal. A float is spelled by its bits, since those can express any value."""
    if value.dtype.kind == "c":
        return f"({_literal(value.real)}, {_literal(value.imag)})"
    if kind_of(value.dtype) == "f":
        return f"0x{int(raw(value)):0{2 * value.itemsize}X}"
    return str(widened(value).item()).lower()


@covers("constant chlo.constant", narrow=True)
def constant(draw: Draw) -> Iterator[Case]:
    values = pool(draw.dtype)
    corners = corners_of([values], [])
    yield _constant(draw, "ordinary", draw.varied(8))
    for corner in [*sorted(set(map(str, corners)) - {"ordinary"}), "empty"]:
        yield _constant(draw, corner, values[corners == corner])


def _constant(draw: Draw, corner: str, x: Array) -> Case:
    listed = ", ".join(_literal(x[n, ...]) for n in range(len(x)))
    return case(draw, corner, [], [x], f"value = dense<{listed and f'[{listed}]'}> : {type_of(x)}")


@covers("iota dynamic_iota", "iufc")
def iota(draw: Draw) -> Iterator[Case]:
    for corner, variant, shape, dimension in (
        ("ordinary", "", (2, 5, 3), 1),
        ("ordinary", "long", (300,), 0),
        ("empty", "", (0, 3), 1),
    ):
        result = draw.of(np.indices(shape)[dimension])
        attributes = named(iota_dimension=dimension)
        constants = [shape] * draw.is_dynamic
        yield case(draw, corner, [], [result], attributes, constants=constants, variant=variant)


@covers("rng", "iuf")
def rng(draw: Draw) -> Iterator[Case]:
    """The numbers are implementation-defined, so only their interval is checked."""
    type = f"tensor<64x{draw.dtype}>"
    code = f"""%shape = stablehlo.constant dense<64> : tensor<1xi64>
%r = stablehlo.rng %x0, %x1, %shape, distribution = UNIFORM : ($x0, $x1, tensor<1xi64>) -> {type}
%a = stablehlo.broadcast_in_dim %x0, dims = [] : ($x0) -> {type}
%b = stablehlo.broadcast_in_dim %x1, dims = [] : ($x1) -> {type}
%y0 = stablehlo.compare GE, %r, %a : ({type}, {type}) -> $y0
%y1 = stablehlo.compare LT, %r, %b : ({type}, {type}) -> $y1"""
    yield case(draw, "ordinary", [draw.of(2), draw.of(5)], [np.ones(64, bool)] * 2, code=code)


@covers("rng_bit_generator", only=["ui32", "ui64"])
def rng_bit_generator(draw: Draw) -> Iterator[Case]:
    """The bits are implementation-defined, but the same state must give the same bits."""
    type = f"tensor<9x{draw.dtype}>"
    for algorithm, size in (("THREE_FRY", 2), ("PHILOX", 3)):
        lines = [
            f"%state{n}, %bits{n} = stablehlo.rng_bit_generator %x{n}, algorithm = {algorithm}"
            f" : ($x{n}) -> ($x{n}, {type})"
            for n in range(2)
        ]
        lines.append(f"%y0 = stablehlo.compare EQ, %bits0, %bits1 : ({type}, {type}) -> $y0")
        state, same = np.arange(1, size + 1, dtype=np.uint64), np.ones(9, bool)
        code, variant = "\n".join(lines), algorithm.lower()
        yield case(draw, "ordinary", [state, state], [same], code=code, variant=variant)
