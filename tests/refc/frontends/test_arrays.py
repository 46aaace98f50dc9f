"""The array library against NumPy, with static sizes and with symbolic ones."""

import ast
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import refc
from refc.compiler import compile_module, flags_from
from refc.dialects.core.types import F32, I64, tensor_type
from refc.frontends import arrays as xp


def compiled(function, *shapes, target="reference"):
    program = xp.Program()
    with program.writing():
        program.locate("model.py", 3, 5)
        inputs = [xp.Array.of(program.add_argument(tensor_type(x, F32))) for x in shapes]
        module = program.finish([function(*inputs).value])
    return refc.load(compile_module(module, [target], flags_from([]))).main


def rows_of(x):
    return xp.iota([x.shape[0]])


def pooled(x):
    padded = np.pad(x, [(0, 0), (1, 1)], constant_values=-np.inf)
    return np.lib.stride_tricks.sliding_window_view(padded, 3, 1)[:, ::2].max(-1)


def added_to_first_two(x):
    result = x.copy()
    np.add.at(result, np.arange(len(x)) % 2, x)
    return result


CASES = {
    "broadcast": (lambda x: x - xp.mean(x, 0) * x.shape[1], lambda x: x - x.mean(0) * x.shape[1]),
    "reshape": (lambda x: x.swap().flatten().unsqueeze(0), lambda x: x.T.reshape(1, -1)),
    "narrow": (lambda x: xp.narrow(x, 1, 1, x.shape[1] // 2, 2), lambda x: x[:, 1::2]),
    "join": (lambda x: xp.concatenate([x, xp.flip(x, [0])], 0), lambda x: np.r_[x, x[::-1]]),
    "pad": (
        lambda x: xp.pad(x, [x.shape[0]], [-1], 7),
        lambda x: np.pad(x, [(0, 0), (len(x), 0)], constant_values=7)[:, :-1],
    ),
    "take": (lambda x: xp.take(x, rows_of(x) / 2, 0), lambda x: x[np.arange(len(x)) // 2]),
    "put": (lambda x: xp.put(x, rows_of(x) % 2, 0, x, xp.SUM.combine), added_to_first_two),
    "take along": (lambda x: xp.take_along(x, xp.sort(x, 0)[1], 0), lambda x: np.sort(x, 0)),
    "top": (lambda x: xp.top_k(x, 2, 0)[0], lambda x: np.sort(x, 0)[:-3:-1]),
    "argmax": (lambda x: xp.arg_extreme(xp.MAX, x, 1), lambda x: x.argmax(1)),
    "accumulate": (lambda x: xp.accumulate(xp.SUM, x, 1), lambda x: x.cumsum(1)),
    "scan": (
        lambda x: xp.scan(lambda a, b: [xp.logaddexp(a[0], b[0])], [x], 1)[0],
        lambda x: np.logaddexp.accumulate(x, 1),
    ),
    "search": (
        lambda x: xp.searchsorted(xp.sort(x.flatten(), 0)[0], x, after_equals=True),
        lambda x: np.searchsorted(np.sort(x, None), x, "right"),
    ),
    "nonzero": (
        lambda x: xp.stack(xp.unravel(xp.flatnonzero(x > 0), x.shape), 1),
        lambda x: np.argwhere(x > 0),
    ),
    "fft": (lambda x: xp.fft(x, 1, "RFFT"), lambda x: np.fft.rfft(x)),
    "inverse fft": (
        lambda x: xp.fft(xp.complex_of(x, x * x), 0, "IRFFT", 2 * x.shape[0] - 2),
        lambda x: np.fft.irfft(x + 1j * x * x, axis=0),
    ),
    "matmul": (lambda x: xp.matmul(x, x.swap()), lambda x: x @ x.T),
    "pool": (lambda x: xp.pool(xp.MAX, x, [xp.Window(3, 2, 1, 1)]), pooled),
    "python's division": (
        lambda x: xp.floor_divide(x, xp.asarray(-0.1, F32)) + xp.mod(x, xp.asarray(-2, F32)),
        lambda x: x // np.float32(-0.1) + x % -2,
    ),
    "cond": (
        lambda x: xp.cond(xp.total(x) > 0, lambda: x * 2, lambda: -x)[0],
        lambda x: x * 2 if x.sum() > 0 else -x,
    ),
    "repeat": (
        lambda x: xp.repeat(x.shape[0], lambda n, y: [y + n.to(F32)], [x])[0],
        lambda x: x + sum(range(len(x))),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_numpy_agrees_for_any_size(name):
    ours, theirs = CASES[name]
    random, for_any_size = np.random.default_rng(0), compiled(ours, [None, None])
    for _ in range(4):
        x = random.integers(-9, 9, (random.integers(2, 6), random.integers(1, 40))).astype("f4")
        for function in (for_any_size, compiled(ours, x.shape)):
            np.testing.assert_allclose(function(x), theirs(x), 1e-5, 1e-4)


def test_what_needs_a_static_size_says_so():
    with pytest.raises(xp.Unsupported, match="the same in every call"):
        compiled(lambda x: xp.unstack(x, 0)[0], [None])


def test_a_symbolic_size_does_not_stretch():
    add = compiled(lambda x, y: x + y, [None], [None])
    with pytest.raises(refc.ExecutionError, match=r"model\.py:3:5"):
        add(np.ones(3, "f4"), np.ones(1, "f4"))


def test_a_check_names_its_line_and_its_numbers():
    def checked(x):
        xp.check(xp.amax(x) < 5, "{0} is too much", xp.amax(x).to(I64))
        return x

    with pytest.raises(refc.ExecutionError, match=r"model\.py:3:5: 7 is too much"):
        compiled(checked, [2], target="cpu")(np.array([1, 7], "f4"))


def test_a_program_that_makes_its_own_key_draws_anew_in_each_call():
    draw = compiled(lambda: xp.Generator(xp.fresh_key()).uniform([50], F32))
    assert not np.array_equal(draw(), draw())


def test_no_import_of_one_module_hides_a_definition_of_another():
    flattened = re.findall(r"\.(\w+) import \*", Path(xp.__file__).read_text())
    assert flattened
    for path in (Path(xp.__file__).with_name(f"{name}.py") for name in flattened):
        module = import_module(f"{xp.__name__}.{path.stem}")
        tree = ast.parse(path.read_text())
        imports = [x for x in tree.body if isinstance(x, ast.Import | ast.ImportFrom)]
        imported = {alias.asname or alias.name for x in imports for alias in x.names}
        for name in vars(module).keys() - imported:
            assert name.startswith("_") or getattr(xp, name) is getattr(module, name), name
