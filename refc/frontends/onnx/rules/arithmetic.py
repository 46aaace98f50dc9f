"""Lowers the elementwise ops."""

import operator
from functools import reduce

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.registry import rule

rule("Add")(lambda x, y: x + y)
rule("Sub")(lambda x, y: x - y)
rule("Mul")(lambda x, y: x * y)
rule("Div")(lambda x, y: x / y)
rule("Sum")(lambda *xs: reduce(operator.add, xs))


@rule("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float) -> Array:
    return xp.where(x < 0, x * alpha, x)
