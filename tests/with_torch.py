"""PyTorch and torch-mlir, for the tests that need them."""

from importlib.util import find_spec

from tests.gpus import missing


def pytorch():
    if not (find_spec("torch") and find_spec("torch_mlir")):
        missing("the `torch` extra is not installed")
    import torch

    torch.manual_seed(0)
    return torch
