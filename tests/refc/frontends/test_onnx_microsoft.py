"""The rules of the domain `com.microsoft`, against ONNX Runtime, which defines it."""

import numpy as np
import onnx
import pytest

from tests.onnx_nodes import Fixed, c, case, f, i, s8, u8, w
from tests.with_onnx import assert_agrees, model_of


def ms(op, *arguments, **attributes):
    return case(f"com.microsoft.{op}", 21, *arguments, **attributes)


def i32(low, high, *shape):
    return i(low, high, *shape, dtype=np.int32)


def padding(b, n):
    return (np.arange(n) < i32(1, n + 1, b, 1)).astype(np.int32)


def projected(b, n):
    return [f(b, n, 8), w(8, 24), w(24)]


def three(b, n, m, width=8):
    return [f(b, n, 8), f(b, m, width, seed=1), f(b, m, width, seed=2)]


def caches(b, length, depth=4):
    return [f(b, 2, length, depth, seed=seed) for seed in (3, 4)]


def grouped(b, rows, past, ends):
    """Gives the inputs of GroupQueryAttention, whose rotary embedding needs heads of 16."""
    qkv = [f(b, rows, 64), f(b, rows, 32, seed=1), f(b, rows, 32, seed=2)]
    ends = np.broadcast_to(ends, b).astype(np.int32)
    return [*qkv, *caches(b, past, 16), ends - 1, np.int32(past + rows), w(30, 8), w(30, 8, seed=2)]


def q(*shape, seed=0):
    return [u8(*shape, seed=seed), c(0.0213 + seed / 97), c(120 + seed, "u1")]


