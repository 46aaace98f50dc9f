"""Compiles the StableHLO that JAX has lowered, with the meaning that XLA gives it."""

from collections.abc import Sequence

from refc.compiler import compile_module, flags_from
from refc.dialects.core.kinds import FLAG
from refc.dialects.core.op import walk
from refc.dialects.stablehlo import Scatter
from refc.frontends.jax.callbacks import Callbacks
from refc.inputs import read_program


def artifact_of(text: str, callbacks: Callbacks, target: str, extra_args: Sequence[str]) -> bytes:
    """Returns an artifact that runs in this process, for as long as `callbacks` lives."""
    module, flags = read_program(text, "<string>"), flags_from(extra_args)
    callbacks.link(module)
    for op in walk(module):
        # XLA drops the whole of a window that lies partly out of bounds, and JAX relies on that.
        if isinstance(op, Scatter):
            op.properties["refc.drops_windows"] = FLAG.encode(True)
    return compile_module(module, [target, *(flags.target or [])], flags)
