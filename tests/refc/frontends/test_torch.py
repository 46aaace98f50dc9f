"""`refc.jit` and the backend of `torch.compile` give PyTorch's own results."""

import tracemalloc
import warnings
from dataclasses import dataclass

import pytest

import refc
from tests.with_torch import assert_same, module_of


@dataclass
class Box:
    contents: object


def test_arguments_and_results_may_be_nested(torch, compilations):
    def forward(self, batch, *, factor=1):
        x, [y] = batch["x"], batch["rest"]
        return {"sum": x + y * factor, "rest": (None, "text", Box([x.bfloat16(), x > 0]))}

    fast = refc.jit(module_of(torch, forward), target="reference")
    x, y = torch.randn(2, 3, 3)
    for other, factor in ((x, 2), (y.T, 2), (y, 3)):
        results = fast({"x": x, "rest": [other]}, factor=factor)
        torch.testing.assert_close(results["sum"], x + other * factor)
    assert results["rest"][:2] == (None, "text")
    torch.testing.assert_close(results["rest"][2].contents, [x.bfloat16(), x > 0])
    assert len(compilations) == 2


@pytest.mark.parametrize("packs", [False, True])
def test_changed_weights_are_seen(torch, compilations, packs):
    model, x = torch.nn.Sequential(torch.nn.Linear(3, 4)), torch.randn(2, 3)
    fast, weights = refc.jit(model, target="reference", pack_weights=packs), model[0].weight
    changes = [
        lambda: None,
        lambda: weights.detach().mul_(2),
        lambda: weights.data[1, 2].fill_(5),
        lambda: model.load_state_dict({"0.weight": x[[0, 1, 0, 1]], "0.bias": torch.ones(4)}),
        lambda: setattr(model[0], "weight", torch.nn.Parameter(torch.randn(3, 4).T)),
    ]
    for change in changes:
        change()
        for _ in range(2):
            assert_same(torch, fast, model, x)
    assert len(compilations) == 1
    for _ in range(4):  # packed ones now become arguments
        model[0].bias.data += 1
        assert_same(torch, fast, model, x)
    assert len(compilations) == 1 + packs
    model[0] = torch.nn.Linear(3, 2)
    assert_same(torch, fast, model, x)


def test_tensors_that_are_no_parameters_are_followed_too(torch):
    captured, x = torch.ones(2, 3)
    model = module_of(torch, lambda self, x: x * self.plain + captured, plain=torch.ones(3))
    fast = refc.jit(model, target="reference")
    assert_same(torch, fast, model, x)
    captured += 1
    assert_same(torch, fast, model, x)
    model.plain = torch.randn(3)
    assert_same(torch, fast, model, x)


def test_a_small_transformer_on_the_cpu(torch):
    model = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    mask = torch.tensor([[False, False, True]])
    assert_same(torch, refc.jit(model), model, torch.randn(1, 3, 8), src_key_padding_mask=mask)


def test_by_default_any_write_to_a_large_weight_is_seen(torch):
    model, tokens = torch.nn.Embedding(1024, 512), torch.tensor([5])
    fast = refc.jit(model, target="reference")
    fast(tokens)
    model.weight.data[5, 7] = 0
    assert_same(torch, fast, model, tokens)


def test_a_large_weight_that_is_rewritten_through_its_data_is_seen(torch):
    from refc.frontends.torch.weights import Snapshot

    weight = torch.ones(1024, 1024).T
    snapshot = Snapshot([weight], [weight.numpy()])
    assert snapshot.matches([weight])
    weight.data *= 2
    assert not snapshot.matches([weight])


def test_a_cache_is_updated_in_place(torch, monkeypatch):
    def forward(self, rows, at):
        self.cache[at] = self.project(rows)
        return self.cache.sum(0)

    cache, project = torch.nn.Buffer(torch.zeros(4, 8)), torch.nn.Linear(3, 8)
    model, rows = module_of(torch, forward, cache=cache, project=project), torch.randn(2, 1, 3)
    fast = refc.jit(model)
    fast(rows[0], torch.tensor([1]))
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "copy_", lambda *_: pytest.fail("it was copied"), raising=False)
        total = fast(rows[1], torch.tensor([-1]))
    torch.testing.assert_close(model.cache[1::2], project(rows[:, 0]))
    torch.testing.assert_close(total, model.cache.sum(0))
    with pytest.raises(refc.ExecutionError, match=r"test_torch.py:\d+.*out of range"):
        fast(rows[0], torch.tensor([4]))


