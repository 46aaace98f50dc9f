import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_pytrees_go_in_and_out(target):
    def function(params, x, unused, *, shift):
        return {"y": x @ params["w"][0] + shift, "rest": (None, [x.sum()])}

    arguments = {"w": [jnp.ones((3, 2))]}, X, 3
    results = refc.jit(function, target=target)(*arguments, shift=0.5)
    expected = jax.jit(function)(*arguments, shift=0.5)
    assert jax.tree.structure(results) == jax.tree.structure(expected)
    for result, wanted in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(result, np.asarray(wanted), strict=True)


def test_it_traces_once_for_each_kind_of_arguments():
    traced = []

    @refc.jit(target="reference", static_argnames="power")
    def function(x, power):
        traced.append((x.shape, power))
        return x**power

    for x, power in [(X, 2), (X + 1, 2), (X[0], 2), (X, 3), (X, 2)]:
        np.testing.assert_array_equal(function(x, power), x**power)
    assert traced == [((2, 3), 2), ((3,), 2), ((2, 3), 3)]


def test_dtypes_follow_jax():
    function = refc.jit(lambda x, y: x * y, target="reference")
    assert function(X.astype(np.float16), 2.0).dtype == np.float16
    assert function(X.astype(np.float64), 2.0).dtype == np.float32
    with jax.enable_x64():
        assert function(X.astype(np.float64), 2.0).dtype == np.float64


def test_random_keys_pass_through():
    def function(key):
        key, other = jax.random.split(key)
        return key, jax.random.uniform(other, (5,))

    key, numbers = refc.jit(function, target="reference")(jax.random.key(7))
    wanted_key, wanted_numbers = function(jax.random.key(7))
    assert key == wanted_key
    np.testing.assert_array_equal(numbers, wanted_numbers)


def test_an_error_names_the_line_of_python():
    def function(x):
        return jax.ffi.ffi_call("no_such_target", x)(x)

    with pytest.raises(refc.Error, match=r"test_jit\.py:\d+:\d+: .*no_such_target"):
        refc.jit(function)(X)


def test_one_jitted_function_calls_another():
    double = refc.jit(lambda x: 2 * x, target="reference")
    gradient = refc.jit(jax.grad(lambda x: double(x).sum()), target="reference")
    np.testing.assert_array_equal(gradient(X), np.full_like(X, 2))
    assert type(double(X)) is np.ndarray


def test_the_gradient_of_an_integer_has_no_values():
    function = jax.grad(lambda n, x: n * x, (0, 1), allow_int=True)
    void, gradient = refc.jit(function, target="reference")(3, 2.0)
    assert (void.dtype, gradient) == (jax.dtypes.float0, 3)


def test_a_transformation_from_outside_is_refused():
    with pytest.raises(refc.ArgumentError, match="not around it"):
        jax.grad(refc.jit(jnp.sin))(1.0)


@pytest.mark.parametrize(
    "setting", [lambda: jax.threefry_partitionable(False), lambda: jax.enable_x64(True)]
)
def test_it_follows_a_change_of_configuration(setting):
    draw, key = refc.jit(jax.random.uniform, target="reference"), jax.random.key(0)
    first = draw(key)
    with setting():
        assert draw(key) == jax.jit(jax.random.uniform)(key) != first
    assert draw(key) == first


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_window_that_lies_partly_outside_is_dropped_whole(target):
    def put(z, at, windows):
        numbers = jax.lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
        return jax.lax.scatter_add(z, at, windows, numbers, mode="drop")

    def with_gradient(z, at, windows):
        return put(z, at, windows), jax.grad(lambda w: (put(z, at, w) ** 2).sum())(windows)

    random = np.random.default_rng(0)
    at, windows = random.integers(-3, 7, (40, 2), np.int32), np.ones((40, 2, 3), np.float32)
    arguments = np.zeros((5, 6), np.float32), at, windows
    expected = list(map(np.asarray, jax.jit(with_gradient)(*arguments)))
    np.testing.assert_equal(list(refc.jit(with_gradient, target=target)(*arguments)), expected)
    text = jax.jit(put).lower(*arguments).as_text()
    assert refc.load(refc.compile_str(text, [target])).main(*arguments).sum() > expected[0].sum()


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_refs_are_read_and_written(target):
    total = jax.new_ref(jnp.zeros(3))

    @refc.jit(target=target)
    def add(unused, count, x):
        total[...] += x
        count[...] += 1
        return total[...].sum()

    count = jax.new_ref(jnp.int32(0))
    assert [add(X, count, row) for row in X] == [3, 15]
    np.testing.assert_array_equal(total[...], X.sum(0))
    assert count[...] == 2


def test_one_ref_in_two_places_is_refused():
    @refc.jit(target="reference")
    def swap(x, y):
        x[...], y[...] = y[...], x[...]

    x, y = jax.new_ref(1.0), jax.new_ref(2.0)
    swap(x, y)
    assert (x[...], y[...]) == (2, 1)
    with pytest.raises(refc.ArgumentError, match="in two ways"):
        swap(x, x)


@pytest.mark.parametrize(("setting", "x"), [(jax.debug_nans, -1.0), (jax.debug_infs, 0.0)])
def test_the_op_that_gives_a_nan_or_an_infinity_is_found(setting, x):
    function = refc.jit(lambda x: (jnp.log(x) + 1, 3), target="reference")
    with setting(True):
        assert function(1.0) == (1, 3)
        with pytest.raises(FloatingPointError, match="encountered in log"):
            function(x)
    assert not np.isfinite(function(x)[0])


def test_it_runs_eagerly_while_jit_is_disabled():
    function = refc.jit(lambda x: x.at[0, 0].set(9) if x.sum() > 0 else x)
    with jax.disable_jit():
        result = function(X)
    assert type(result) is np.ndarray
    assert result[0, 0] == 9
