"""PyTorch, through torch-mlir: `modules` is `refc.jit`, and `backend` serves `torch.compile`."""

from importlib.util import find_spec

from refc.errors import Error

if not find_spec("torch_mlir"):
    raise Error("refc compiles PyTorch through torch-mlir, which `pip install torch-mlir` installs")
