"""Lowers the whole layers that `torch.nn` runs as one op for inference."""

import math
from typing import Any

from refc.dialects.core.types import BOOL
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.torch.aten.registry import Call, rule
from refc.frontends.torch.aten.rules.normalization import layer_norm

_KEY_PADDING = 1  # A mask of this type has a row for each sequence.


def _linear(x: Array, weight: Array, bias: Array) -> Array:
    return (xp.contract(x, weight, [-1], [1]) + bias.widened()).to(x.dtype)


@rule("_native_multi_head_attention")
def multi_head_attention(
    query: Array,
    key: Array,
    value: Array,
    width: int,
    heads: int,
    weight: Array,
    bias: Array,
    output_weight: Array,
    output_bias: Array,
    mask: Array | None,
    gives_weights: bool,
    averages_weights: bool,
    mask_type: int | None,
) -> list[Array | None]:
    """The mask is true where a key is hidden."""

    def projected(n: int, x: Array) -> Array:
        y = _linear(x, *(xp.narrow(part, 0, n * width, width) for part in (weight, bias)))
        return y.reshape([*x.shape[:2], heads, width // heads]).swap(1, 2)

    q, k, v = map(projected, range(3), (query, key, value))
    scores = xp.contract(q, k, [3], [3], 2) * (width // heads) ** -0.5
    if mask is not None:
        placed = mask.broadcast(scores.shape, [0, 3]) if mask_type == _KEY_PADDING else mask
        scores = xp.where(placed.to(BOOL), -math.inf, scores)
    weights = xp.softmax(scores, -1)
    mixed = xp.matmul(weights.to(v.dtype), v).to(v.dtype).swap(1, 2).reshape(query.shape)
    shown = xp.mean(weights, 1) if averages_weights else weights
    return [_linear(mixed, output_weight, output_bias), shown if gives_weights else None]


@rule("_transformer_encoder_layer_fwd")
def encoder_layer(x: Array, *arguments: Any) -> Array:
    attention, (uses_gelu, norm_first, eps), rest = arguments[:6], arguments[6:9], arguments[9:]
    first_norm, second_norm, up, down, (mask, mask_type) = zip(rest[::2], rest[1::2], strict=True)

    def attend(y: Array) -> Any:
        options: list[Any] = [*attention, mask, False, False, mask_type]
        return multi_head_attention(y, y, y, *options)[0]

    def feed_forward(y: Array) -> Array:
        hidden = _linear(y, *up)
        activated = xp.gelu(hidden.widened()).to(y.dtype) if uses_gelu else xp.maximum(hidden, 0)
        return _linear(activated, *down)

    def normalized(y: Array, norm: Any) -> Array:
        return layer_norm(y, y.shape[-1:], norm[0], norm[1], eps)[0].to(y.dtype)

    for block, norm in ((attend, first_norm), (feed_forward, second_norm)):
        x = x + block(normalized(x, norm)) if norm_first else normalized(x + block(x), norm)
    return x


@rule("mkldnn_rnn_layer")
def lstm_layer(
    call: Call,
    x: Array,
    input_weight: Array,
    hidden_weight: Array,
    input_bias: Array,
    hidden_bias: Array,
    hidden: Array,
    cell: Array,
    reverse: bool,
    *options: Any,
) -> list[Array | None]:
    """Runs one direction of one layer of an LSTM, over [time, batch, feature]."""
    if call.is_used(3):
        raise xp.Unsupported("is not supported for training")
    has_biases, width, length = options[4], hidden_weight.shape[1], x.shape[0]
    inputs = xp.contract(x, input_weight, [2], [1])
    inputs = inputs + input_bias.widened() + hidden_bias.widened() if has_biases else inputs

    def step(n: Array, outputs: Array, h: Array, c: Array) -> list[Array]:
        time = length - 1 - n if reverse else n
        gates = xp.take(inputs, time, 0) + xp.contract(h, hidden_weight, [1], [1])
        i, f, g, o = (xp.narrow(gates, 1, k * width, width) for k in range(4))
        c = xp.logistic(f) * c + xp.logistic(i) * xp.tanh(g)
        h = (xp.logistic(o) * xp.tanh(c)).to(x.dtype)
        return [xp.put(outputs, time, 0, h), h, c]

    shape = x.shape[1], width
    outputs = xp.full([length, *shape], 0, x.dtype)
    starts = [outputs, hidden.reshape(shape), cell.reshape(shape).widened()]
    return [*xp.repeat(length, step, starts), None]
