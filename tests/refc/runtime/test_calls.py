"""What a loaded module promises about arguments, results, threads and processes."""

import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import numpy as np
import pytest

import refc
from refc.abi import processors
from refc.examples.__main__ import perceptron
from tests.support import assert_close, compiled, random_array

TARGETS = ("cpu", "reference")
PERCEPTRON = files("refc.examples").joinpath("perceptron.mlir").read_text()
DOUBLE = """
func.func @main(%x: tensor<?x9xf32>) -> (tensor<?x9xf32>, tensor<?x9xf32>) {
  %y = stablehlo.add %x, %x : tensor<?x9xf32>
  return %y, %x : tensor<?x9xf32>, tensor<?x9xf32>
}
"""
X = np.arange(45, dtype=np.float32).reshape(5, 9)


def perceptron_arguments(batch):
    random = np.random.default_rng(batch)
    shapes = (batch, 784), (784, 128), (128,), (128, 10), (10,)
    return [random_array(random, shape) / 8 for shape in shapes]


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize("target", TARGETS)
def test_one_perceptron_serves_every_batch(target):
    main = compiled(PERCEPTRON, target)
    for batch in (3, 0, 1, 257, 16, 1009, 2):
        arguments = perceptron_arguments(batch)
        assert_close([main(*arguments)], [perceptron(*arguments)])


@pytest.mark.parametrize("target", TARGETS)
def test_any_layout_of_an_argument_works(target):
    main = compiled(DOUBLE, target)
    read_only = np.broadcast_to(X[0], X.shape)
    for x in (X[::-2], np.asfortranarray(X), read_only, unaligned(X), X.astype(">f4")):
        np.testing.assert_array_equal(main(x), [2 * x, x])


def test_an_argument_at_an_odd_address_is_read_where_it_lies():
    main, arguments = compiled(PERCEPTRON, "cpu"), perceptron_arguments(5)
    x, *weights = map(unaligned, arguments)
    for batch in (x, np.asfortranarray(x)):
        main(batch, *weights)
        tracemalloc.start()
        result = main(batch, *weights)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < weights[0].nbytes / 2
        assert_close([result], [perceptron(*arguments)])


def test_a_python_number_takes_the_type_of_its_argument_if_it_fits():
    def identity(element):
        type = f"tensor<{element}>"
        text = f"func.func @main(%x: {type}) -> {type} {{ return %x : {type} }}"
        return compiled(text, "reference")

    assert identity("complex<f32>")(1 - 2j) == np.complex64(1 - 2j)
    assert int(identity("i4")(-8)) == -8
    for element, number in (("i4", 8), ("ui2", -1), ("i8", 128), ("f32", 1j), ("i32", 0.5)):
        with pytest.raises(refc.ArgumentError, match=f"must be {element}"):
            identity(element)(number)


def test_native_code_refuses_what_python_would():
    main = compiled(DOUBLE.replace("?", "5"))
    for x in (X, pickle.loads(pickle.dumps(X)), X.view(np.recarray), X.view("f4,")["f0"]):
        assert_close(main(x), [2 * X, X])
    for x in (X.view(np.int32), X[:4], X[:, :8].copy(), X[None], X.ravel(), None, b"", 1.0):
        with pytest.raises(refc.ArgumentError, match="argument 0 of @main must be 5x9xf32"):
            main(x)


@pytest.mark.parametrize("rows", ["?", "70000"])
def test_a_steady_loop_reuses_large_results(rows):
    main, x = compiled(DOUBLE.replace("?", rows)), np.ones((70000, 9), np.float32)
    addresses = set()
    for _ in range(6):
        y, _ = main(x)
        addresses.add(y.ctypes.data)
    assert [address % (2 << 20) for address in addresses] == [0, 0]


@pytest.mark.parametrize("target", TARGETS)
def test_results_are_the_callers_own(target):
    main, x = compiled(DOUBLE, target), X.copy()
    views = [main(x + n)[0][1:].T for n in range(6)]
    main(x)[1][...] = 0
    np.testing.assert_array_equal(x, X)
    np.testing.assert_array_equal(views, [2 * (X + n)[1:].T for n in range(6)])


@pytest.mark.parametrize("target", TARGETS)
def test_sizes_that_do_not_fit_name_the_op(target):
    text = """func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
      %z = stablehlo.add %x, %y : tensor<?xf32>
      return %z : tensor<?xf32>
    }"""
    main = compiled(text, target)
    with pytest.raises(refc.ExecutionError, match=r"<string>:2:7: stablehlo.add needs equal"):
        main(X[0], X[0, :1])
    np.testing.assert_array_equal(main(X[0], X[1]), X[0] + X[1])


@pytest.mark.parametrize("value", [X.astype(np.float64), X.T, X[0], None, "text", [[1], [1, 2]]])
def test_a_wrong_argument_is_named(value):
    with pytest.raises(refc.ArgumentError, match=r"argument 0 of @main must be \?x9xf32"):
        compiled(DOUBLE, "reference")(value)


@pytest.mark.parametrize("threads", ["1", "2", "5"])
def test_calls_from_many_threads_on_any_pool(monkeypatch, threads):
    artifact = refc.compile_str(PERCEPTRON)
    monkeypatch.setenv("REFC_THREADS", threads)
    monkeypatch.setattr(processors, "core_count", lambda: 8)
    main, cases = refc.load(artifact).main, list(map(perceptron_arguments, range(60, 84)))
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda arguments: main(*arguments), cases))
    assert_close(results, [perceptron(*arguments) for arguments in cases])


def test_an_artifact_runs_without_the_compiler_and_after_a_fork(tmp_path):
    (tmp_path / "double").write_bytes(refc.compile_str(DOUBLE))
    script = """if True:
        import os, sys, numpy, refc
        os.environ["REFC_THREADS"] = "2"
        main, x = refc.load(sys.argv[1]).main, numpy.ones((99999, 9), "f4")
        main(x)
        if child := os.fork():
            os.waitpid(child, 0)
        print(main(x)[0].min(), {"numba", "xdsl"} & set(sys.modules), flush=True)
    """
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "double"], text=True
    )
    assert printed == "2.0 set()\n" * 2
