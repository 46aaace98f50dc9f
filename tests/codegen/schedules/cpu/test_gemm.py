"""Each way in which a GEMM reads its factors and stores its results agrees with the reference."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import refc
from refc.abi import processors
from refc.runtime.artifact import Artifact
from tests.codegen.schedules.forcing import artifact_with
from tests.hinted import chosen
from tests.support import assert_close, compiled, exported, lowered, random_array, run

NHWC, NCHW = "NHWC", "NCHW"
DIRECT = "--disable=winograd,split-reductions,store-channels-last"


def arrays(seed, *shapes):
    random = np.random.default_rng(seed)
    return [random_array(random, shape) for shape in shapes]


def assert_uses_and_agrees(switch, instruction_set, function, *arguments):
    text, flags = lowered(function, *arguments), (f"--target-cpu={instruction_set}", DIRECT)
    products = [x for x in chosen(text, "cpu", *flags) if "register-tiles" in x]
    assert products
    assert all(x["register-tiles"] and x[switch] for x in products)
    results = compiled(text, "cpu", *flags).results(*arguments)
    assert_close(results, run(text, *arguments, target="reference"))


def test_images_are_read_in_place_with_any_window(instruction_set):
    random, forms, arguments = np.random.default_rng(0), [], []
    for image, filters, depth in [(NHWC, "OIHW", 90), (NHWC, "HWIO", 19), (NCHW, "OIHW", 3)]:
        sizes = {"N": 2, "H": 13, "W": 11, "C": depth}
        kernel = {"H": 3, "W": random.integers(2, 5), "I": depth, "O": random.choice([37, 64])}
        x = random_array(random, [sizes[name] for name in image])
        w = random_array(random, [kernel[name] for name in filters])
        # Padding times a weight that is not finite gives NaN.
        x.flat[77], w.flat[0], w.flat[-1] = np.inf, np.inf, np.nan
        strides, dilations = random.integers(1, 3, (2, 2)).tolist()
        padding = [(2, -1), (1, 3)]
        forms.append((strides, padding, None, dilations, (image, filters, NHWC)))
        arguments += x, w

    def function(*xs):
        cases = zip(xs[::2], xs[1::2], forms, strict=True)
        return [lax.conv_general_dilated(x, w, *form) for x, w, form in cases]

    assert_uses_and_agrees("indirection", instruction_set, function, *arguments)


def test_padding_need_not_be_zero():
    def function(x, w):
        padded = jnp.pad(x, [(0, 0), (2, 1), (0, 0)], constant_values=1.5)
        layout = "NWC", "OIW", "NWC"
        return [
            lax.conv_general_dilated(padded, w, (2,), "VALID", None, None, layout),
            lax.conv_general_dilated(padded * 2, w, (2,), "SAME", None, None, layout),
        ]

    x, w = arrays(1, (2, 40, 24), (32, 24, 5))
    text = lowered(function, x, w)
    assert_close(run(text, x, w), run(text, x, w, target="reference"))


def test_an_image_may_have_any_size():
    [w] = arrays(2, (32, 20, 3, 3))

    def function(x):
        layout = NHWC, "OIHW", NHWC
        return lax.conv_general_dilated(x, w, (2, 1), [(1, 1)] * 2, None, None, layout)

    text = exported(function, "n, 2 * h, w, 20")
    native, reference = compiled(text, "cpu", DIRECT), compiled(text, "reference")
    for x in arrays(3, (1, 2, 1, 20), (3, 6, 5, 20), (2, 40, 33, 20)):
        assert_close(native(x), reference(x))


def test_few_rows_take_dot_products_with_a_matrix_in_place(instruction_set):
    def function(x, w, y, v):
        return abs(x @ w.T), (y * 2) @ v.T + 1

    arguments = arrays(4, (13, 1600), (131, 1600), (9, 512), (96, 512))
    arguments[0][3, 5], arguments[1][130, 1599], arguments[1][2, 0] = np.inf, np.nan, -np.inf
    assert_uses_and_agrees("dot-products", instruction_set, function, *arguments)


@pytest.mark.parametrize(("rows", "vectors", "depth"), [(1, 4, 64), (3, 1, 3), (4, 3, 50)])
def test_dot_products_take_any_number_of_rows(rows, vectors, depth):
    lanes = processors.INSTRUCTION_SETS[processors.host_instruction_sets()[0]].vector_bytes // 4
    text = exported(lambda x, w: x @ w.T, "m, 160", "n, 160")
    tile = {"tile_rows": rows, "tile_columns": vectors * lanes, "block_depth": depth}
    native = refc.load(artifact_with("cpu", text, product=2, **tile)).main
    for m, n in [(1, 1), (7, 50), (40, 203)]:
        x, w = arrays(5, (m, 160), (n, 160))
        assert_close([native(x, w)], [x @ w.T])


def test_few_rows_read_a_row_major_matrix_in_place(instruction_set):
    arguments = arrays(12, (45, 301), (301, 1024))
    assert_uses_and_agrees("unpacked-panels", instruction_set, jnp.matmul, *arguments)


def test_short_sums_are_finished_in_registers(instruction_set):
    def function(x, w, v, bias):
        y = jnp.clip(x @ w + bias, 0, 6)
        return y, y @ v + x

    arguments = arrays(6, (203, 7), (7, 192), (192, 7), (192,))
    x, w, _, bias = arguments
    assert_uses_and_agrees("inline-tiles", instruction_set, lambda x, w, b: x @ w + b, x, w, bias)
    text = lowered(function, *arguments)
    assert_close(run(text, *arguments), run(text, *arguments, target="reference"))


def test_results_that_lie_along_the_rows_are_transposed_by_squares(instruction_set):
    [w] = arrays(7, (1, 1, 300, 83))

    def function(x, bias):
        y = lax.conv_general_dilated(x, w, (1, 1), "VALID", None, None, (NHWC, "HWIO", NCHW))
        return jnp.maximum(y + bias[:, None, None], 0)

    assert_uses_and_agrees(
        "turned-squares", instruction_set, function, *arrays(8, (3, 7, 7, 300), (83,))
    )


def test_dynamic_blocks_give_the_same_bits_on_any_number_of_threads(monkeypatch):
    [w] = arrays(9, (900, 200))
    artifact = refc.compile_str(exported(lambda x: x @ w, "m, 900"))
    monkeypatch.setattr(processors, "core_count", lambda: 64)
    for x in arrays(10, (5, 900), (131, 900)):
        results = []
        for threads in ("1", "5", "64"):
            monkeypatch.setenv("REFC_THREADS", threads)
            results.append(refc.load(artifact).main(x))
        assert all(y.tobytes() == results[0].tobytes() for y in results)
        assert_close(results[:1], [x @ w])


def test_packed_parameters_share_one_allocation():
    weight = "tensor<70x70xf32>"
    text = f"""func.func @main(%x: {weight}) -> {weight} {{
      %v = flow.tensor.constant #flow.parameter.named<"v"> : {weight}
      %w = flow.tensor.constant #flow.parameter.named<"w"> : {weight}
      %y = stablehlo.dot %x, %v : ({weight}, {weight}) -> {weight}
      %z = stablehlo.dot %y, %w : ({weight}, {weight}) -> {weight}
      return %z : {weight}
    }}"""
    x, v, w = arrays(11, *[(70, 70)] * 3)
    contents, parameters = refc.compile_str(text), {"v": v, "w": w}
    assert_close([refc.load(contents, parameters=parameters).main(x)], [x @ v @ w])
    artifact = Artifact(contents, parameters)
    plan = artifact.plans(artifact.targets["cpu"])["main"]
    first, second = artifact.constants([blob for _, blob in plan.constants])
    assert first.ctypes.data % 64 == 0
    assert second.ctypes.data == first.ctypes.data + first.size
