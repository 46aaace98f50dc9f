"""Lowers the normalizations. Their statistics are at least f32, whatever `stash_type` says."""

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Window
from refc.frontends.onnx.operands import chosen
from refc.frontends.onnx.registry import Node, rule
from refc.frontends.onnx.tensors import element_type


def per_channel(x: Array, like: Array) -> Array:
    """Shapes `x` so that it broadcasts along `like`, starting from the axis of the channels."""
    return x.reshape([*x.shape, *[1] * (like.rank - 1 - x.rank)]).to(xp.working_type(like.dtype))


@rule("LayerNormalization")
def layer_normalization(
    x: Array, scale: Array, bias: Array | None, *, axis: int, epsilon: float, stash_type: int
) -> list[Array]:
    y, *statistics = xp.standardize(x, range(axis % x.rank, x.rank), epsilon)
    stash = element_type(stash_type)
    return [xp.affine(y, scale, bias).to(x.dtype), *(z.to(stash) for z in statistics)]


# ONNX Runtime's optimizer puts its own name for this op in the default domain.
@rule("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Array]:
    y, inverse = xp.rms_normalize(x, range(axis % x.rank, x.rank), epsilon)
    return [xp.affine(y, scale, None).to(scale.dtype), inverse.to(element_type(stash_type))]


@rule("InstanceNormalization")
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    y, _, _ = xp.standardize(x, range(2, x.rank), epsilon)
    return xp.affine(y, per_channel(scale, x), per_channel(bias, x)).to(x.dtype)


@rule("GroupNormalization")
def group_normalization(
    node: Node, x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float, **_: int
) -> Array:
    """Opset 18 has a scale and a bias for each group, and later ones for each channel."""
    groups = x.reshape(xp.replaced(x.shape, 1, num_groups, x.shape[1] // num_groups))
    y, _mean, _scale = xp.standardize(groups, range(2, groups.rank), epsilon)
    y = y if node.opset < 21 else y.reshape(x.shape)
    return xp.affine(y, per_channel(scale, y), per_channel(bias, y)).to(x.dtype).reshape(x.shape)


@rule("BatchNormalization")
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,  # This shows in the shapes of the statistics.
) -> list[Array]:
    wide, running = x.widened(), []
    centre, spread = per_channel(mean, x), per_channel(variance, x)
    if training_mode:
        axes = [0, *range(2, x.rank)]
        centre = xp.mean(wide, axes, keep=True)
        spread = xp.mean((wide - centre) * (wide - centre), axes, keep=True)
        for old, new in ((mean, centre), (variance, spread)):
            moved = old.to(new.dtype) * momentum + new.reshape(old.shape) * (1 - momentum)
            running.append(moved.to(old.dtype))
    factor = per_channel(scale, x) / xp.sqrt(spread + epsilon)
    return [xp.affine(wide - centre, factor, per_channel(bias, x)).to(x.dtype), *running]


@rule("LpNormalization")
def lp_normalization(x: Array, *, axis: int, p: int) -> Array:
    wide = x.widened()
    total = xp.total(chosen("p", p, {1: abs, 2: xp.SIMPLE_POWERS[2]})(wide), axis, keep=True)
    return xp.where(total.eq(0), 0, wide / (total if p == 1 else xp.sqrt(total))).to(x.dtype)


@rule("LRN")
def local_response(x: Array, *, size: int, alpha: float, beta: float, bias: float) -> Array:
    wide = x.widened()
    windows = [Window(size, 1, (size - 1) // 2, size // 2), *[Window()] * (x.rank - 2)]
    squares = xp.pool(xp.SUM, wide * wide, windows).with_shape(x.shape)
    return (wide / (bias + alpha / size * squares) ** beta).to(x.dtype)
