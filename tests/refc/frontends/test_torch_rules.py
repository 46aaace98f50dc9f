"""Each kind of op on which a lowering easily differs from eager mode."""

import math

import pytest

import refc
from tests.with_torch import pytorch

torch = pytorch()
F, T, r = torch.nn.functional, torch.tensor, torch.randn
NAN, INF = math.nan, math.inf
BYTES, BAGS = T([3, 200, 255], dtype=torch.uint8), T([0, 2, 2, 5])
ENCODER = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True).eval()


def masked_write(x):
    x = x.clone()
    x[x > 0] = 2
    x[:, T([-1, 0])] += 1
    return x


VALUES = {
    "floats to bytes": (lambda x: (x * 255).round().to(torch.uint8), T([0, 0.3, 0.8, 1])),
    "bytes are unsigned": (lambda x: (torch.cat([x, T([0.5])]), x // 7, x >> 1, x > 127), BYTES),
    "narrow integers wrap": (lambda x: ((x & 15).to(torch.int8) - 8, x * x, x.sum()), BYTES),
    "booleans": (lambda x: (x * ~x, x + x, x.cumsum(0), x.sort()[0]), T([True, False, True])),
    "floor division": (lambda x: (x // 0.1, x // -INF, x % -3, x.fmod(0.1)), T([1, -7, 1e10])),
    "long division": (lambda x: (x // 10**9, x % -7), T([1790000000999999999, -5])),
    "half mean": (lambda x: (x.mean(), x.var(), x.sum() / 4), torch.full((90000,), 0.5).half()),
    "half norm": (lambda x: F.normalize(x, dim=0), T([300.0, 400]).half()),
    "batch norm": (
        lambda x, v: (F.batch_norm(x, v, v * v, v + 1, -v), F.batch_norm(x.half(), v, v * v)),
        r(2, 3, 4),
        T([0.5, -1, 2]),
    ),
    "half and a number": (lambda x: ((1 - x) * -1e9, x / 1e5), T([1.0, 0]).half()),
    "nan": (
        lambda x: (x.clamp(x * 0, x * 0 + 1), x.relu(), x.sign(), *x.max(0), *x.cummin(0)),
        T([1, NAN, 3, NAN]),
    ),
    "nan in order": (lambda x: (*x.sort(), x.topk(2)[0], *x.median(0)), T([1, -NAN, -0.0, 0, INF])),
    "nan in a pool": (lambda x: F.max_pool1d_with_indices(x, 3, 2, 1), T([[-INF, -INF, NAN, NAN]])),
    "tanh gelu": (lambda x: F.gelu(x, approximate="tanh"), torch.linspace(-3, 3, 13)),
    "whole logarithms": (lambda x: (x.log2().floor(), x.log10().ceil()), T([8192.0, 1000, 1e-3])),
    "large exponents": (lambda x: (x.logcumsumexp(0), x.softmax(0)), T([-INF, 90, 91, 1])),
    "far tails": (
        lambda x: (torch.special.ndtri(x), torch.special.erfcx(-x.log()), x.log().i0(), *x.frexp()),
        T([1e-40, 1e-30, 1e-5, 0.3, 0.999]),
    ),
    "roll": (lambda x: (x.roll(5, 0), x.roll((-7, 2), (1, 0)), x.roll(4)), r(3, 2)),
    "spaced integers": (lambda x: x + torch.linspace(4.3, 1, 5, dtype=torch.long), T(0)),
    "integer mean": (lambda x: x.scatter_reduce(0, T([0]), T([-4]), "mean"), T([-3, 0])),
    "scatter": (lambda x: x.scatter(-1, T([[1], [3]]), 1.0), r(3, 4)),
    "masks": (masked_write, r(3, 4)),
    "indices apart": (lambda x: x[T([[0], [-1]]), :, T([1, 2])], r(2, 3, 4)),
    "bits": (lambda x: (x.view(torch.int32) >> 23, x.view(torch.uint8) + 0), r(6)),
    "strides": (lambda x: (x.t() * 2)[1:].as_strided((2, 2), (1, 3)) + 1, r(3, 4)),
    "histogram": (lambda x: x.histc(4, 0, 3), T([0, 0.75, 3, 3.1, -1, 2])),
    "search": (lambda x: torch.searchsorted(x, T([2, NAN, 9]), right=True), T([1.0, 2, 2, 5])),
    "fourier": (lambda x: torch.fft.irfft2(torch.fft.rfft2(x, norm="ortho") * 1j, (3, 5)), r(3, 6)),
    "windows": (lambda x: x * torch.hamming_window(6) + torch.fft.fftfreq(6), r(6)),
    "int8 weights": (
        lambda x, w: torch._weight_int8pack_mm(x, w, x[0, :4].clone()),
        r(2, 32),
        torch.randint(-9, 9, (4, 32)).char(),
    ),
    "groups": (
        lambda x, w: torch._grouped_mm(x, w, T([3, 3, 8], dtype=torch.int32)),
        r(8, 16).bfloat16(),
        r(3, 16, 8).bfloat16(),
    ),
    "encoder layer": (
        lambda x, mask: ENCODER(x, src_key_padding_mask=mask),
        r(2, 3, 8),
        T([[False, False, True], [False, True, True]]),
    ),
    "lists": (
        lambda x, y: torch._foreach_addcdiv([x, y], [y, x], torch._foreach_norm([x, y]), 2),
        r(3),
        r(3),
    ),
    "while": (
        lambda x: torch.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * 2), (T(0), x)),
        r(3),
    ),
    "gradients of resizes": (
        lambda x: (
            torch.ops.aten.upsample_nearest2d_backward(x, [5, 7], [1, 2, 3, 9]),
            torch.ops.aten.upsample_bilinear2d_backward(x, [5, 7], [1, 2, 3, 9], False),
            torch.ops.aten.upsample_bicubic2d_backward(x, [5, 7], [1, 2, 3, 9], True),
        ),
        r(1, 2, 5, 7),
    ),
    "cond": (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, [x]), r(3)),
}


def assert_close(results, expected):
    torch.testing.assert_close(results, expected, equal_nan=True)


@pytest.mark.parametrize("name", VALUES)
def test_a_result_is_eagers(compile, name):
    function, *inputs = VALUES[name]
    with torch.no_grad():
        assert_close(compile(function, target="reference")(*inputs), function(*inputs))


def grouped_attention(q, k, v):
    mask = torch.arange(q.shape[2])[:, None] > torch.arange(k.shape[2])  # the first row has no key
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


# The batch has 3 elements, and a length 7.
GRADIENTS = {
    "depthwise": (lambda x, w: F.conv2d(x, w, None, 2, 1, 1, 4), (3, 4, 7, 7), (8, 1, 2, 2)),
    "transposed": (
        lambda x, w: F.conv_transpose1d(x, w, None, 3, 2, 1, 2, 2),
        (3, 4, 7),
        (4, 2, 2),
    ),
    "average": (lambda x: F.avg_pool2d(x, 4, 2, 1, True, False), (3, 2, 7, 7)),
    "maximum": (lambda x: F.max_pool2d(x, 2, 2, 1, 2), (3, 2, 7, 7)),
    "adaptive": (lambda x: F.adaptive_avg_pool2d(x, 4) + F.adaptive_max_pool2d(x, 4), (3, 2, 7, 6)),
    "antialiased": (lambda x: F.interpolate(x, 4, mode="bilinear", antialias=True), (3, 2, 7, 7)),
    "grid": (
        lambda x, g: F.grid_sample(x, g, "bicubic", "reflection", False),
        (3, 2, 7, 7),
        (3, 2, 4, 2),
    ),
    "bags": (lambda w: F.embedding_bag(T([1, 0, 2, 2, 4]), w, BAGS, mode="max"), (7, 3)),
    "attention": (grouped_attention, (3, 4, 7, 8), (3, 2, 7, 8), (3, 2, 7, 8)),
    "weight norm": (lambda v, g: torch._weight_norm(v, g, 1), (4, 7), (1, 7)),
    "spectrum": (lambda x: torch.fft.rfft(x).abs(), (3, 7)),
    "halves": (lambda x: x.repeat(1, 2).chunk(2, 1)[1].cumsum(1).roll(9, 1), (3, 7)),
    "sizes as numbers": (lambda x: x[:, -(x.shape[1] // 2) :] * x.shape[0] ** -0.5, (3, 7)),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients_are_eagers_for_sizes_that_change(compile, name):
    function, *shapes = GRADIENTS[name]
    fast = compile(function, target="reference")
    for sizes in ({}, {3: 5, 7: 11}):
        inputs = [r([sizes.get(n, n) for n in shape], requires_grad=True) for shape in shapes]
        for x, shape in zip(inputs, shapes, strict=True):
            torch._dynamo.maybe_mark_dynamic(x, [d for d, n in enumerate(shape) if n in (3, 7)])
        result, expected = fast(*inputs), function(*inputs)
        seed = torch.randn_like(expected)
        got, wanted = ([y, *torch.autograd.grad(y, inputs, seed)] for y in (result, expected))
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)


def test_an_lstm_is_eagers(torch):
    lstm, x = torch.nn.LSTM(4, 5, 2, bidirectional=True).eval(), r(6, 2, 4)
    with torch.no_grad():
        assert_close(refc.jit(lstm, target="reference")(x), lstm(x))


def test_a_size_may_depend_on_the_data(compile):
    def function(x):
        return x[x > 0].sum(), x.nonzero() * 2, x.long().abs().flatten().bincount(), x.unique()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        fast = compile(function, target="reference")
        for x in (r(3, 4).round(), torch.zeros(3, 4)):
            assert_close(fast(x), function(x))


def test_a_slice_may_start_where_the_data_say(compile):
    def function(x, at):
        return x[:, at.item() :] * 2, x[at.item()] * 2

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        fast, x = compile(function, target="reference"), r(5, 3)
        for at in T([1, -2, 4, -4]):
            assert_close(fast(x, at), function(x, at))


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda x, i: F.embedding(i, x), "the index -4 is out of range for a dimension of size 3"),
        (lambda x, i: x[i], "the index -4 is out of range"),
        (lambda x, i: x.index_add(0, i.abs(), x[:2]), "the index 4 is out of range"),
        (lambda x, i: 1 // i, "divides an integer by zero"),
        (lambda x, i: torch.linalg.inv(x * 0), "singular"),
    ],
)
def test_what_fails_in_eager_mode_fails_with_its_line(compile, function, complaint):
    with pytest.raises(refc.ExecutionError, match=complaint) as caught:
        compile(function, target="reference")(r(3, 3), T([0, -4]))
    assert caught.value.location == f"{__file__}:{function.__code__.co_firstlineno}:9"


@pytest.mark.parametrize(
    ("function", "x", "cause"),
    [
        (lambda x: x.topk(3), T([1, 1, 0, 1, 1]), "among equal torch.int64 values"),
        (
            lambda x: [torch.complex(x, x).cfloat()],
            r(3).half(),
            "not supported for torch.complex32",
        ),
        (lambda x: torch.linalg.eigh(x, "U"), r(5, 5), "vectors of other signs"),
    ],
)
def test_a_case_that_refc_cannot_match_is_left_to_pytorch(compile, function, x, cause):
    with pytest.warns(refc.FallbackWarning, match=cause):
        assert_close(tuple(compile(function, target="reference")(x)), tuple(function(x)))
