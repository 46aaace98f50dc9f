"""Lowers the activations. ONNX's own functions define the rarer ones."""

import math
from collections.abc import Callable, Iterator

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.operands import chosen
from refc.frontends.onnx.registry import rule


def softplus(x: Array) -> Array:
    """ONNX's own function, log(exp(x) + 1), would overflow."""
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-abs(x)))


def leaky_relu(x: Array, alpha: float | Array) -> Array:
    return xp.where(x < 0, x * alpha, x)


def elu(x: Array, alpha: float) -> Array:
    return xp.where(x < 0, alpha * xp.expm1(x), x)


def hard_sigmoid(x: Array, alpha: float, beta: float) -> Array:
    return xp.clip(alpha * x + beta, 0, 1)


def _rounded_once(op: str, function: Callable[..., Array]) -> None:
    """Registers a rule that computes narrow floats in f32, and passes on all attributes."""
    rule(op)(lambda x, **attributes: function(x.widened(), **attributes).to(x.dtype))


rule("Relu")(lambda x: xp.maximum(x, 0))
rule("PRelu")(leaky_relu)
_rounded_once("LeakyRelu", leaky_relu)
_rounded_once("Elu", elu)
_rounded_once("Selu", lambda x, alpha, gamma: gamma * elu(x, alpha))
_rounded_once("Softplus", softplus)
_rounded_once("Mish", lambda x: x * xp.tanh(softplus(x)))
_rounded_once("HardSigmoid", hard_sigmoid)
_rounded_once("HardSwish", lambda x: x * hard_sigmoid(x, 1 / 6, 0.5))
_rounded_once("Gelu", xp.gelu)

# These are the activations that an attribute can name, each with the defaults of its parameters.
_NAMED: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "relu": (lambda x: xp.maximum(x, 0), ()),
    "tanh": (xp.tanh, ()),
    "sigmoid": (xp.logistic, ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1, 0)),
    "leakyrelu": (leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: xp.where(x > alpha, x, 0), (1,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * xp.tanh(beta * x), (1, 1)),
    "hardsigmoid": (hard_sigmoid, (0.2, 0.5)),
    "elu": (elu, (1,)),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (softplus, ()),
    "clip": (xp.clip, (-math.inf, math.inf)),
}


def named(name: str, *given: Iterator[float]) -> Callable[[Array], Array]:
    """Returns an activation. If it has an alpha or a beta, it takes the next of those given."""
    function, defaults = chosen("activation", name.lower(), _NAMED)
    parameters = list(map(next, given, defaults))
    return lambda x: function(x, *parameters)


def _log_softmax(x: Array, axis: int) -> Array:
    """The peak's own term, 1, stays out of the sum, so that a result near 0 keeps its digits."""
    shifted = x - xp.amax(x, axis, keep=True)
    ties = xp.total(shifted.eq(0).to(x.dtype), axis, keep=True) - 1
    others = xp.total(xp.where(shifted.eq(0), 0, xp.exp(shifted)), axis, keep=True)
    return shifted - xp.log1p(ties + others)


def _hardmax(x: Array, axis: int) -> Array:
    return xp.iota(x.shape, axis).eq(xp.arg_extreme(xp.MAX, x, axis, keep=True)).to(x.dtype)


def over_rows(function: Callable[[Array, int], Array], opset: int, x: Array, axis: int) -> Array:
    """Before opset 13, these ops work on all axes from `axis` on, as if they were one."""
    rows = x.reshape([*x.shape[:axis], xp.count(x.shape[axis:])]) if opset < 13 else x
    return function(rows.widened(), axis % x.rank).to(x.dtype).reshape(x.shape)


rule("Softmax")(lambda node, x, *, axis: over_rows(xp.softmax, node.opset, x, axis))
rule("LogSoftmax")(lambda node, x, *, axis: over_rows(_log_softmax, node.opset, x, axis))
rule("Hardmax")(lambda node, x, *, axis: over_rows(_hardmax, node.opset, x, axis))
