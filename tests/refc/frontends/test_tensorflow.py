import numpy as np
import pytest

import refc
from tests.support import assert_close, random_array
from tests.with_tensorflow import tensorflow

X = random_array(np.random.default_rng(0), (4, 3))


@pytest.fixture
def tf():
    return tensorflow()


def jit(function):
    return refc.jit(function, target="reference")


def test_structures_python_values_and_new_shapes(tf):
    shape = tf.constant([-1, 1])

    @tf.function
    def f(batch, *, doubles):
        y = tf.nn.softmax(batch["x"]) * (2 if doubles else 1)
        return {"y": tf.reshape(y, shape), "rest": [None, tf.argmax(y, 1) + batch["n"]]}

    fast = jit(f)
    for x, doubles in ((X, True), (X, False), (tf.constant(X[:2]), False)):
        got, wanted = (g({"x": x, "n": np.int64(5)}, doubles=doubles) for g in (fast, f))
        assert got["rest"][0] is None
        got, wanted = ([r["y"].numpy(), r["rest"][1].numpy()] for r in (got, wanted))
        assert_close(got, wanted)


def test_variables_are_read_and_assigned_in_each_call(tf):
    scale, total, calls = tf.Variable(2.0), tf.Variable(X * 0), tf.Variable(0, dtype=tf.int64)

    @refc.jit
    @tf.function
    def add(x, counter):
        counter.assign_add(1)
        return total.assign_add(scale * x)

    first = add(X, calls)
    scale.assign(-1.0)
    other = tf.Variable(10, dtype=tf.int64)
    add(X, calls), add(X, other)
    assert_close([first.numpy(), total.numpy()], [2 * X, 0 * X])
    assert (calls.numpy(), other.numpy(), scale.numpy()) == (2, 11, -1)


def test_an_assignment_may_be_the_only_result(tf):
    v = tf.Variable([1, 2], dtype=tf.bfloat16)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.bfloat16)])
    def add(x):
        v.assign_add(x)

    assert jit(add)([3, 4]) is None
    assert v.numpy().tolist() == [4, 6]


def test_a_keras_model_updates_its_statistics(tf):
    layers = tf.keras.layers
    model = tf.keras.Sequential([layers.Dense(2), layers.BatchNormalization(momentum=0.5)])
    fast = jit(model)
    fast(X, training=True)
    assert np.all(model.layers[1].moving_mean.numpy() != 0)
    assert_close([fast(X).numpy()], [model(X).numpy()])


def test_the_gradient_of_a_loop_and_a_call_from_a_function(tf):
    @tf.function
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            _, y = tf.while_loop(
                lambda i, _: i < 3, lambda i, y: (i + 1, tf.sin(y)), (0, x), maximum_iterations=3
            )
        return tape.gradient(y, x)

    inner = jit(slope)
    assert_close([jit(tf.function(lambda x: -inner(x)))(X).numpy()], [-slope(X).numpy()])


def test_each_call_draws_new_numbers(tf):
    draw = jit(tf.function(lambda: [tf.random.uniform([500]), tf.random.uniform([500])]))
    numbers = np.array([draw(), draw()])
    assert np.unique(numbers).size > 1990
    assert abs(numbers.mean() - 0.5) < 0.05


def test_what_is_refused(tf):
    size = tf.Variable(2)
    with pytest.raises(refc.CompileError, match="must be a compile-time constant"):
        jit(tf.function(lambda x: tf.tile(x, [size, 1])))(X)
    with pytest.raises(refc.CompileError, match="AsString"):
        jit(tf.function(lambda x: tf.strings.length(tf.strings.as_string(x))))(X)
    with pytest.raises(refc.ArgumentError, match="not a RaggedTensor"):
        jit(tf.function(tf.abs))(tf.ragged.constant([[1], []]))
    with pytest.raises(refc.ArgumentError, match="GradientTape inside"), tf.GradientTape():
        jit(tf.function(tf.abs))(X)
