"""The rules of the default domain: older opsets, odd attributes, and sizes that change."""

from importlib import import_module
from itertools import product

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case import node as node_tests
from onnx.reference import ReferenceEvaluator

import refc
from tests.onnx_nodes import SIZES, Fixed, c, case, f, i, s8, u8, w
from tests.with_onnx import compiled, ir_of


def rows(b, n):
    return [f(b, n, 3)]


def image(b, n):
    return [f(b, 4, n, 5)]


def positive(*shape):
    return Fixed(abs(f(*shape)) + 0.1)


def recurrent(gates, directions, *states):
    def inputs(b, n):
        weights = [w(directions, gates * 3, *size) for size in ([4], [3])]
        lengths = i(1, n + 1, b, dtype=np.int32)
        starts = [f(directions, b, 3, seed=seed) for seed in states]
        return [f(n, b, 4), *weights, w(directions, gates * 6), lengths, *starts]

    return inputs


def boxes(b, n):
    return [abs(f(b, 3 * n, 4)), f(b, 2, 3 * n).round(1), c([n and 5]), c([0.2]), c([-0.5])]


def regions(b, n):
    corners = np.sort(f(n, 2, 2) * 3 + 3, 1).reshape(n, 4)
    return [f(b, 2, n, 6), corners, i(0, b, n)]


def quantized(x, scale, zero):
    return [x, c(scale), c(zero, x.elements.dtype if isinstance(x, Fixed) else x.dtype)]


