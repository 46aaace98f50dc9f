"""A repeated call does not follow its commands again, and any other still gives its own result."""

import numpy as np
import pytest
from jax import lax

import refc
from refc.runtime.replay import traces
from tests.gpus import compiled_for, device_for
from tests.support import assert_close, lowered, on_xla

TARGETS = ["opencl", "vulkan", "cuda"]
X = np.arange(1, 9, dtype=np.int32)

# The size of its temporary comes from data, and grows from step to step.
GROWING = """
func.func @main(%start: tensor<i32>) -> tensor<i32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %end = stablehlo.constant dense<3000> : tensor<i32>
  %r:2 = stablehlo.while(%n = %start, %total = %zero) : tensor<i32>, tensor<i32> cond {
    %goes_on = stablehlo.compare LT, %n, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %goes_on : tensor<i1>
  } do {
    %size = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
    %all = stablehlo.dynamic_iota %size, dim = 0 : (tensor<1xi32>) -> tensor<?xi32>
    %sorted = "stablehlo.sort"(%all) ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %is_first = stablehlo.compare GT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %is_first : tensor<i1>
    }) {dimension = 0 : i64} : (tensor<?xi32>) -> tensor<?xi32>
    %sum = stablehlo.reduce(%sorted init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<?xi32>, tensor<i32>) -> tensor<i32>
    %more = stablehlo.multiply %n, %three : tensor<i32>
    %new = stablehlo.add %total, %sum : tensor<i32>
    stablehlo.return %more, %new : tensor<i32>, tensor<i32>
  }
  return %r#1 : tensor<i32>
}
"""


def collatz(x):
    """Both its loop and its branch depend on data."""

    def step(carried):
        u, total = carried
        return lax.cond(u[0] % 2 == 0, lambda: u // 2, lambda: 3 * u + 1), total + u[::-1]

    return lax.while_loop(lambda carried: carried[0][0] != 1, step, (x, x))


@pytest.fixture
def followed(monkeypatch):
    """It grows whenever a call follows commands."""
    seen, real = [], traces.advance
    monkeypatch.setattr(traces, "advance", lambda *given: seen.append(1) or real(*given))
    return seen


@pytest.mark.parametrize("target", TARGETS)
def test_a_path_is_followed_once_whatever_the_memory(target, followed):
    main = compiled_for(target, lowered(collatz, X))
    for first in (6, 7, 1):
        for again in range(3):
            x = np.int32([first, *X[1:] + again])
            followed.clear()
            given = refc.asdevicearray(x, device_for(target)) if again == 1 else x
            assert_close(list(map(np.asarray, main(given))), on_xla(collatz, x))
            assert bool(followed) == (again == 0)


@pytest.mark.parametrize("most", [40, 400, traces.MOST_COST])
def test_random_paths_within_any_bound(most, monkeypatch):
    monkeypatch.setattr(traces, "MOST_COST", most)
    main = compiled_for("cuda", lowered(collatz, X))
    for x in np.random.default_rng(most).integers(1, 12, (30, 8), np.int32):
        assert_close(main(x), on_xla(collatz, x))
        assert main._run._traces.cost <= 1.5 * most


@pytest.mark.parametrize("target", TARGETS)
def test_memory_that_grows_within_a_call(target):
    main = compiled_for(target, GROWING)
    for start in (2, 900, 2, 5):
        sizes = [start * 3**k for k in range(9) if start * 3**k < 3000]
        assert main(np.int32(start)) == sum(n * (n - 1) // 2 for n in sizes)
