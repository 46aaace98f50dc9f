"""This is the backend of `torch.compile(model, backend="refc")`, found through an entry point."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state

from refc.errors import ArgumentError
from refc.frontends.torch.cuda import portable_ops
from refc.frontends.torch.decompositions import decompositions
from refc.frontends.torch.graphs import Options
from refc.frontends.torch.partition import compile_graph


def backend(
    graph: fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,  # Inductor's modes are accepted, and change nothing.
) -> Any:
    """Compiles the forward pass, and the backward pass once it is needed."""
    known = [field.name for field in fields(Options)]
    if unknown := set(options or ()) - set(known):
        raise ArgumentError(f"the refc backend takes {', '.join(known)}, not {unknown.pop()}")
    for_training = partial(_compile, options=Options(**options or {}))
    compiler = aot_autograd(
        fw_compiler=for_training,
        inference_compiler=partial(for_training, is_inference=True),
        decompositions=decompositions(),
    )
    # A checkpoint replays its random draws from refc's own keys, not from a CUDA generator.
    with portable_ops(examples), config.patch(graphsafe_rng_functionalization=False):
        return compiler(graph, examples)


def _compile(
    graph: fx.GraphModule, _: Sequence[Any], options: Options, is_inference: bool = False
) -> Any:
    weights = TracingContext.get().fw_metadata.static_input_indices if is_inference else ()
    _describe_saved_draws(graph.graph)
    return make_boxed_func(compile_graph(graph, options, weights, {}))


def _describe_saved_draws(graph: fx.Graph) -> None:
    """Adds the example values that PyTorch omits for the random ops within a checkpoint."""
    for node in graph.nodes:
        if node.target is run_and_save_rng_state:
            state, drawn = sorted(node.users, key=lambda user: user.args[1])
            node.meta = drawn.meta | {"val": (_made_static(state), drawn.meta["val"])}
        elif node.target is run_with_rng_state:
            _made_static(node.args[0])
            (_, op, *args), kwargs = fx.map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
            with TracingContext.get().fake_mode:
                node.meta["val"] = op(*args, **kwargs)


def _made_static(state: fx.Node) -> Any:
    """Gives a generator's state a static size, since no input determines its symbolic one."""
    state.meta["val"] = state.meta["val"].new_empty(int(state.meta["val"].numel()))
    return state.meta["val"]
