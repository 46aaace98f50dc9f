"""Lowers a graph and compiles it. This imports the whole compiler, so a warm start avoids it."""

from argparse import Namespace
from collections.abc import Mapping, Sequence

from torch import fx
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr

from refc.compiler import compile_module
from refc.dialects.core.kinds import INT
from refc.dialects.upstream.func import Func, entry_points
from refc.frontends.torch.aten import lower
from refc.lowering.parameters import bind_arguments
from refc.lowering.read.normalize_functions import record_donations


def artifact_of(
    graph: fx.GraphModule,
    parameters: Mapping[int, str],
    donations: Mapping[int, int],
    targets: Sequence[str],
    flags: Namespace,
) -> bytes:
    """Compiles a graph, whose inputs in `parameters` are given under those keys as it loads.

    `donations` maps a position among the other inputs to the result that may overwrite it.
    """
    module = lower(graph).module
    [function] = entry_points(module)
    bind_arguments(function, parameters)
    _donate(function, donations)
    return compile_module(module, targets, flags)


def _donate(function: Func, results: Mapping[int, int]) -> None:
    """Donates each argument in `results` to the result that it is mapped to."""
    hints = [
        {"tf.aliasing_output": INT.encode(results[n])} if n in results else {}
        for n in range(len(function.inputs))
    ]
    function.attributes["arg_attrs"] = ArrayAttr(map(DictionaryAttr, hints))
    record_donations(function)