def test_an_argument_may_be_written_unless_it_overlaps_another(torch):
    fast = refc.jit(module_of(torch, lambda _, x, y: x.add_(y) * y), target="reference")
    x, y = torch.ones(2, 3)
    assert fast(x, y).tolist() == x.tolist() == [2, 2, 2]
    with pytest.raises(refc.ArgumentError, match="shares its memory"):
        fast(x, x)


def test_one_program_serves_the_dynamic_sizes_that_its_trace_holds_for(torch, compilations):
    def forward(self, x):
        y = self.layer(x).reshape(-1, 2) * x.shape[1] ** -0.5
        return y if x.shape[1] > 1 else -y, x.shape[0] + 1

    model = module_of(torch, forward, layer=torch.nn.Linear(3, 4))
    shapes = {"x": {0: torch.export.Dim("batch", max=8), 1: torch.export.Dim.DYNAMIC}}
    fast = refc.jit(model, target="reference", dynamic_shapes=shapes)
    for batch, length, count in ((2, 2, 1), (3, 5, 1), (3, 1, 2), (8, 1, 2)):
        assert_same(torch, fast, model, torch.randn(batch, length, 3))
        assert len(compilations) == count
    with pytest.raises(refc.ArgumentError, match="9"):
        fast(torch.randn(9, 2, 3))


def test_nans_and_unsigned_bytes(torch):
    def forward(self, x, u):
        of_nan = x.argmax(1), x.min(1), x.clamp(-1, 1), x.isfinite(), x.sort(stable=True)
        return of_nan, (0 * x).reciprocal(), u * 1.5, u.sum(), u // 3, u.sort()[0], u.long() ** 2

    x, model = torch.randn(3, 5), module_of(torch, forward)
    x[0, 1] = x[1, 3] = torch.nan
    u = torch.tensor([200, 3, 255, 128], dtype=torch.uint8)
    assert_same(torch, refc.jit(model, target="reference"), model, x, u)


def test_what_cannot_be_compiled_says_why(torch):
    def refusal(forward, *arguments, **options):
        with pytest.raises(refc.Error) as caught:
            refc.jit(module_of(torch, forward), **options)(*arguments)
        return str(caught.value)

    x = torch.ones(3)
    assert "cannot trace Model" in refusal(lambda _, x: x if x.sum() > 0 else -x, x)
    assert "not a ndarray" in refusal(lambda _, x: x, x.numpy())
    assert "names y" in refusal(lambda _, x: x, x, dynamic_shapes={"y": None})
    assert "not static_argnums" in refusal(lambda _, x: x, x, static_argnums=0)


def test_torch_compile_follows_new_shapes_and_weights(torch, compile):
    def forward(self, x):
        y = self.layer(x).relu()
        return y, y[1:].T, x.T * x.shape[0], x[1]

    model = module_of(torch, forward, layer=torch.nn.Linear(3, 4))
    fast = compile(model, target="reference", pack_weights=True)
    with torch.no_grad():
        for batch in (2, 5, 7):
            assert_same(torch, fast, model, x := torch.randn(batch, 3))
            model.layer.weight += 1
        assert [y.stride() for y in fast(x)] == [y.stride() for y in model(x)]
        whole, part, _, row = fast(x)
    assert (part.data_ptr(), row.data_ptr()) == (whole[1].data_ptr(), x[1].data_ptr())


def test_torch_compile_gives_the_gradients_of_attention(torch, compile):
    def loss(query, key, mask):
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(query, key, key * 2, mask, enable_gqa=True).square().sum()

    tensors = [torch.randn(1, heads, 3, 8, requires_grad=True) for heads in (4, 2)]
    mask = torch.ones(3, 3, dtype=torch.bool).tril(-1)  # the first row sees nothing
    values = [f(*tensors, mask) for f in (compile(loss, target="reference"), loss)]
    torch.testing.assert_close(*values)
    torch.testing.assert_close(*(torch.autograd.grad(value, tensors) for value in values))