RESULT = c(0.0311), c(99, "u1")
GQA = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
CASES = [
    ms("Attention", lambda b, n: [*projected(b, n), padding(b, n)], num_heads=2),
    ms(
        "Attention",
        lambda b, n: [*projected(b, n), i32(1, n + 1, b), None, f(1, 2, n, n)],
        num_heads=2,
        scale=0.3,
    ),
    ms(
        "Attention",
        lambda b, n: [*projected(b, n), np.r_[i32(3, n + 1, b), i32(0, 3, b)]],
        num_heads=2,
        qkv_hidden_sizes=[6, 6, 12],
    ),
    ms(
        "Attention",
        lambda b, n: [*projected(b, n), padding(b, n + 3), np.stack(caches(b, 3))],
        2,
        num_heads=2,
        unidirectional=1,
    ),
    ms(
        "QAttention",
        lambda b, n: [
            u8(b, n, 8),
            Fixed(s8(8, 24)),
            w(24),
            c(0.01),
            c(0.02),
            padding(b, n),
            u8(),
            c(1, "i1"),
        ],
        num_heads=2,
    ),
    ms(
        "MultiHeadAttention",
        lambda b, n: [*three(b, n, n + 1), w(24), padding(b, n + 1)],
        num_heads=2,
    ),
    ms("MultiHeadAttention", lambda b, n: [f(b, n, 8), *caches(b, 5), w(24)], num_heads=2),
    ms("MultiHeadAttention", lambda b, n: three(b, n, n), num_heads=2, unidirectional=1),
    ms(
        "MultiHeadAttention",
        lambda b, n: [*three(b, 2, 2), None, None, f(b, 1, 2, n + 2), *caches(b, n)],
        3,
        num_heads=2,
        unidirectional=1,
    ),
    ms("GroupQueryAttention", lambda b, n: grouped(b, n, 0, n), 3, local_window_size=3, **GQA),
    ms(
        "GroupQueryAttention",
        lambda b, n: grouped(1, b + 1, n, n + b + 1),
        3,
        softcap=2.0,
        rotary_interleaved=1,
        **GQA,
    ),
    ms("GroupQueryAttention", lambda b, n: grouped(b, 1, n, i32(2, n + 2, b)), 3, **GQA),
    ms(
        "GroupQueryAttention",
        lambda b, n: [*grouped(b, 1, n, n + 1), i(0, 30, b, 1), f(b, 1, 1, n + 1), w(4)],
        3,
        **GQA,
    ),
    ms(
        "GroupQueryAttention",
        lambda b, n: [*grouped(b, n, 0, n), i(0, 9, b, 1) + np.arange(n)],
        3,
        **GQA,
    ),
    ms(
        "GroupQueryAttention",
        lambda b, n: [f(b, n, 128), None, None, *grouped(b, n, 0, n)[3:]],
        3,
        smooth_softmax=1,
        **GQA,
    ),
    ms("RotaryEmbedding", lambda b, n: [f(b, n, 8), np.array([b]), w(20, 2), w(20, 2, seed=2)]),
    ms(
        "RotaryEmbedding",
        lambda b, n: [f(b, n, 12), i(0, 20, b, n), w(20, 2), w(20, 2, seed=2)],
        num_heads=2,
        rotary_embedding_dim=4,
        interleaved=1,
    ),
    ms(
        "SkipLayerNormalization",
        lambda b, n: [f(b, n, 6), f(1, n, 6), w(6), w(6, seed=2), w(6, seed=3)],
        [0, 3],
    ),
    ms(
        "SkipSimplifiedLayerNormalization",
        lambda b, n: [f(b, n, 6), f(b, n, 6, seed=1), w(6)],
        [0, 3],
        epsilon=0.1,
    ),
    case("SimplifiedLayerNormalization", 17, lambda b, n: [f(b, n, 6), w(6)], epsilon=0.1),
    ms(
        "EmbedLayerNormalization",
        lambda b, n: [
            i32(0, 9, b, n),
            i32(0, 2, b, n),
            w(9, 6),
            w(12, 6),
            w(2, 6),
            w(6),
            w(6, seed=2),
            padding(b, n),
        ],
        3,
    ),
    ms(
        "QEmbedLayerNormalization",
        lambda b, n: [
            *(i32(0, 9, b, n), i32(0, 2, b, n)),
            *(Fixed(u8(*shape)) for shape in ([9, 6], [12, 6], [2, 6], [6], [6])),
            padding(b, n),
            *(c(0.01 + k / 100) for k in range(5)),
            *(c(120 + k, "u1") for k in range(5)),
        ],
        2,
    ),
    *(ms(op, lambda b, n: [f(b, n)]) for op in ("Gelu", "QuickGelu", "FastGelu")),
    *(ms(op, lambda b, n: [f(b, n, 6), w(6)]) for op in ("BiasGelu", "FastGelu")),
    ms(
        "FusedMatMul",
        lambda b, n: [f(n, b, 3), f(b, 5, n)],
        alpha=0.5,
        transA=1,
        transB=1,
        transBatchA=1,
    ),
    ms(
        "FusedGemm",
        lambda b, n: [f(n, 3), w(3, 4), w(4)],
        activation="LeakyRelu",
        activation_alpha=0.2,
    ),
    ms(
        "FusedConv",
        lambda b, n: [f(b, 2, n, 4), w(3, 2, 2, 2), w(3), f(b, 3, n - 1, 3)],
        activation="Clip",
        activation_params=[0.0, 0.6],
    ),
    *(
        ms(
            "MatMulNBits",
            lambda b, n, bits=bits, zeros=zeros: [
                f(b, n, 40),
                Fixed(u8(5, 3, 2 * bits)),
                w(15),
                zeros,
                None,
                w(5),
            ],
            tolerance=1e-3,
            K=40,
            N=5,
            bits=bits,
            block_size=16,
        )
        for bits, zeros in (
            (4, None),
            (4, Fixed(u8(10))),
            (4, w(5, 3)),
            (8, Fixed(u8(5, 3))),
            (2, None),
        )
    ),
    ms(
        "GatherBlockQuantized",
        lambda b, n: [Fixed(u8(9, 24)), i(-9, 9, b, n), w(9, 3), Fixed(u8(9, 2))],
        block_size=16,
    ),
    ms(
        "MatMulIntegerToFloat",
        lambda b, n: [u8(b, n, 9), Fixed(s8(9, 4)), c(0.01), w(4), u8(), Fixed(s8(4)), w(4)],
    ),
    ms(
        "DynamicQuantizeMatMul",
        lambda b, n: [f(b, n, 9), Fixed(s8(9, 4)), c(0.01), c(3, "i1"), w(4)],
    ),
    ms(
        "DynamicQuantizeLSTM",
        lambda b, n: [
            f(n, 1, 4),
            Fixed(s8(2, 4, 12)),
            Fixed(s8(2, 3, 12)),
            w(2, 24),
            *[None] * 4,
            *[c([0.01, 0.02]), c([0, 0], "i1")] * 2,
        ],
        3,
        hidden_size=3,
        direction="bidirectional",
    ),
    ms(
        "QGemm",
        lambda b, n: [
            *q(n, 5),
            Fixed(s8(3, 5)),
            c(0.004),
            c(0, "i1"),
            c([9, -500, 70], "i4"),
            *RESULT,
        ],
        transB=1,
    ),
    *(ms(f"QLinear{op}", lambda b, n: [*q(b, n), *q(n, seed=1), *RESULT]) for op in ("Add", "Mul")),
    ms("QLinearSigmoid", lambda b, n: [*q(b, n), *RESULT]),
    ms("QLinearLeakyRelu", lambda b, n: [*q(b, n), *RESULT], alpha=0.2),
    ms("QLinearSoftmax", lambda b, n: [*q(b, n), c(1 / 256), c(0, "u1")], tolerance=1, opset=13),
    ms("QLinearGlobalAveragePool", lambda b, n: [*q(b, n, 3, 4), *RESULT], channels_last=1),
    ms(
        "QLinearAveragePool",
        lambda b, n: [*q(b, 2, n, 4), *RESULT],
        kernel_shape=[2, 3],
        pads=[1, 1, 0, 1],
    ),
    ms("QLinearConcat", lambda b, n: [*RESULT, *q(b, n), *q(b, 2, seed=1)], axis=1),
    ms("QLinearWhere", lambda b, n: [f(b, n) > 0, *q(b, n), *q(n, seed=1), *RESULT]),
]


