"""Compiles the StableHLO that JAX has lowered, with the meaning that XLA gives it."""

from collections.abc import Sequence

from refc.compiler import compile_for
from refc.dialects.core.kinds import FLAG
from refc.dialects.core.op import walk
from refc.dialects.stablehlo import Scatter
from refc.frontends.jax.callbacks import Callbacks
from refc.lowering.text import parse


def artifact_of(text: str, callbacks: Callbacks, target: str, extra_args: Sequence[str]) -> bytes:
    """Returns an artifact that runs in this process, for as long as `callbacks` lives."""
    module = parse(text)
    callbacks.link(module)
    for op in walk(module):
        # XLA drops the whole of a window that lies partly out of bounds, and JAX relies on that.
        if isinstance(op, Scatter):
            op.properties["refc.drops_windows"] = FLAG.encode(True)
    return compile_for(module, target, extra_args)
