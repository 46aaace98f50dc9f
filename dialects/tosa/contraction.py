"""This module defines TOSA's matrix products, convolutions and Fourier transforms."""

from typing import Any, ClassVar

import numpy as np

from refc.dialects.core.constraints import shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INTS
from refc.dialects.core.op import Operand, Property
from refc.dialects.core.types import F32, Shape
from refc.dialects.core.windows import Window, padded, sliding
from refc.dialects.tosa.base import NUMBERS, Tosa, centred, element, wide
from refc.elements import Array


class MatMul(Tosa):
    name = "tosa.matmul"
    a = Operand()
    b = Operand()
    a_zp = Operand()
    b_zp = Operand()

    def check(self) -> None:
        self.takes(NUMBERS, self.a, self.b)
        self.has_rank(3, a=self.a, b=self.b)
        self.has_zero_point("a_zp", self.a)
        self.has_zero_point("b_zp", self.b)
        (batch, rows, depth), (b_batch, b_depth, columns) = shape_of(self.a), shape_of(self.b)
        self.agree("the summed size", depth, b_depth)
        self.gives([self.agree("the batch size", batch, b_batch), rows, columns])
        self.gives_sums_of(self.a)

    def evaluate(self, env: Interpreter) -> Any:
        a, b, a_zp, b_zp = env.all(self.operands)
        env.require_equal(self, len(a), len(b))
        return self.narrowed(centred(a, a_zp) @ centred(b, b_zp))


class Sliding(Tosa):
    """Slides a window over an image. What is left over after the last window is dropped."""

    spatial: ClassVar[int] = 2
    input = Operand()

    def checked_windows(
        self, stride: tuple[int, ...], pad: tuple[int, ...], dilation: tuple[int, ...] | None = None
    ) -> list[Window]:
        count, dilation = self.spatial, (1,) * self.spatial if dilation is None else dilation
        for name, steps in (("stride", stride), ("dilation", dilation)):
            fits = len(steps) == count and all(0 < step < 2**31 for step in steps)
            self.require(fits, f"'{name}' holds {count} positive i32 numbers")
        fits = len(pad) == 2 * count and all(0 <= size < 2**31 for size in pad)
        self.require(fits, f"the padding is {2 * count} i32 numbers, and takes nothing away")
        rows = zip(stride, pad[::2], pad[1::2], dilation, strict=True)
        return [Window(step, low, high, 1, gap) for step, low, high, gap in rows]

    @property
    def windows(self) -> list[Window]:
        raise NotImplementedError

    def positions(self, extents: Shape) -> list[int | None]:
        return list(map(Window.positions, self.windows, shape_of(self.input)[1:-1], extents))

    def patches(self, x: Array, extents: tuple[int, ...], fill: Any = 0) -> Array:
        """Returns a view by batch, position of the window, channel and place in the window."""
        view = sliding(x, fill, [Window(), *self.windows, Window()], (1, *extents, 1))
        return view.squeeze((x.ndim, -1))


class Convolving(Sliding):
    """The weights are indexed by the output channel, the place in the window and the channel."""

    weight = Operand()
    bias = Operand()
    input_zp = Operand()
    weight_zp = Operand()

    def weight_sizes(self) -> tuple[int | None, Shape, int | None]:
        """Returns the output channels, the window and the input channels."""
        filters, *extents, channels = shape_of(self.weight)
        return filters, tuple(extents), channels

    def check(self) -> None:
        self.takes(NUMBERS, self.input)
        self.takes("f" if element(self.input).is_float else "iu", self.weight)
        self.takes("f" if element(self.input).is_float else "i", self.bias)
        self.has_rank(self.spatial + 2, input=self.input, weight=self.weight)
        self.has_rank(1, bias=self.bias)
        self.has_zero_point("input_zp", self.input)
        self.has_zero_point("weight_zp", self.weight)
        filters, extents, channels = self.weight_sizes()
        self.agree("the input channels", channels, shape_of(self.input)[-1])
        if shape_of(self.bias) != (1,):
            self.agree("the output channels", filters, *shape_of(self.bias))
        self.gives([shape_of(self.input)[0], *self.positions(extents), filters])
        self.gives_sums_of(self.input)

    def sums(self, x: Array, weight: Array) -> Array:
        patches = self.patches(x, weight.shape[1:-1])
        return np.tensordot(patches, weight.swapaxes(0, -1), self.spatial + 1)

    def evaluate(self, env: Interpreter) -> Any:
        x, weight, bias, input_zp, weight_zp = env.all(self.operands)
        sums = self.sums(centred(x, input_zp), centred(weight, weight_zp))
        if len(bias) != 1:
            env.require_equal(self, sums.shape[-1], len(bias))
        return self.narrowed(sums + wide(bias))