@pytest.mark.parametrize("node", CASES, ids=str)
def test_a_node_agrees_with_onnx_runtime_at_every_size(node):
    node.check()


BLOCK = """(float[b, n, 8] x) => (float[b, n, 8] y)
<float half = {0.5}, float one = {1}, float root = {1.4142135}> {
    keys = Transpose<perm = [0, 2, 1]>(x)
    products = MatMul(x, keys)
    scores = Mul(products, half)
    weights = Softmax(scores)
    mixed = MatMul(weights, x)
    projected = MatMul(mixed, weight)
    biased = Add(projected, bias)
    scaled = Div(biased, root)
    erf = Erf(scaled)
    raised = Add(erf, one)
    gated = Mul(biased, raised)
    activated = Mul(gated, half)
    sum = Add(activated, x)
    y = LayerNormalization(sum, bias, bias)
}"""


def test_what_onnx_runtimes_optimizer_makes_of_a_block_runs(tmp_path):
    import onnxruntime

    model = model_of(BLOCK, 17)
    for name, shape in (("weight", [8, 8]), ("bias", [8])):
        model.graph.initializer.append(onnx.numpy_helper.from_array(f(*shape), name))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    optimized = onnx.load(options.optimized_model_filepath)
    assert {"FusedMatMul", "BiasGelu"} <= {node.op_type for node in optimized.graph.node}
    assert_agrees(optimized, [[f(2, 3, 8)], [f(1, 5, 8)]])
