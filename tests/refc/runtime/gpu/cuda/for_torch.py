"""PyTorch's CUDA tensors, given to a loaded function and to the front end.

On the mock, tensors on the CPU pass for CUDA's while refc looks at them.
"""

import copy
from contextlib import contextmanager

import pytest

import refc
from tests.refc.runtime.gpu.cuda.harness import (
    IS_MOCKED,
    PROGRAM,
    Stream,
    X,
    assert_results,
    loaded,
    on_device,
    waits_in,
)
from tests.with_torch import pytorch

torch = pytest.importorskip("torch")
if not (IS_MOCKED or torch.cuda.is_available()):
    pytest.skip("this PyTorch is not built for CUDA", allow_module_level=True)
nn, GPU = torch.nn, "cpu" if IS_MOCKED else "cuda"
on_a_card = pytest.mark.skipif(IS_MOCKED, reason="it needs real CUDA tensors")


@pytest.fixture
def as_cuda(mock):
    """Within its blocks, every tensor is on the GPU, and `stream` is PyTorch's current one."""

    @contextmanager
    def block(stream=0):
        if not IS_MOCKED:
            chosen = torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()
            with torch.cuda.stream(chosen):
                yield
            return
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(mock, "checks_pointers", False)
            patch.setattr(torch.Tensor, "is_cuda", True, raising=False)
            patch.setattr(torch.Tensor, "get_device", lambda _: 0, raising=False)
            patch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: stream, raising=False)
            patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
            yield
            mock.finish()

    return block


@pytest.fixture
def front_end(as_cuda, monkeypatch):
    pytorch()
    if IS_MOCKED:
        from refc.frontends.torch import cuda

        monkeypatch.setattr(cuda, "gpu_of", lambda _: 0)
        real = cuda._ResultType
        monkeypatch.setattr(cuda, "_ResultType", lambda dtype, place, _: real(dtype, place, True))
        monkeypatch.setattr(cuda, "Calls", _with_cuda_tensors(cuda.Calls, as_cuda))
    yield
    torch.compiler.reset()


def _with_cuda_tensors(real, as_cuda):
    class Calls(real):
        def __call__(self, main, arguments):
            with as_cuda():
                tensors = list(map(torch.from_numpy, arguments))
                return super().__call__(main, tensors)

    return Calls


def test_a_function_reads_tensors_where_they_lie(as_cuda, calls):
    main, x = loaded(PROGRAM), torch.tensor(X, device=GPU)
    with as_cuda():
        calls.clear()
        results, array = main(nn.Parameter(x)), refc.asdevicearray(x)
        assert waits_in(calls) == calls["cuMemcpyHtoDAsync"] == calls["cuEventRecord"] == 0
        assert array.memory.pointer == x.data_ptr()
        assert_results(results, X)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "int64", "bool", "complex64"])
def test_views_and_element_types(as_cuda, dtype):
    whole = torch.arange(60.0).reshape(3, 4, 5).to(getattr(torch, dtype)).to(GPU)
    views = [whole, whole.mT, whole[1:, ::2, 1:], whole.ravel()[1:], whole[:0], whole[1, 1, 1]]
    views += [whole[0].expand(2, 4, 5)]
    views += [(whole * 1j).conj(), (whole * 1j).conj().imag] if whole.is_complex() else []
    for view in views:
        expected = view.cpu().to(torch.complex128).resolve_conj().resolve_neg().tolist()
        with as_cuda():
            found = refc.asdevicearray(view).to_host()
        assert found.dtype.name == dtype or view.is_neg()
        assert found.astype(complex).tolist() == expected


def test_a_call_keeps_its_place_on_the_current_stream(device, as_cuda, calls):
    main, x = loaded(PROGRAM), torch.zeros(X.shape, device=GPU)
    first, later, theirs = on_device(X), on_device(X + 1).block_until_ready(), Stream(device)
    for held_up in (theirs, Stream(device, 1)):
        with as_cuda(theirs.handle):
            held_up.hold_up()
            theirs.copy(x.data_ptr(), first.memory.pointer, X.nbytes)
            calls.clear()
            results = main(x)
            assert waits_in(calls) == 0
            theirs.copy(x.data_ptr(), later.memory.pointer, X.nbytes)
            if held_up is not theirs:
                theirs.finish()
            assert_results(results, X)
        theirs.finish()


