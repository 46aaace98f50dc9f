"""Models from TensorFlow's converter, against TFLite's reference kernels."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import refc
from refc import cli
from tests.gpus import missing
from tests.support import assert_close, compiled, random_array
from tests.with_tensorflow import tensorflow

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:tensorflow")

RANDOM = np.random.default_rng(0)
IMAGE = (1, 8, 8, 3)
WEIGHTS = [random_array(RANDOM, s) / 3 for s in ((3, 3, 3, 4), (3, 3, 4, 1), (2, 2, 2, 4), (32, 5))]


@pytest.fixture
def tf():
    if find_spec("tosa_converter_for_tflite") is None:
        missing("tosa-converter-for-tflite is not installed")
    return tensorflow()


def logits(x):
    nn, (plain, depthwise, transposed, dense) = tensorflow().nn, WEIGHTS
    x = nn.relu6(nn.conv2d(x, plain, 2, "SAME") + 0.5)
    x = nn.depthwise_conv2d(x, depthwise, [1] * 4, "SAME")
    x = nn.avg_pool2d(nn.conv2d_transpose(x, transposed, [1, 8, 8, 2], 2, "SAME"), 2, 2, "VALID")
    return tensorflow().reshape(x, [1, -1]) @ dense


def network(x):
    return tensorflow().nn.softmax(logits(x))


def converted(tf, function, shape, integers=None, module=None):
    concrete = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], module)
    if integers:
        samples = random_array(np.random.default_rng(2), (4, *shape))
        sets = tf.lite.OpsSet
        wide = sets.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([x] for x in samples)
        converter.target_spec.supported_ops = [
            wide if integers == "int16" else sets.TFLITE_BUILTINS_INT8
        ]
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(integers)
    return converter.convert()


def on_tflite(tf, model, *inputs):
    """The results of each call."""
    kernels = tf.lite.experimental.OpResolverType.BUILTIN_REF
    interpreter = tf.lite.Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    for x in inputs:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        yield [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]


def test_a_float_model_from_the_command_line(tf, tmp_path):
    model, x = converted(tf, network, IMAGE), random_array(RANDOM, IMAGE)
    (tmp_path / "model.bin").write_bytes(model)
    np.save(tmp_path / "x.npy", x)
    files = [f"--input=@{tmp_path}/x.npy", f"--output=@{tmp_path}/y.npy"]
    assert cli.main(["run", f"{tmp_path}/model.bin", "--target=reference", *files]) == 0
    assert_close([np.load(tmp_path / "y.npy")], *on_tflite(tf, model, x))


def spread_softmax(x):
    """Its logits lie further apart than the table of exponentials reaches."""
    return tensorflow().nn.softmax(8 * x)


@pytest.mark.parametrize(
    ("function", "integers", "target", "steps"),
    [
        (network, "int8", "cpu", 0),
        # For int16, the converter's TOSA does not always round as TFLite does.
        (logits, "int16", "reference", 2),
        (spread_softmax, "int16", "reference", 2),
    ],
)
def test_a_quantized_model(tf, function, integers, target, steps):
    model, limits = converted(tf, function, IMAGE, integers), np.iinfo(integers)
    images = np.random.default_rng(1).integers(limits.min, limits.max, (4, *IMAGE), integers)
    main = compiled(model, target)
    for x, [expected] in zip(images, on_tflite(tf, model, *images), strict=True):
        np.testing.assert_allclose(main(x), expected, rtol=0, atol=steps, strict=True)


def test_the_converters_bytecode(tf):
    model, x = converted(tf, network, IMAGE, "int8"), RANDOM.integers(-128, 127, IMAGE, np.int8)
    command = [sys.executable, "-m", "tosa_converter_for_tflite.cli", "--bytecode"]
    bytecode = subprocess.run(command, input=model, capture_output=True, check=True).stdout
    assert_close(compiled(bytecode, "reference").results(x), *on_tflite(tf, model, x))


def test_variables_loops_and_branches(tf):
    module = tf.Module()
    module.total = tf.Variable(np.ones((3, 4), np.float32))

    def step(i, y, steps):
        return i + 1, tf.tanh(y), steps.write(i, y)

    def function(x):
        module.total.assign_add(x)
        steps = tf.TensorArray(tf.float32, 2, element_shape=x.shape)
        *_, steps = tf.while_loop(lambda i, *_: i < 2, step, (0, module.total * 2, steps))
        y = steps.stack()
        return tf.math.top_k(tf.cond(tf.reduce_sum(x) > 0, lambda: y * 2, lambda: y - 1), 2).values

    model, x = converted(tf, function, (3, 4), module=module), random_array(RANDOM, (3, 4))
    function, inputs = compiled(model, "reference"), [x, -x, x]
    for x, expected in zip(inputs, on_tflite(tf, model, *inputs), strict=True):
        assert_close(function.results(x), expected)


def test_a_cast_truncates(tf):
    main = compiled(converted(tf, lambda x: tf.cast(x * 2, tf.int32), (3,)), "reference")
    assert main(np.float32([-0.75, 0.35, 1.9])).tolist() == [-1, 0, 3]


def test_what_is_refused(tf):
    for function, name in ((tf.round, "round"), (lambda x: x % 0.7, "floor_mod")):
        with pytest.raises(refc.CompileError, match=f"changes the meaning of tfl.{name}"):
            refc.compile_str(converted(tf, function, (2,)))
    model = converted(tf, tf.nn.log_softmax, (2, 4), "int8")
    with pytest.raises(refc.CompileError, match=r"no TOSA for tfl.log_softmax : \(tensor<2x4xi8>"):
        refc.compile_str(model)
    with pytest.raises(refc.CompileError, match="refuses this TFLite model: couldn't parse"):
        refc.compile_str(model[:300])
    with pytest.raises(refc.CompileError, match=r"converter .*\.abs"):
        refc.compile_str(converted(tf, tf.abs, (2, 4), "int8"))
