"""Runs `torch.export` on a function of tensors, which may call any module."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from traceback import StackSummary
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._dynamo.exc import UserError
from torch._export.utils import _collect_all_valid_cia_ops, _get_decomp_for_cia
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import ExportedProgram
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens
from torch.fx.experimental.proxy_tensor import _ModuleStackTracer
from torch.fx.experimental.symbolic_shapes import ConstraintViolationError

from refc.errors import ArgumentError, CompileError, Error
from refc.frontends.torch.cuda import portable_ops
from refc.frontends.torch.decompositions import decompositions
from refc.frontends.torch.effects import unrepeatable
from refc.frontends.torch.sources import LIBRARY_FOLDERS

_BAD_SIZES = (UserError, ConstraintViolationError)
_PLUMBING = *LIBRARY_FOLDERS, contextlib.__file__, "<frozen"


class _Function(nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *inputs: Any) -> Any:
        return self._function(*inputs)


def functional_program(
    function: Callable[..., Any], examples: Sequence[Any], shapes: Sequence[Any], name: str
) -> ExportedProgram:
    """Traces to the ops that `torch.compile` would give.

    `shapes` has each input's dynamic sizes.
    """
    root, dynamic = _Function(function), {"inputs": tuple(shapes)} if any(shapes) else None
    try:
        with torch.no_grad(), portable_ops(examples), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec")  # PyTorch warns about its own code.
            exported = torch.export.export(root, tuple(examples), dynamic_shapes=dynamic)
            # An export would keep ops such as `linear` whole.
            composites = {op: _get_decomp_for_cia(op) for op in _collect_all_valid_cia_ops()}
            # The tokens that order checks and prints would be inputs that no call has.
            return _remove_effect_tokens(exported.run_decompositions(decompositions() | composites))
    except Error:
        raise
    except Exception as error:  # The module's own code may raise anything.
        kind = ArgumentError if isinstance(error, _BAD_SIZES) else CompileError
        raise kind(f"torch.export cannot trace {name}: {error}") from error


@contextlib.contextmanager
def plain_tracer() -> Iterator[None]:
    """Within a traced function, lets the tracer follow any Python that works on its tensors."""
    methods: dict[str, Any] = {"call_module": _call_module, "_filter_traceback_frames": _own_frames}
    # The tracer would lose sight of a tensor's `data`.
    data = property(lambda tensor: tensor.detach(), _set_data)
    with (
        patch.multiple(_ModuleStackTracer, create=True, **methods),
        patch.object(FakeTensor, "data", data),
    ):
        yield


def _call_module(_: Any, module: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
    """Calls a module directly. PyTorch would look for it under the root, which holds none."""
    return forward(*args, **kwargs)


def _own_frames(_: Any, stack: StackSummary) -> StackSummary:
    """Picks the frame that locates an op. PyTorch would keep only functions named `forward`."""
    roots = [n for n, x in enumerate(stack) if (x.filename, x.name) == (__file__, "forward")]
    frames = stack[max(roots, default=0) + 1 :]
    own = [x for x in frames if not x.filename.startswith(_PLUMBING)]
    layers = [x for x in frames if x.name == "forward" and "fx" not in Path(x.filename).parts]
    return StackSummary.from_list((own or layers)[-1:])


def _set_data(tensor: Tensor, value: Tensor) -> None:
    if (tensor.shape, tensor.dtype, tensor.device) != (value.shape, value.dtype, value.device):
        raise unrepeatable("the module gives a tensor's `data` another shape, dtype or device")
    tensor.detach().copy_(value)