@on_a_card
def test_a_result_becomes_a_tensor_with_no_copy():
    result = loaded(PROGRAM)(torch.tensor(X, device=GPU))[1]
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(result)
        assert tensor.data_ptr() == result.memory.pointer and tensor.tolist() == (X + X).tolist()
    narrow = torch.arange(5.0, device=GPU).bfloat16()
    assert torch.equal(torch.from_dlpack(refc.asdevicearray(narrow)), narrow)


@on_a_card
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_call_within_a_capture_is_an_error():
    main, x = loaded(PROGRAM), torch.tensor(X, device=GPU)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):  # noqa: SIM117
        with pytest.raises(refc.ExecutionError, match="cannot be captured"):
            main(x)
    assert_results(main(x), X)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv1d(8, 8, 3, padding=1), nn.BatchNorm1d(8)
        self.heads, self.last = nn.Linear(32, 96), nn.RMSNorm(32)

    def forward(self, x):
        x = self.norm(self.convolution(x)) + torch.arange(32, device=x.device) / 32
        parts = self.heads(x).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
        y = self.last(mixed.transpose(1, 2).flatten(2)).clamp(-1, 1)
        return y, y.argmax(-1)


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(6, 16))

    def forward(self, at, row):
        self.rows.index_copy_(0, at, row)
        return self.rows.sum(0)


def assert_alike(found, expected):
    assert all(x.device.type == GPU for x in found)
    torch.testing.assert_close([x.cpu() for x in found], list(expected), atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("way", ["jit", "compile"])
def test_a_module_runs_where_its_tensors_are(front_end, calls, way):
    model = Block().eval()
    placed = copy.deepcopy(model).to(GPU)
    fast = refc.jit(placed) if way == "jit" else torch.compile(placed, backend=_backend())
    with torch.no_grad():
        for step, x in enumerate(torch.randn(4, 2, 8, 32)):
            given = x.to(GPU)
            calls.clear()
            found = fast(given)
            assert calls["cuMemcpyDtoHAsync"] == 0
            assert not step or waits_in(calls) == calls["cuMemcpyHtoDAsync"] == 0
            assert_alike(found, model(x))
    assert calls["cuGraphLaunch"] == 1


def test_gradients(front_end):
    model, x = Block().eval(), torch.randn(2, 8, 32)
    model.convolution = model.norm = nn.Identity()
    placed = copy.deepcopy(model).to(GPU)
    torch.compile(placed, backend=_backend())(x.to(GPU))[0].square().sum().backward()
    model(x)[0].square().sum().backward()
    assert_alike([p.grad for p in placed.parameters()], [p.grad for p in model.parameters()])


def test_a_buffer_is_updated_where_it_lies(front_end):
    model, placed = Cache(), Cache().to(GPU)
    fast, address = refc.jit(placed), placed.rows.data_ptr()
    for n in (4, 0, 4):
        at, row = torch.tensor([n]), torch.randn(1, 16)
        assert_alike([fast(at.to(GPU), row.to(GPU)), placed.rows], [model(at, row), model.rows])
    assert placed.rows.data_ptr() == address


def test_packed_weights_follow_a_change(front_end):
    model, x = nn.Linear(16, 4).requires_grad_(False).to(GPU), torch.randn(3, 16).to(GPU)
    fast = refc.jit(model, pack_weights=True)
    for _ in range(2):
        assert_alike([fast(x)], [model(x).cpu()])
        model.weight.mul_(2)


def test_another_target_is_an_error(front_end):
    with pytest.raises(refc.ArgumentError, match="on cuda:0, so they cannot run on cpu"):
        refc.jit(nn.ReLU(), target="cpu")(torch.ones(3, device=GPU))


def _backend():
    from refc.frontends.torch.backend import backend

    return backend


def test_a_checkpoint_draws_the_same_mask_again(front_end):
    def dropped(x):
        return torch.utils.checkpoint.checkpoint(
            lambda x: nn.functional.dropout(x * x), x, use_reentrant=False
        )

    x = torch.ones(1000, device=GPU, requires_grad=True)
    (y := torch.compile(dropped, backend=_backend())(x)).sum().backward()
    assert torch.equal(x.grad, 2 * y) and 400 < y.count_nonzero() < 600


def test_an_op_with_no_rule_runs_in_pytorch(front_end):
    @torch.library.custom_op("tests::negate", mutates_args=())
    def negate(x: torch.Tensor) -> torch.Tensor:
        return -x

    negate.register_fake(torch.empty_like)
    fast, x = torch.compile(lambda x: negate(x + 1) * 2, backend=_backend()), torch.randn(4, 8)
    with pytest.warns(refc.FallbackWarning, match="tests.negate"):
        assert_alike([fast(x.to(GPU))], [-2 * (x + 1)])
