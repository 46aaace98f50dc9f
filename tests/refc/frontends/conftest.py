"""Fixtures for the tests of PyTorch."""

import tomllib
import warnings
from importlib.metadata import EntryPoint

import pytest

import refc
from tests.with_torch import pytorch


@pytest.fixture
def torch():
    """A fall back is an error, unless the test expects it."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", refc.FallbackWarning)
        yield pytorch()


@pytest.fixture
def compilations(torch, monkeypatch):
    """Grows by one with each."""
    from refc.frontends.torch import compiling

    made, compile_module = [], compiling.compile_module
    monkeypatch.setattr(
        compiling, "compile_module", lambda *xs: made.append(1) or compile_module(*xs)
    )
    return made


@pytest.fixture
def compile(torch, request):
    """`torch.compile`, with the entry point that an install declares."""
    project = tomllib.loads((request.config.rootpath / "pyproject.toml").read_text())["project"]
    [(name, value)] = project["entry-points"]["torch_dynamo_backends"].items()
    if name not in torch.compiler.list_backends():
        torch._dynamo.register_backend(EntryPoint(name, value, "").load(), name)
    torch.compiler.reset()
    return lambda model, **options: torch.compile(model, backend="refc", options=options)
