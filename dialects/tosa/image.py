"""This module defines the pooling and resizing of images by batch, row, column and channel."""

from typing import Any, NamedTuple

import numpy as np

from refc.dialects.core.constraints import shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INTS
from refc.dialects.core.op import Operand, Property
from refc.dialects.core.windows import Window
from refc.dialects.tosa.base import NUMBERS, Ordering, Tosa, centred, element, one_of, wide
from refc.dialects.tosa.contraction import Sliding
from refc.dialects.tosa.scaling import apply_scale
from refc.elements import Array

_IN_WINDOW = (-2, -1)


class Pool(Sliding):
    kernel = Property(INTS)
    stride = Property(INTS)
    pad = Property(INTS)

    @property
    def windows(self) -> list[Window]:
        return self.checked_windows(self.stride, self.pad)

    def check(self) -> None:
        self.takes(NUMBERS, self.input)
        self.has_rank(4, input=self.input)
        fits = len(self.kernel) == 2 and all(0 < size < 2**31 for size in self.kernel)
        self.require(fits, "'kernel' holds 2 positive i32 numbers")
        for window, extent in zip(self.windows, self.kernel, strict=True):
            self.require(max(window.low, window.high) < extent, "'pad' is less than 'kernel'")
        batch, *_, channels = shape_of(self.input)
        self.gives([batch, *self.positions(self.kernel), channels], element(self.input))


class MaxPool2D(Pool, Ordering):
    name = "tosa.max_pool2d"

    def evaluate(self, env: Interpreter) -> Any:
        patches = self.patches(wide(env[self.input]), self.kernel, self.start(is_max=True))
        return self.narrowed(self.extreme(is_max=True).reduce(patches, _IN_WINDOW))


class AvgPool2D(Pool):
    """Padding does not count. Integers are divided through a fixed-point reciprocal."""

    name = "tosa.avg_pool2d"
    input_zp = Operand()
    output_zp = Operand()

    def check(self) -> None:
        super().check()
        type = element(self.input)
        self.require(type.is_float or type.bits <= 16, "its integers have at most 16 bits")
        self.has_zero_point("input_zp", self.input)
        self.has_zero_point("output_zp", self.result)

    def evaluate(self, env: Interpreter) -> Any:
        x, input_zp, output_zp = env.all(self.operands)
        sums = self.patches(centred(x, input_zp), self.kernel).sum(_IN_WINDOW)
        ones = np.ones((1, *x.shape[1:3], 1), np.int64)
        counts = self.patches(ones, self.kernel).sum(_IN_WINDOW)
        if self.element_type.is_float:
            return self.narrowed(sums / counts + wide(output_zp))
        _, bits = np.frexp(counts - 1)
        multiplier = ((2**30 + 1) << wide(bits)) // counts
        return self.saturated(apply_scale(sums, multiplier, 30 + wide(bits)) + wide(output_zp))


class Sampling(NamedTuple):
    """Along one dimension, output `i` lies at input `(i * step + offset) / unit`."""

    unit: int
    step: int
    offset: int
    border: int

    def count(self, size: Any) -> Any:
        return ((size - 1) * self.unit - self.offset + self.border + self.step) // self.step


class Resize(Tosa):
    """Bilinear results on integers are left multiplied by both units."""

    name = "tosa.resize"
    input = Operand()
    scale = Operand()
    offset = Operand()
    border = Operand()
    mode = Property(one_of("NEAREST_NEIGHBOR", "BILINEAR"))

    @property
    def is_bilinear(self) -> bool:
        return self.mode == "BILINEAR"

    def samplings(self, scale: Any, offset: Any, border: Any) -> list[Sampling]:
        is_known = None not in (*scale, *offset, *border)
        self.require(is_known, "'scale', 'offset' and 'border' are constants")
        found = list(map(Sampling, scale[::2], scale[1::2], offset, border))
        for unit, step, start, end in found:
            fits = 0 < unit <= 2**11 and 0 < step < 2**31
            self.require(fits, "'scale' is positive, with numerators of at most 2048")
            self.require(-unit <= start < 16 * unit, "'offset' is from -1 to below 16 pixels")
            self.require(-16 * unit <= end < 2**31, "'border' takes at most 16 pixels away")
        return found

    def check(self) -> None:
        self.takes(NUMBERS, self.input)
        self.has_rank(4, input=self.input)
        lists = self.has_list("scale", 4), self.has_list("offset", 2), self.has_list("border", 2)
        batch, *image, channels = shape_of(self.input)
        pairs = zip(self.samplings(*lists), image, strict=True)
        sizes = [None if size is None else sampling.count(size) for sampling, size in pairs]
        widens = self.is_bilinear and element(self.input).is_integer
        self.gives([batch, *sizes, channels], None if widens else element(self.input))
        if widens:
            self.gives_sums_of(self.input)

    def evaluate(self, env: Interpreter) -> Any:
        x, *lists = env.all(self.operands)
        x = wide(x)
        self.expect(all(x.shape[1:3]), "has an empty image")
        for axis, sampling in enumerate(self.samplings(*(v.tolist() for v in lists)), 1):
            x = self._along(x, axis, sampling)
        return self.narrowed(x)

    def _along(self, x: Array, axis: int, sampling: Sampling) -> Array:
        count, unit = sampling.count(x.shape[axis]), sampling.unit
        self.expect(count >= 0, f"has the negative size {count}")
        before, past = np.divmod(np.arange(count) * sampling.step + sampling.offset, unit)
        if not self.is_bilinear:
            return np.asarray(x.take(before + (2 * past >= unit), axis, mode="clip"))
        first, second = (x.take(at, axis, mode="clip") for at in (before, before + 1))
        past = past.reshape(-1, *[1] * (3 - axis))
        mixed = first * (unit - past) + second * past
        return np.asarray(mixed / unit if self.element_type.is_float else mixed)