ELEMENTWISE = [
    case("Clip", 7, rows, min=-0.5),
    case("Clip", 13, lambda b, n: [i(-9, 9, b, n), None, c(3)]),
    case("Pow", 15, lambda b, n: [f(b, n), c([[[2]]])]),
    case("Pow", 15, lambda b, n: [i(1, 5, b, n), c(2.5)]),
    case("Pow", 7, lambda b, n: [abs(f(b, n)), f(n)]),
    case("Mod", 13, lambda b, n: [i(-9, 9, b, n), c(-4)]),
    case("Div", 14, lambda b, n: [i(-9, 9, b, n), c(4)]),
    case("Softplus", 7, lambda b, n: [f(b, n) * 100]),
    case("Selu", 7, rows),
    case("Celu", 12, rows, alpha=2.0),
    case("PRelu", 7, lambda b, n: [f(b, 4, n), w(4, 1)]),
    case("Shrink", 9, rows, bias=0.3),
    case("ThresholdedRelu", 10, rows),
    case("Softsign", 7, rows),
    case("Gelu", 20, rows, approximate="tanh"),
    case("Mean", 8, lambda b, n: [f(b, n), f(n), f(b, 1)]),
    case("Cast", 13, lambda b, n: [f(b, n) * 30], to=3),
    case("Dropout", 7, rows),
    case("Dropout", 13, lambda b, n: [f(b, n), c(0.5)], 2),
    *(case(op, opset, rows, axis=1) for op in ("Softmax", "Hardmax") for opset in (11, 13)),
    case("LogSoftmax", 7, rows),
]
REDUCTIONS = [
    *(case(f"Reduce{op}", 11, rows, axes=[1, -1]) for op in ("L2", "Mean", "LogSumExp", "Prod")),
    case("ReduceMean", 13, lambda b, n: [i(-9, 9, b, n, dtype=np.int32)], keepdims=0),
    case("ReduceMax", 20, lambda b, n: [f(b, n - 4), c([1])]),
    case("ReduceSum", 13, lambda b, n: [f(b, n), c([], "i8")], noop_with_empty_axes=1),
    case("ArgMax", 12, lambda b, n: [f(b, n).round()], axis=-1, select_last_index=1),
    case("CumSum", 11, lambda b, n: [f(b, n), c(1)], exclusive=1, reverse=1),
    case("CumSum", 14, lambda b, n: [i(0, 9, b, n), np.int32(b % 2 - 1)]),
    case("TopK", 7, rows, 2, k=2, axis=1),
    case("TopK", 11, lambda b, n: [f(b, n).round(), np.array([n - 2])], 2, largest=0),
    case("Unique", 11, lambda b, n: [i(0, 2, n, b)], 4, axis=0, sorted=0),
    case("Unique", 11, lambda b, n: [f(b, n).round()], 4),
    case("Gemm", 7, lambda b, n: [f(n, b), f(4, n), w(4)], transA=1, transB=1, alpha=0.5, beta=2.0),
    case("MatMul", 13, lambda b, n: [f(n), f(b, n, 2)]),
    case("MatMul", 13, lambda b, n: [f(b, 1, 2, n), f(3, n, 2)]),
    case("Einsum", 12, lambda b, n: [f(b, n, n), f(n, 3), f(3)], equation="...ii,ij,j->j..."),
    case("Einsum", 12, lambda b, n: [f(b, 1, 2, n), f(1, 3, n, 4)], equation="...za, ...ay"),
    case("Det", 11, lambda b, n: [f(b, n, n) / 2]),
]
NORMALIZATIONS = [
    case("BatchNormalization", 7, lambda b, n: [f(b, 3, 2), *[positive(3, 2)] * 4], spatial=0),
    case("BatchNormalization", 15, lambda b, n: [f(b, 3, n), w(3), w(3), w(3), positive(3)]),
    case("InstanceNormalization", 7, lambda b, n: [f(b, 3, n), w(3), w(3, seed=2)]),
    case("GroupNormalization", 21, lambda b, n: [*image(b, n), w(4), w(4)], num_groups=2),
    case("LayerNormalization", 17, lambda b, n: [f(b, n, 3), f(n, 3)], 3, axis=1),
    case("RMSNormalization", 23, lambda b, n: [f(b, n, 3), w(3)]),
    case("MeanVarianceNormalization", 9, image),
    case("LpNormalization", 7, rows, p=1, axis=1),
    case("LRN", 7, image, size=3, alpha=0.5),
]
WINDOWS = [
    *(
        case(op, 11, lambda b, n: [*image(b, n), w(4, 2, 4, 3)], group=2, strides=[3, 2], **padding)
        for op in ("Conv", "ConvTranspose")
        for padding in (
            {"auto_pad": "SAME_UPPER"},
            {"auto_pad": "SAME_LOWER"},
            {"auto_pad": "VALID"},
        )
    ),
    *(
        case(
            "ConvTranspose", 11, lambda b, n: [f(b, 2, n, 3), w(2, 3, 5, 1)], strides=[2, 3], **how
        )
        for how in ({"pads": [3, 0, 1, 1], "output_padding": [1, 2]}, {"auto_pad": "VALID"})
    ),
    case("Conv", 7, lambda b, n: [f(b, 2, n), w(3, 2, 3), w(3)], pads=[3, 1], dilations=[2]),
    case(
        "ConvTranspose",
        7,
        lambda b, n: [f(b, 2, n), w(2, 3, 3), w(3)],
        pads=[2, 1],
        strides=[3],
        dilations=[2],
        output_padding=[2],
    ),
    *(
        case(op, opset, image, outputs, kernel_shape=[3, 2], strides=[2, 3], **padding, **more)
        for padding in ({"pads": [1, 0, 2, 1], "ceil_mode": 1}, {"auto_pad": "SAME_LOWER"})
        for op, opset, outputs, more in (
            ("MaxPool", 12, 2, {}),
            ("AveragePool", 11, 1, {}),
            ("AveragePool", 19, 1, {"count_include_pad": 1}),
        )
    ),
    case("MaxPool", 10, image, 2, kernel_shape=[2, 2], dilations=[2, 1], storage_order=1),
    case("LpPool", 7, image, kernel_shape=[2, 2], p=3),
    case("GlobalLpPool", 7, image),
    case(
        "Col2Im",
        18,
        lambda b, n: [f(b, 12, 9), c([4, 5]), c([2, 3])],
        pads=[0, 1, 1, 1],
        strides=[1, 2],
        dilations=[2, 1],
    ),
    case("DepthToSpace", 7, image, blocksize=2),
    case("SpaceToDepth", 13, lambda b, n: [f(b, 2, 2 * n, 4)], blocksize=2),
    case("Pad", 7, rows, pads=[0, 2, 1, 0, -1, 0], value=1.5),
    *(
        case("Pad", 19, lambda b, n: [f(b, n), np.array([n - 2, -1]), None, c([-1])], mode=mode)
        for mode in ("constant", "reflect", "edge", "wrap")
    ),
]
INDEXING = [
    case("GatherElements", 11, lambda b, n: [f(b + 1, n), i(-n, n, b, 3)], axis=1),
    case("GatherND", 12, lambda b, n: [f(b, n, 3), i(-n, n, b, 2, 1)], batch_dims=1),
    case("Scatter", 9, lambda b, n: [f(b, n), i(0, n, b, 1), f(b, 1)], axis=1),
    case("ScatterND", 18, lambda b, n: [f(b, n), i(-b, b, 5, 1), f(5, n)], reduction="max"),
    case("NonZero", 9, lambda b, n: [f(b, n) > 0]),
    case("Compress", 11, lambda b, n: [f(b, n), f(n - 1) > 0], axis=-1),
    case("OneHot", 11, lambda b, n: [i(-6, 6, b, n), c([4]), c([2.0, 3.0])], axis=1),
    case("ReverseSequence", 10, lambda b, n: [f(n, b, 2), i(0, n + 1, b)]),
    case("Trilu", 14, lambda b, n: [f(2, b, n), np.int64(b - 2)], upper=0),
    case("EyeLike", 9, lambda b, n: [f(b, n)], k=1, dtype=7),
]
_MAPPINGS = (
    "half_pixel",
    "pytorch_half_pixel",
    "asymmetric",
    "align_corners",
    "half_pixel_symmetric",
)
RESAMPLING = [
    *(
        case(
            "Resize",
            19,
            lambda b, n: [f(b, 2, n, 5), None, c([1, 1, 2, 0.7])],
            mode=mode,
            coordinate_transformation_mode=mapping,
        )
        for mode, mapping in product(("nearest", "linear", "cubic"), _MAPPINGS)
    ),
    case("Resize", 11, lambda b, n: [f(b, n), c([]), c([]), np.array([b, 13])], mode="linear"),
    case("Resize", 13, lambda b, n: [f(b, 2, n), None, c([1, 1, 1 / 3])], mode="linear"),
    case(
        "Resize",
        18,
        lambda b, n: [f(b, 1, 3 * n, 5), None, None, c([3, 7])],
        mode="cubic",
        antialias=1,
        axes=[2, 3],
    ),
    case("Resize", 13, lambda b, n: [u8(b, 1, n, 5), None, c([1, 1, 2.0, 2])], 1, 1, mode="linear"),
    *(
        case(op, opset, lambda b, n, last=last: [f(b, 2, n, 5), c([1, 1, 1.5, last])], mode=mode)
        for op, opset, last in (("Upsample", 9, 2), ("Resize", 10, 0.6))
        for mode in ("nearest", "linear")
    ),
    case("Upsample", 7, image, scales=[1.0, 1.0, 2.0, 3.0]),
    case("GridSample", 16, lambda b, n: [f(b, 2, n, 5), f(b, 3, n, 2)], padding_mode="reflection"),
    case("RoiAlign", 10, regions, output_height=2, output_width=3, spatial_scale=0.8),
    case("RoiAlign", 16, regions, output_height=2, sampling_ratio=2, mode="max"),
    case(
        "MaxRoiPool",
        7,
        lambda b, n: [f(b, 2, n, 6), np.c_[regions(b, n)[:0:-1][0], regions(b, n)[1]].astype("f4")],
        pooled_shape=[2, 3],
    ),
    *(case("NonMaxSuppression", 11, boxes, center_point_box=centred) for centred in (0, 1)),
    case("DFT", 17, lambda b, n: [f(b, n, 1), c(8)], onesided=1),
    case("DFT", 20, lambda b, n: [f(b, n, 2)], inverse=1),
    case("STFT", 17, lambda b, n: [f(b, 3 * n, 1), c(2), w(6), c(6)]),
]
RECURRENT = [
    case("RNN", 7, recurrent(1, 1, 1), 2, hidden_size=3, direction="reverse", activations=["Relu"]),
    *(
        case("GRU", 14, recurrent(3, 2, 1), 2, hidden_size=3, direction="bidirectional", **how)
        for how in ({"clip": 0.7}, {"linear_before_reset": 1})
    ),
    case("LSTM", 7, recurrent(4, 2, 1, 2), 3, hidden_size=3, direction="bidirectional"),
    case(
        "LSTM",
        14,
        lambda b, n: [*recurrent(4, 1, 1, 2)(b, n), w(1, 9)],
        [1, 2],
        hidden_size=3,
        input_forget=1,
        clip=0.9,
        activations=["HardSigmoid", "Tanh", "LeakyRelu"],
        activation_alpha=[0.3, 0.2],
        activation_beta=[0.4],
    ),
]
QUANTIZED = [
    case("QuantizeLinear", 10, lambda b, n: quantized(f(b, n), 0.01, 0)[:2]),
    case("QuantizeLinear", 13, lambda b, n: [f(b, 2, n), c([0.01, 0.5]), c([3, -9], "i1")]),
    case("DequantizeLinear", 21, lambda b, n: [s8(n, 5), f(n, 2), s8(n, 2)], block_size=3),
    case("DynamicQuantizeLinear", 11, lambda b, n: [f(b, n) * (b - 1)], 3),
    case("MatMulInteger", 10, lambda b, n: [u8(b, n, 70), Fixed(s8(70, 5)), u8(), Fixed(s8(5))]),
    case("MatMulInteger", 10, lambda b, n: [u8(b, 2, n), u8(n), None, u8()]),
    case(
        "ConvInteger",
        10,
        lambda b, n: [u8(b, 4, n, 5), Fixed(u8(6, 2, 3, 2)), u8(), c(200, "u1")],
        group=2,
        pads=[1, 0, 2, 1],
    ),
    case(
        "QLinearMatMul",
        10,
        lambda b, n: [
            *quantized(u8(b, n, 9), 0.02, 120),
            *quantized(Fixed(s8(9, 3)), 0.031, 2),
            c(0.1),
            c(99, "u1"),
        ],
    ),
    case(
        "QLinearConv",
        10,
        lambda b, n: [
            *quantized(u8(b, 2, n), 0.02, 120),
            *quantized(Fixed(s8(3, 2, 3)), [0.031, 0.013, 0.017], [0, 0, 0]),
            *(c(0.1), c(99, "u1"), c([5, -900, 70], "i4")),
        ],
        auto_pad="SAME_UPPER",
        strides=[2],
    ),
]
ATTENTION = [
    case(
        "Attention",
        23,
        lambda b, n: [
            f(b, n, 16),
            f(b, n, 8),
            f(b, n, 8, seed=1),
            f(n, n + 3),
            f(b, 2, 3, 4),
            f(b, 2, 3, 4, seed=1),
        ],
        3,
        q_num_heads=4,
        kv_num_heads=2,
        is_causal=1,
    ),
    case(
        "RotaryEmbedding",
        23,
        lambda b, n: [f(b, 2, n, 6), w(20, 2), w(20, 2, seed=2), i(0, 9, b, n)],
        rotary_embedding_dim=4,
        interleaved=1,
    ),
]
CASES = [
    *ELEMENTWISE,
    *REDUCTIONS,
    *NORMALIZATIONS,
    *WINDOWS,
    *INDEXING,
    *RESAMPLING,
    *RECURRENT,
    *QUANTIZED,
    *ATTENTION,
]


