"""This module defines ops that reduce one axis."""

from typing import Any, ClassVar

import numpy as np

from refc.dialects.core.constraints import replaced, shape_of, without
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT
from refc.dialects.core.op import Operand, Property, define_op
from refc.dialects.tosa.base import NUMBERS, Ordering, Tosa, element, wide


class Reduce(Tosa):
    """The axis stays, with a size of 1."""

    kinds: ClassVar[str] = NUMBERS
    ufunc: ClassVar[np.ufunc]
    primitive: ClassVar[str]
    input = Operand()
    axis = Property(INT)

    def check(self) -> None:
        self.takes(self.kinds, self.input)
        self.has_axis(self.axis, self.input)
        self.gives(replaced(shape_of(self.input), self.axis, 1), element(self.input))

    def evaluate(self, env: Interpreter) -> Any:
        return self.narrowed(self.ufunc.reduce(wide(env[self.input]), self.axis, keepdims=True))


class ReduceExtreme(Reduce, Ordering):
    is_max: ClassVar[bool]

    def evaluate(self, env: Interpreter) -> Any:
        x, choose, start = wide(env[self.input]), self.extreme(self.is_max), self.start(self.is_max)
        return self.narrowed(choose.reduce(x, self.axis, keepdims=True, initial=start))


define_op("tosa.reduce_all", Reduce, kinds="b", ufunc=np.logical_and, primitive="and")
define_op("tosa.reduce_any", Reduce, kinds="b", ufunc=np.logical_or, primitive="or")
define_op("tosa.reduce_sum", Reduce, ufunc=np.add, primitive="add")
define_op("tosa.reduce_product", Reduce, ufunc=np.multiply, primitive="mul")
define_op("tosa.reduce_max", ReduceExtreme, is_max=True)
define_op("tosa.reduce_min", ReduceExtreme, is_max=False)


class ArgMax(Ordering):
    """Finds the first of the greatest elements. A NaN is above all others, or with IGNORE below."""

    name = "tosa.argmax"
    input = Operand()
    axis = Property(INT)

    def check(self) -> None:
        self.takes(NUMBERS, self.input)
        self.has_axis(self.axis, self.input)
        fits = element(self.result).is_integer and element(self.result).bits >= 32
        self.require(fits, "the result holds integers of 32 or 64 bits")
        self.gives(without(shape_of(self.input), self.axis))

    def evaluate(self, env: Interpreter) -> Any:
        x = wide(env[self.input])
        self.expect(x.shape[self.axis], "has an empty axis")
        if self.ignores_nan:
            x = x == np.fmax.reduce(x, self.axis, keepdims=True)
        return self.narrowed(np.argmax(x, self.axis))
