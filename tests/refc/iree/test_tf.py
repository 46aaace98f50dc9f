import numpy as np
import pytest

import refc
from refc.iree import compiler, runtime
from tests.support import assert_close, random_array
from tests.with_tensorflow import tensorflow

RANDOM = np.random.default_rng(0)
X, LABELS = random_array(RANDOM, (8, 6)), RANDOM.integers(0, 3, 8, np.int32)


@pytest.fixture
def tf():
    return tensorflow()


def loaded(artifact, driver="local-task"):
    context = runtime.SystemContext(config=runtime.Config(driver))
    context.add_vm_module(runtime.VmModule.copy_buffer(context.instance, artifact))
    return context.modules.module


def perceptron(tf):
    class Trainer(tf.Module):
        def __init__(self):
            layers = [tf.keras.layers.Dense(5, "relu"), tf.keras.layers.Dense(3)]
            self.model = tf.keras.Sequential([tf.keras.Input([6]), *layers])
            self.optimizer = tf.keras.optimizers.Adam(0.05)

        @tf.function(input_signature=[tf.TensorSpec([8, 6])])
        def predict(self, x):
            return self.model(x)

        @tf.function(input_signature=[tf.TensorSpec([8, 6]), tf.TensorSpec([8], tf.int32)])
        def learn(self, x, labels):
            with tf.GradientTape() as tape:
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, self.model(x))
                loss = tf.reduce_mean(losses)
            weights = self.model.trainable_variables
            self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
            return loss

        @tf.function(input_signature=[])
        def steps(self):
            return tf.convert_to_tensor(self.optimizer.iterations)

    return Trainer()


def test_training_follows_tensorflow(tf):
    trainer = perceptron(tf)
    module = loaded(compiler.tf.compile_module(trainer, target_backends=["llvm-cpu"]))
    ours = [module.learn(X, LABELS).to_host() for _ in range(20)]
    theirs = [trainer.learn(X, LABELS).numpy() for _ in range(20)]
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    assert ours[-1] < ours[0] / 2
    assert_close([module.steps().to_host()], [np.array(20, np.int64)])
    assert_close([module.predict(X).to_host()], [trainer.predict(X).numpy()], 1e-3)


def accumulator(tf, batch):
    module = tf.Module()
    module.inner = tf.Module()
    module.inner.total, module.scale = tf.Variable(tf.zeros(6)), tf.Variable(2.0)

    @tf.function(input_signature=[tf.TensorSpec([batch, 6])])
    def add(x):
        module.inner.total.assign_add(tf.reduce_sum(x * module.scale, 0))
        return module.inner.total + 1

    module.add = add
    return module


def test_globals_are_named_by_their_paths(tf, tmp_path):
    text = compiler.tf.compile_module(accumulator(tf, 8), tmp_path, import_only=True)
    artifacts = [refc.compile_str(text, ["reference"])] + [
        compiler.tf.compile_saved_model(tmp_path, target_backends=["vmvx"], import_type=kind)
        for kind in ("v2", compiler.tf.ImportType.SIGNATURE_DEF)
    ]
    for module in map(refc.load, artifacts):
        [function] = module
        assert_close([function(X)], [2 * X.sum(0) + 1])
        assert list(refc.state_of(module)) == ["inner.total"]


def test_a_dynamic_batch(tf):
    artifact = compiler.tf.compile_module(accumulator(tf, None), target_backends=["vmvx"])
    module = refc.load(artifact)
    module.add(X[:3])
    assert_close([module.add(X[3:])], [2 * X.sum(0) + 1])


def test_structured_arguments_and_results(tf):
    @tf.function(input_signature=[{"b": tf.TensorSpec([6]), "a": tf.TensorSpec([6])}])
    def both(pair):
        return {"sum": pair["a"] + pair["b"], "difference": [pair["a"] - pair["b"]]}

    module = tf.Module()
    module.both = both
    got = loaded(compiler.tf.compile_module(module, target_backends=["vmvx"])).both(
        {"a": X[0], "b": X[1]}
    )
    assert_close([got["sum"].to_host(), got["difference"][0].to_host()], [X[0] + X[1], X[0] - X[1]])


def test_what_is_refused(tf):
    module = tf.Module()
    module.loose = tf.function(tf.abs)
    for names, message in [
        ([], "no tf.function with an input_signature"),
        (["loose"], "'loose' must be a tf.function with an input_signature"),
        (["absent"], "no function 'absent'"),
    ]:
        with pytest.raises(compiler.CompilerToolError, match=message):
            compiler.tf.compile_module(module, exported_names=names)