def test_sizes_may_depend_on_the_data(torch, compilations):
    def forward(self, x):
        kept = x[x > 0]
        return kept * 2, kept.shape[0], x.nonzero().T

    model = module_of(torch, forward)
    fast = refc.jit(model, target="reference")
    for x in (torch.randn(3, 4), torch.zeros(3, 4), torch.ones(3, 4)):
        assert_same(torch, fast, model, x)
    assert len(compilations) == 1


def test_cond_takes_either_branch(torch, compile):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: self.layer(x), lambda x: x.cos(), (x,))

    model = module_of(torch, forward, layer=torch.nn.Linear(3, 3))
    for fast in (refc.jit(model, target="reference"), compile(model, target="reference")):
        for x in (torch.ones(2, 3), -torch.ones(2, 3)):
            assert_same(torch, fast, model, x)


def test_a_float_that_changes_is_an_input(torch, compile, compilations):
    def scaled(x, rate):
        return x * (rate / 3)

    fast = compile(scaled, target="reference")
    for rate in (0.5, 0.25, 1.7, -3.0):
        assert_same(torch, fast, scaled, torch.randn(4), rate)
    assert len(compilations) == 2


@pytest.mark.parametrize("name", ["AdamW", "SGD"])
def test_an_optimizer_steps(torch, compile, name):
    weights = [torch.nn.Parameter(torch.linspace(-1, 1, 6)) for _ in range(2)]
    ours, theirs = (getattr(torch.optim, name)([x], lr=0.1) for x in weights)
    steps = compile(ours.step, target="reference"), theirs.step
    for _ in range(3):
        for weight, step in zip(weights, steps, strict=True):
            weight.grad = 2 * weight.detach()
            step()
    torch.testing.assert_close(*weights)


def test_a_weight_at_an_odd_address_is_not_copied(torch):
    model, x = torch.nn.Linear(256, 512), torch.randn(1, 256)
    odd = torch.frombuffer(bytearray(1 + 4 * 256 * 512), dtype=torch.float32, offset=1)
    model.weight.data = odd.view(512, 256).copy_(model.weight.data)
    fast = refc.jit(model)
    assert_same(torch, fast, model, x)
    tracemalloc.start()
    fast(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < odd.nbytes / 4


@pytest.mark.parametrize(
    "forward",
    [lambda _, x: x.as_strided((2, 2), (1, 2), 1) * 1, lambda _, x: x.reshape(-1).add_(1)],
)
def test_strides_count_where_they_change_the_answer(torch, forward):
    warnings.simplefilter("ignore", refc.FallbackWarning)  # for elements outside the view
    model = module_of(torch, forward)
    fast = refc.jit(model, target="reference")
    for view in (lambda x: x[:3], lambda x: x[:3].T, lambda x: x[1:], lambda x: x[::2]):
        ours, theirs = (torch.arange(12.0).view(4, 3) for _ in "ab")
        torch.testing.assert_close([fast(view(ours)), ours], [model(view(theirs)), theirs])


def test_jit_runs_an_op_whose_check_has_an_effect_token(torch):
    class Solves(torch.nn.Module):
        def forward(self, a, b):
            return torch.linalg.solve(a, b)

    solve, b = refc.jit(Solves(), target="reference"), torch.tensor([2.0, 4.0])
    torch.testing.assert_close(solve(2 * torch.eye(2), b), torch.tensor([1.0, 2.0]))
    with pytest.raises(refc.Error, match="singular"):
        solve(torch.zeros(2, 2), b)


def test_memory_is_prefaulted_only_for_what_is_packed_and_nothing_outlasts_the_trace(torch):
    import threading
    import tracemalloc

    from refc.frontends.torch.prefaulting import packed_bytes, prefaulting

    tied = torch.nn.Linear(8, 4)
    assert packed_bytes(torch.nn.Sequential(torch.nn.Embedding(9, 8), tied, tied)) == 8 * 4 * 4
    threads = threading.active_count()
    tracemalloc.start()
    try:
        with pytest.raises(KeyError), prefaulting(64 << 20):
            raise KeyError
        assert tracemalloc.get_traced_memory()[0] < 1 << 20
    finally:
        tracemalloc.stop()
    assert threading.active_count() == threads
