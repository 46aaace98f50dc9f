"""Lowers RNN, GRU and LSTM. One matmul projects all inputs, and a loop then runs over time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from refc.dialects.core.types import I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.operands import chosen
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.rules.activations import named

Activation = Callable[[Array], Array]
Floats = Sequence[float] | None
# A projection takes what it multiplies, a weight with a row for each result, and the direction.
Projection = Callable[[Array, Array, int], Array]


def _project(x: Array, weight: Array, _: int) -> Array:
    return xp.contract(x.to(weight.dtype), weight, [-1], [1])


class _Direction(NamedTuple):
    """Holds what one direction of a layer multiplies its state by, and applies to its gates."""

    number: int
    weight: Array
    bias: Array | None
    activations: Sequence[Activation]
    clip: float | None
    project: Projection

    def gate(self, activation: int, x: Array) -> Array:
        return self.activations[activation](xp.clip(x, -self.clip, self.clip) if self.clip else x)

    def recur(self, h: Array, first: int = 0, gates: int | None = None) -> Array:
        """Projects the state for some of the gates, or for all."""
        width = self.weight.shape[1]
        rows = first * width, self.weight.shape[0] if gates is None else gates * width
        y = self.project(h, xp.narrow(self.weight, 0, *rows), self.number)
        return y if self.bias is None else y + xp.narrow(self.bias, 0, *rows)


# A cell takes the projected input of one step and the states, and returns the new states.
Cell = Callable[..., list[Array]]


def _gates(x: Array, count: int) -> list[Array]:
    width = x.shape[-1] // count
    return [xp.narrow(x, -1, n * width, width) for n in range(count)]


def _scan(
    cell: Cell, inputs: Array, states: Sequence[Array], lengths: Array | None, is_reversed: bool
) -> list[Array]:
    """Returns the first state at each time, and then all the last states."""
    steps = inputs.shape[0]

    def step(n: Array, outputs: Array, *old: Array) -> list[Array]:
        time = steps - 1 - n if is_reversed else n
        new = cell(xp.take(inputs, time, 0), *old)
        output = new[0]
        if lengths is not None:  # Past its end, a sequence keeps its states and gives zeros.
            is_inside = time < lengths.to(I64).unsqueeze(1)
            output = xp.where(is_inside, output, 0)
            new = [xp.where(is_inside, *pair) for pair in zip(new, old, strict=True)]
        return [xp.put(outputs, time, 0, output), *new]

    return xp.repeat(steps, step, [xp.full([steps, *states[0].shape], 0, inputs.dtype), *states])


def _layer(
    cell: Cell,
    usual: list[str],
    operands: Sequence[Any],
    *starts: Array | None,
    projections: Sequence[Projection] = (_project, _project),
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int | None = None,  # The weights have this size too.
    clip: float | None = None,
    activations: Sequence[str] | None = None,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
) -> list[Array]:
    """`projections` multiply the input and the state by their weights."""
    x, input_weights, state_weights, biases, lengths = operands
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    parameters = iter(activation_alpha or ()), iter(activation_beta or ())
    functions = [named(name, *parameters) for name in activations or usual * 2]
    x, runs = x.swap(0, 1) if layout else x, []
    for n, is_reversed in enumerate(chosen("direction", direction, ways)):
        inputs, bias = projections[0](x, xp.select(input_weights, 0, n), n), None
        if biases is not None:
            input_bias, bias = _gates(xp.select(biases, 0, n).widened(), 2)
            inputs += input_bias
        weight = xp.select(state_weights, 0, n)
        own = _Direction(n, weight, bias, functions[n * len(usual) :], clip, projections[1])
        shape = x.shape[1], own.weight.shape[1]
        states = [
            xp.full(shape, 0 if start is None else xp.select(start, layout, n), inputs.dtype)
            for start in starts
        ]
        runs.append(_scan(partial(cell, own), inputs, states, lengths, is_reversed))
    outputs, *last = zip(*runs, strict=True)
    y = xp.stack(outputs, 1).move(2, 0) if layout else xp.stack(outputs, 1)
    return [z.to(x.dtype) for z in (y, *(xp.stack(state, layout) for state in last))]


def _padded(operands: Sequence[Any], count: int) -> list[Any]:
    return [*operands, *[None] * (count - len(operands))]


@rule("RNN")
def rnn(*operands: Array | None, **attributes: Any) -> list[Array]:
    *shared, start = _padded(operands, 6)

    def cell(own: _Direction, x: Array, h: Array) -> list[Array]:
        return [own.gate(0, x + own.recur(h))]

    return _layer(cell, ["Tanh"], shared, start, **attributes)


@rule("GRU")
def gru(*operands: Array | None, linear_before_reset: int, **attributes: Any) -> list[Array]:
    *shared, start = _padded(operands, 6)

    def cell(own: _Direction, x: Array, h: Array) -> list[Array]:
        count = 3 if linear_before_reset else 2
        given, fed_back = _gates(x, 3), _gates(own.recur(h, 0, count), count)
        update, reset = (own.gate(0, given[n] + fed_back[n]) for n in (0, 1))
        recalled = reset * fed_back[2] if linear_before_reset else own.recur(reset * h, 2, 1)
        return [(1 - update) * own.gate(1, given[2] + recalled) + update * h]

    return _layer(cell, ["Sigmoid", "Tanh"], shared, start, **attributes)


@rule("LSTM")
def lstm(*operands: Array | None, input_forget: int = 0, **attributes: Any) -> list[Array]:
    *shared, start, start_cell, peepholes = _padded(operands, 8)

    def cell(own: _Direction, x: Array, h: Array, c: Array) -> list[Array]:
        gates = _gates(x + own.recur(h), 4)

        def opening(n: int, seen: Array) -> Array:
            if peepholes is None:
                return own.gate(0, gates[n])
            weight = _gates(xp.select(peepholes, 0, own.number), 3)[n].widened()
            return own.gate(0, gates[n] + weight * seen)

        admitted = opening(0, c)
        kept = 1 - admitted if input_forget else opening(2, c)
        c = kept * c + admitted * own.gate(1, gates[3])
        return [opening(1, c) * own.activations[2](c), c]

    return _layer(cell, ["Sigmoid", "Tanh", "Tanh"], shared, start, start_cell, **attributes)