@pytest.mark.parametrize("node", CASES, ids=str)
def test_a_node_agrees_with_onnx_runtime_at_every_size(node):
    node.check()


@pytest.mark.parametrize(
    ("op", "target"), [("MatMulInteger", "opencl"), ("NonMaxSuppression", "cpu")]
)
def test_a_node_compiles(op, target):
    next(node for node in CASES if node.op == op).check(target)


def evaluated(model, *arguments):
    names = [x.name for x in model.graph.input]
    return ReferenceEvaluator(model).run(None, dict(zip(names, arguments, strict=True)))


@pytest.mark.parametrize(
    "node",
    [
        case("CumProd", 26, lambda b, n: [f(b, n), c(-1)], exclusive=1),
        case("TensorScatter", 24, lambda b, n: [f(b, 2, n, 3), f(b, 2, 2, 3), i(0, n - 1, b)]),
        case(
            "DeformConv",
            19,
            lambda b, n: [
                f(b, 4, n, 3),
                w(2, 2, 2, 2),
                f(b, 16, n - 1, 2),
                w(2),
                f(b, 8, n - 1, 2),
            ],
            group=2,
            offset_group=2,
        ),
        *(
            case(
                "DequantizePacked",
                29,
                lambda b, n, size=size: [i(0, 120, 2 * size, dtype="u1")],
                format=f"gguf:{name}",
                shape=[2, 32],
            )
            for name, size in {"q4_1": 20, "q5_0": 22, "q8_0": 34, "q8_1": 36}.items()
        ),
    ],
    ids=str,
)
def test_a_newer_node_agrees_with_the_reference_evaluator(node):
    node.check(oracle=evaluated)


