import subprocess
import sys

import numpy as np
import pytest

import refc
from tests.with_torch import assert_same, module_of, pytorch


@pytest.fixture
def torch():
    return pytorch()


@pytest.mark.parametrize("pack_weights", [False, True])
def test_modules_that_differ_only_in_weights_share_an_artifact(pack_weights, torch, compiles):
    for _ in range(2):
        model = torch.nn.Linear(8, 4)
        assert_same(torch, refc.jit(model, pack_weights=pack_weights), model, torch.randn(2, 8))
    assert len(compiles) == 1


def test_graphs_that_differ_in_anything_else_do_not(torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    from refc.frontends.torch.fingerprints import Fingerprint

    def digest_of(function, x):
        graph = make_fx(lambda x: function(x), tracing_mode="fake", _allow_non_fake_inputs=True)(x)
        return Fingerprint(graph).digest

    x, one, two = torch.ones(2, 2), torch.ones(2), torch.tensor([1.0, 2.0])
    functions = [lambda x, n=n: x * n for n in (1, 1.0, True, 0.0, -0.0, 1j, one, two)]
    functions += [lambda x: x + 1, lambda x: x.add(1, alpha=2), lambda x: (x + 1, x)]
    functions += [lambda x: (x + 1) - x, lambda x: x - (x + 1)]
    cases = [(function, x) for function in functions]
    cases += [(functions[0], y) for y in (x.t(), x.double(), x[:1], x[1:], x.to("meta"))]
    digests = [digest_of(*case) for case in cases]
    assert len(set(digests) - {None}) == len(cases)
    assert digests == [digest_of(*case) for case in cases]


def test_an_error_and_a_fallback_name_their_own_line_each_time(torch, compiles):
    def first(self, x, at):
        return x[at].histogram(2)

    def second(self, x, at):
        return x[at].histogram(2)

    for forward in (first, second, first):
        fast, line = refc.jit(module_of(torch, forward)), forward.__code__.co_firstlineno + 1
        with (
            pytest.warns(refc.FallbackWarning, match=f"test_frameworks.py:{line}:"),
            pytest.raises(refc.ExecutionError, match=f"test_frameworks.py:{line}:"),
        ):
            fast(torch.ones(3), torch.tensor([7]))
    assert len(compiles) == 2


def test_a_graph_is_not_cached_if_a_rule_adds_a_guard(torch, compiles, monkeypatch):
    from refc.frontends.torch.aten import RULES

    def negate(call, x):
        return -x if call.examples[0].shape[0] > 4 else x

    op = torch.ops.aten.neg.default
    monkeypatch.setitem(RULES, op, RULES[op]._replace(function=negate, parameters={"call": None}))
    for _ in range(2):
        model = module_of(torch, lambda self, x: -x)
        fast = refc.jit(model, dynamic_shapes=[{0: torch.export.Dim.AUTO}])
        assert [fast(torch.ones(n))[0] for n in (6, 3)] == [-1, 1]


def test_torch_compile_is_cached(torch, compiles):
    from refc.frontends.torch.backend import backend

    for _ in range(2):
        torch._dynamo.reset()
        model = torch.nn.Linear(8, 4).requires_grad_(False)
        assert_same(torch, torch.compile(model, backend=backend), model, torch.randn(2, 8))
    assert len(compiles) == 1


def test_jax_is_cached_and_each_program_keeps_its_own_callbacks(compiles):
    import jax

    def function_for(seen):
        return lambda x: (jax.debug.callback(seen.append, x), x * 2)[1]

    seen, x = ([], []), np.float32(3)
    for _ in range(2):
        assert refc.jit(lambda x: x + 1)(x) == 4
    assert len(compiles) == 1
    assert [refc.jit(function_for(own))(x) for own in seen] == [6, 6]
    assert seen == ([3], [3])


def test_the_front_ends_import_no_compiler_by_themselves():
    names = "torch.modules", "torch.backend", "jax.enabling"
    imports = "; ".join(f"import refc.frontends.{name}" for name in names)
    script = f"import sys; sys.path[:] = {sys.path}; {imports}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"xdsl", "numba"} & set(loaded)