class FullyConnected(Convolving):
    """Convolves over no dimensions. TOSA 1.0 dropped this op."""

    name = "tosa.fully_connected"
    spatial = 0

    @property
    def windows(self) -> list[Window]:
        return []


class Strided(Convolving):
    pad = Property(INTS)
    stride = Property(INTS)
    dilation = Property(INTS)

    @property
    def windows(self) -> list[Window]:
        return self.checked_windows(self.stride, self.pad, self.dilation)


class Conv2D(Strided):
    name = "tosa.conv2d"


class Conv3D(Strided):
    name = "tosa.conv3d"
    spatial = 3


class DepthwiseConv2D(Strided):
    """The weights are indexed by the place in the window, the channel and one of its outputs."""

    name = "tosa.depthwise_conv2d"

    def weight_sizes(self) -> tuple[int | None, Shape, int | None]:
        *extents, channels, copies = shape_of(self.weight)
        filters = None if channels is None or copies is None else channels * copies
        return filters, tuple(extents), channels

    def sums(self, x: Array, weight: Array) -> Array:
        self.expect(x.shape[-1] == weight.shape[2], "has weights for other channels")
        sums = np.einsum("nhwcyx,yxcm->nhwcm", self.patches(x, weight.shape[:2]), weight)
        return np.reshape(sums, (*sums.shape[:3], weight.shape[2] * weight.shape[3]))


class TransposeConv2D(Convolving):
    """Each input element adds a scaled copy of the weights to the result."""

    name = "tosa.transpose_conv2d"
    out_pad = Property(INTS)
    stride = Property(INTS)

    def positions(self, extents: Shape) -> list[int | None]:
        self.checked_windows(self.stride, (0,) * 4)
        fits = len(self.out_pad) == 4 and all(abs(size) < 2**31 for size in self.out_pad)
        self.require(fits, "'out_pad' holds 4 i32 numbers")
        sizes: list[int | None] = []
        for d, (size, extent) in enumerate(zip(shape_of(self.input)[1:3], extents, strict=True)):
            pads = self.out_pad[2 * d : 2 * d + 2]
            self.require(extent is None or min(pads) > -extent, "'out_pad' cuts less than a window")
            if size is None or extent is None:
                sizes.append(None)
            else:
                sizes.append((size - 1) * self.stride[d] + extent + sum(pads))
        return sizes

    def sums(self, x: Array, weight: Array) -> Array:
        (batch, height, width, _), (filters, rows, columns, _) = x.shape, weight.shape
        self.expect(height and width, "has an empty image")
        down, across = self.stride
        span_y, span_x = (height - 1) * down + 1, (width - 1) * across + 1
        sums = np.zeros((batch, span_y + rows - 1, span_x + columns - 1, filters), x.dtype)
        for i, j in np.ndindex(rows, columns):
            sums[:, i : i + span_y : down, j : j + span_x : across] += x @ weight[:, i, j].T
        return padded(sums, 0, (0, *self.out_pad[::2], 0), (0, *self.out_pad[1::2], 0), (0,) * 4)


class Transforming(Tosa):
    """Transforms the last two dimensions, with the real and imaginary parts kept apart."""

    result_count = 2
    input_real = Operand()
    # This changes only how the op is lowered.
    by_butterflies = Property(FLAG, default=False, key="refc.butterflies")

    def checked_shape(self) -> Shape:
        self.takes("f", *self.operands)
        self.require(element(self.input_real) is F32, "it takes f32")
        for operand in self.operands:
            self.has_rank(3, input=operand)
        columns = zip(*map(shape_of, self.operands), strict=True)
        shape = tuple(self.agree("each size", *sizes) for sizes in columns)
        self.require(all(shape[1:]), "the height and the width are static and positive")
        return shape

    def parts(self, spectrum: Array) -> list[Array]:
        return [self.narrowed(spectrum.real), self.narrowed(spectrum.imag)]


class Fft2D(Transforming):
    """The inverse does not divide by the number of elements."""

    name = "tosa.fft2d"
    input_imag = Operand()
    inverse = Property(FLAG, default=False)

    def check(self) -> None:
        self.gives(self.checked_shape(), F32)

    def evaluate(self, env: Interpreter) -> Any:
        real, imag = map(wide, env.all(self.operands))
        env.require_equal(self, real.shape, imag.shape)
        x = real + 1j * imag
        return self.parts(np.fft.ifft2(x, norm="forward") if self.inverse else np.fft.fft2(x))


class Rfft2D(Transforming):
    name = "tosa.rfft2d"

    def check(self) -> None:
        batch, height, width = self.checked_shape()
        self.gives([batch, height, width and width // 2 + 1], F32)

    def evaluate(self, env: Interpreter) -> Any:
        return self.parts(np.fft.rfft2(wide(env[self.input_real])))