@pytest.mark.parametrize(
    "family",
    ["bitcast", "dequantizelinear", "maxunpool", "melweightmatrix", "quantizelinear", "logsoftmax"],
)
def test_a_family_of_onnxs_own_tests_passes(family):
    known = len(node_tests._NodeTestCases)
    import_module(f"{node_tests.__name__}.{family}")  # Importing a family registers its cases.
    cases = [x for x in node_tests._NodeTestCases[known:] if "expanded" not in x.name]
    assert cases
    for test in cases:
        arguments, expected = (
            [
                numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x)
                for x in side
            ]
            for side in test.data_sets[0]
        )
        for result, wanted in zip(compiled(test.model).results(*arguments), expected, strict=True):
            assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), test.name
            np.testing.assert_allclose(result.astype("f8"), wanted.astype("f8"), 1e-3, 1e-7)


def test_integer_sums_are_exact_where_floats_would_round():
    a, b = np.full((1, 4001), 255, "u1"), np.full((4001, 1), -127, "i1")
    node = case("MatMulInteger", 10, lambda *_: [a, Fixed(b), c(0, "u1"), c(126, "i1")])
    assert compiled(node.model(SIZES), "cpu")(a).item() == 4001 * 255 * -253


def test_a_log_softmax_near_zero_keeps_its_digits():
    x = np.array([0, -18], np.float32)
    result = compiled(case("LogSoftmax", 13, lambda *_: [x]).model(SIZES))(x)
    np.testing.assert_allclose(result[0], -np.exp(-18), rtol=1e-5)


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        (case("RandomNormalLike", 7, None, mean=2.0, scale=3.0), 2, 3),
        (case("RandomUniformLike", 7, None, low=1.0, high=2.0), 1.5, 12**-0.5),
        (case("Bernoulli", 15, None), 0.2, 0.4),
        (case("Multinomial", 7, None, sample_size=2), 0.5, 0.5),
    ],
    ids=lambda x: getattr(x, "op", ""),
)
def test_a_random_op_has_its_distribution_and_repeats_only_with_a_seed(node, mean, deviation):
    x = np.full((5000, 2), 0.2, np.float32)
    node = node._replace(inputs=lambda *_: [x])
    seeded = node._replace(attributes={**node.attributes, "seed": 1.0})
    main, repeating = compiled(node.model(SIZES)), compiled(seeded.model(SIZES))
    draws = repeating(x)
    np.testing.assert_allclose([draws.mean(), draws.std()], [mean, deviation], rtol=0.06)
    assert (repeating(x) == draws).all()
    assert (main(x) != main(x)).any()


