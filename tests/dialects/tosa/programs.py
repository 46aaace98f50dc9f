"""Small TOSA programs: one op each, with its operands as arrays."""

from typing import NamedTuple

import numpy as np

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.types import ELEMENTS
from refc.elements import DTYPES, NAMES, describe

_random = np.random.default_rng(0)


class Fixed(NamedTuple):
    """An operand that is a constant. A plain list is a shape, and an array is an argument."""

    array: np.ndarray


def fixed(type, *values):
    return Fixed(np.array(values, DTYPES[type]))


def draw(type, *shape, low=None, high=None):
    dtype = DTYPES[type]
    if type == "i1":
        return _random.integers(0, 2, shape).astype(dtype)
    if dtype.kind in "iu":
        low = np.iinfo(dtype).min if low is None else low
        return _random.integers(low, high or np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(_random.uniform(-3 if low is None else low, high or 3, shape)).astype(dtype)


class Case:
    def __init__(self, op, operands, result, attributes=""):
        self.op, self.operands, self.attributes = op, operands, attributes
        self.results = [result] if isinstance(result, str) else result
        self.arguments = [x for x in operands if isinstance(x, np.ndarray)]

    def text(self, dynamic=0):
        """The first `dynamic` sizes of each argument and result are left open."""

        def tensor(spelled, count=dynamic):
            *sizes, element = spelled.replace("index", "i64").split("x")
            opened = ["?" if d < count else size for d, size in enumerate(sizes)]
            return f"tensor<{'x'.join([*opened, element])}>"

        parameters, lines, types = [], [], []
        for n, x in enumerate(self.operands):
            if isinstance(x, np.ndarray):
                types.append(tensor(describe(x.shape, x.dtype)))
                parameters.append(f"%x{n}: {types[-1]}")
            elif isinstance(x, Fixed):
                value = DenseAttr.of(x.array, ELEMENTS[NAMES[x.array.dtype]])
                types.append(str(value.type))
                lines.append(f'%x{n} = "tosa.const"() <{{values = {value}}}> : () -> {types[-1]}')
            else:
                value = DenseAttr.of(np.array(x), ELEMENTS["index"])
                types.append(f"!tosa.shape<{len(x)}>")
                lines.append(f"%x{n} = tosa.const_shape {{values = {value}}} : () -> {types[-1]}")
        operands = ", ".join(f"%x{n}" for n in range(len(types)))
        names = ", ".join(f"%y{n}" for n in range(len(self.results)))
        results = ", ".join(map(tensor, self.results))
        signature = f"({', '.join(types)}) -> ({results})"
        lines.append(f"{names} = tosa.{self.op} {operands} {{{self.attributes}}} : {signature}")
        body = "\n".join([*lines, f"return {names} : {results}"])
        return f"func.func @main({', '.join(parameters)}) -> ({results}) {{\n{body}\n}}"


def _lists(**lists):
    spelled = {name: ", ".join(map(str, values)) for name, values in lists.items()}
    return ", ".join(f"{name} = array<i64: {values}>" for name, values in spelled.items())


def _with_nans(*shape):
    x = draw("f32", *shape)
    x[_random.random(shape) < 0.4] = np.nan
    x[0] = np.nan
    return x


def _elementwise():
    for op in ("abs", "ceil", "cos", "erf", "exp", "floor", "reciprocal", "sigmoid", "sin", "tanh"):
        yield Case(op, [draw("f32", 3, 4)], "3x4xf32")
    for op in ("log", "rsqrt", "identity"):
        yield Case(op, [draw("f16", 3, 4, low=0.1)], "3x4xf16")
    yield Case("pow", [draw("f32", 3, 4, low=0.1), draw("f32", 1, 4)], "3x4xf32")
    for op in ("abs", "bitwise_not", "clz"):
        yield Case(op, [draw("i32", 32) >> np.arange(32, dtype=np.int32)], "32xi32")
    yield Case("logical_not", [draw("i1", 9)], "9xi1")
    pair = [draw("i32", 3, 1, 4, low=-99, high=99), draw("i32", 1, 5, 4, low=1, high=9)]
    for op in ("add", "sub", "intdiv", "maximum", "minimum", "bitwise_and", "bitwise_or"):
        yield Case(op, pair, "3x5x4xi32")
    for op in ("equal", "greater", "greater_equal"):
        yield Case(op, pair, "3x5x4xi1")
    for op in ("logical_and", "logical_or", "logical_xor"):
        yield Case(op, [draw("i1", 4, 1), draw("i1", 1, 4)], "4x4xi1")
    shifted = [draw("i8", 9, 1), np.arange(8, dtype=np.int8)[None]]
    for op in ("bitwise_xor", "logical_left_shift", "logical_right_shift"):
        yield Case(op, shifted, "9x8xi8")
    for flag in ("true", "false"):
        yield Case("arithmetic_right_shift", shifted, "9x8xi8", f"round = {flag}")
    yield Case("select", [draw("i1", 3, 1), draw("f32", 1, 4), draw("f32", 3, 4)], "3x4xf32")
    yield Case("mul", [draw("i8", 9), draw("i8", 9), fixed("i8", 0)], "9xi32")
    yield Case("mul", [draw("i32", 9), draw("i32", 9), fixed("i8", 31)], "9xi32")
    yield Case("mul", [draw("bf16", 9), draw("bf16", 9), fixed("i8", 0)], "9xbf16")
    yield Case("negate", [draw("i8", 40), fixed("i8", 30), fixed("i8", 20)], "40xi8")
    yield Case("clamp", [draw("i8", 9)], "9xi8", "min_val = -9 : i8, max_val = 70 : i8")
    halves = np.arange(-300, 300, 12.5, dtype=np.float32)
    for type in ("i8", "i32", "i1", "f16"):
        yield Case("cast", [halves], f"48x{type}")
    yield Case("cast", [draw("i32", 9)], "9xi8")
    yield Case("cast", [draw("i1", 9)], "9xi16")


def _fixed_point():
    yield Case("table", [draw("i8", 40), Fixed(draw("i8", 256))], "40xi8")
    entries = Fixed(draw("i16", 513, low=-9999, high=9999))
    yield Case("table", [np.append(draw("i16", 38), np.int16([-32768, 32767])), entries], "40xi32")
    flags = "scale32 = {}, rounding_mode = {}, per_channel = {}, input_unsigned = {}, "
    flags += "output_unsigned = {}"
    scales = [Fixed(draw("i32", 3, low=2**30)), fixed("i8", 30, 32, 33)]
    x = draw("i32", 40, 3, low=-600, high=600)
    for mode in ("SINGLE_ROUND", "DOUBLE_ROUND"):
        attributes = flags.format("true", mode, "true", "false", "false")
        yield Case("rescale", [x, *scales, fixed("i32", 0), fixed("i8", -7)], "40x3xi8", attributes)
    operands = [draw("i8", 40), fixed("i16", 20000), fixed("i8", 14), fixed("i8", -128)]
    for signs in (("true", "false"), ("false", "true")):
        attributes = flags.format("false", "SINGLE_ROUND", "false", *signs)
        yield Case("rescale", [*operands, fixed("i8", -100)], "40xi8", attributes)


def _ordering():
    window = _lists(kernel=[2, 3], stride=[2, 1], pad=[1, 0, 1, 2])
    for mode in ("nan_mode = PROPAGATE", "nan_mode = IGNORE"):
        for op in ("maximum", "minimum"):
            yield Case(op, [_with_nans(20), _with_nans(20)], "20xf32", mode)
            yield Case(f"reduce_{op[:3]}", [_with_nans(9, 3)], "9x1xf32", f"axis = 1 : i32, {mode}")
        bounds = "min_val = -1.0 : f32, max_val = 2.0 : f32"
        yield Case("clamp", [_with_nans(20)], "20xf32", f"{bounds}, {mode}")
        yield Case("argmax", [_with_nans(9, 3)], "9xi32", f"axis = 1 : i32, {mode}")
        yield Case("max_pool2d", [_with_nans(2, 5, 4, 2)], "2x3x5x2xf32", f"{window}, {mode}")
    yield Case("max_pool2d", [draw("i8", 2, 5, 4, 2)], "2x3x5x2xi8", window)
    yield Case("reduce_max", [draw("bf16", 4, 3)], "4x1xbf16", "axis = 1 : i32")
    yield Case("argmax", [draw("i8", 2, 9, 3, low=0, high=3)], "2x3xi32", "axis = 1 : i32")
    for op, type in (("all", "i1"), ("any", "i1"), ("sum", "i32"), ("product", "f32")):
        yield Case(f"reduce_{op}", [draw(type, 4, 2, 3)], f"4x1x3x{type}", "axis = 1 : i32")


def _layers(type, sums, zero_points):
    zeros, accumulator = [fixed(type, n) for n in zero_points], f"acc_type = {sums}, "

    def convolution(op, image, weight, biases, result, **lists):
        bias = draw(sums, biases, low=-99, high=99)
        operands = [draw(type, *image), draw(type, *weight), bias, *zeros]
        return Case(op, operands, f"{result}x{sums}", accumulator + _lists(**lists))

    yield Case("matmul", [draw(type, 2, 3, 5), draw(type, 2, 5, 4), *zeros], f"2x3x4x{sums}")
    lists = {"pad": [1, 1, 0, 2], "stride": [2, 1], "dilation": [1, 2]}
    yield convolution("conv2d", (2, 7, 5, 3), (4, 3, 2, 3), 4, "2x4x5x4", **lists)
    yield convolution("depthwise_conv2d", (2, 7, 5, 3), (3, 2, 3, 2), 6, "2x4x5x6", **lists)
    lists = {"pad": [1, 0, 0, 0, 0, 1], "stride": [1, 2, 1], "dilation": [1, 1, 1]}
    yield convolution("conv3d", (1, 3, 5, 4, 2), (3, 2, 3, 2, 2), 1, "1x3x2x4x3", **lists)
    lists = {"out_pad": [-1, 1, 0, -1], "stride": [2, 3]}
    yield convolution("transpose_conv2d", (2, 3, 4, 2), (3, 3, 2, 2), 3, "2x7x10x3", **lists)
    window = accumulator + _lists(kernel=[3, 3], stride=[2, 1], pad=[1, 1, 2, 0])
    yield Case("avg_pool2d", [draw(type, 2, 7, 5, 3), *zeros], f"2x4x5x3x{type}", window)
    operands = [draw(type, 2, 3, 4, 2), [4, 2, 3, 2], [-1, 0], [1, 1]]
    yield Case("resize", operands, f"2x6x6x2x{sums}", "mode = BILINEAR")
    yield Case("resize", operands, f"2x6x6x2x{type}", "mode = NEAREST_NEIGHBOR")


def _movement():
    x = draw("f32", 2, 4, 3)
    yield Case("concat", [x, draw("f32", 2, 1, 3), x], "2x9x3xf32", "axis = 1 : i32")
    yield Case("pad", [x, [0, 1, 2, 0, 1, 1], fixed("f32", 7)], "3x6x5xf32")
    yield Case("reshape", [x, [-1, 3]], "8x3xf32")
    yield Case("reverse", [x], "2x4x3xf32", "axis = 1 : i32")
    yield Case("slice", [x, [1, 1, 0], [1, -1, 2]], "1x3x2xf32")
    yield Case("tile", [x, [2, 1, 3]], "4x4x9xf32")
    yield Case("transpose", [x], "3x2x4xf32", "perms = array<i32: 2, 0, 1>")
    indices = np.int32([[3, 0], [1, 2]])
    yield Case("gather", [x, indices], "2x2x3xf32")
    yield Case("scatter", [x, indices, draw("f32", 2, 2, 3)], "2x4x3xf32")


def _fourier():
    parts = [draw("f32", 2, 4, 8), draw("f32", 2, 4, 8)]
    for flag in ("true", "false"):
        yield Case("fft2d", parts, ["2x4x8xf32"] * 2, f"inverse = {flag}")
    yield Case("rfft2d", parts[:1], ["2x4x5xf32"] * 2)


CASES = [
    *(*_elementwise(), *_fixed_point(), *_ordering(), *_movement(), *_fourier()),
    *(*_layers("f32", "f32", (0, 0)), *_layers("i8", "i32", (-9, 5))),
]