@pytest.mark.parametrize("op", ["GatherElements", "GatherND"])
def test_an_index_out_of_range_fails_the_call(op):
    node = case(op, 13, lambda b, n: [f(n, 2), np.array([[n, 0]])])
    with pytest.raises(refc.ExecutionError, match="index 7 is out of range"):
        compiled(node.model(SIZES))(*node.arguments(2, 7))


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (case("Pad", 19, lambda b, n: [f(n), c([1, 1])], mode="mirror"), "the mode 'mirror'"),
        (case("Einsum", 12, rows, equation="ij->i"), "does not fit its inputs"),
        (case("MaxPool", 12, image, kernel_shape=[2]), "the 2 spatial dimensions"),
        (case("Resize", 13, lambda b, n: [f(b, n), None, c([2.0])]), "one for each of 2 axes"),
    ],
    ids=lambda x: getattr(x, "op", ""),
)
def test_a_bad_attribute_is_refused_with_its_cause(node, cause):
    with pytest.raises(refc.CompileError, match=f"{node.op} .*{cause}"):
        compiled(node.model(SIZES))


def test_attention_reaches_its_schedule():
    node = case("Attention", 23, lambda b, n: [f(b, 2, n, 16)] * 3, is_causal=1)
    assert 'kind = "attention"' in ir_of(node.model(SIZES), "flow")


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_cumulative_sum_is_a_scan_that_may_be_empty(target):
    node = case("CumSum", 14, lambda b, n: [f(b, n), c(1)])
    node.check(target, [(2, 7), (3, 0)])
    assert "linalg_ext.scan" in ir_of(node.model(SIZES), "flow")


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        (case("NonMaxSuppression", 11, boxes), (0, 3)),
        (case("NonZero", 13, rows), (3, 0)),
        (case("Unique", 11, rows), (0,)),
        (case("RoiAlign", 16, lambda b, n: [f(b, 2, 4, 6), f(n, 4), i(0, b, n)]), (0, 2, 1, 1)),
    ],
    ids=lambda x: getattr(x, "op", ""),
)
def test_nothing_is_found_in_nothing(node, shape):
    assert compiled(node.model(SIZES))(*node.arguments(2, 0)).shape == shape


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_no_indices_can_gather_from_no_rows(target):
    node = case("Gather", 13, lambda b, n: [f(n, 4), i(0, 1, n)])
    node.check(target, [(2, 7), (2, 0)])
