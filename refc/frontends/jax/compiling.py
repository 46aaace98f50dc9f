"""Compiles the StableHLO that JAX has lowered, or finds its artifact in the cache."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from refc.artifact_cache import cached_program
from refc.frontends.jax.callbacks import Callbacks
from refc.options import flags_from

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp


def artifact_of(text: str, callbacks: Callbacks, target: str, extra_args: Sequence[str]) -> bytes:
    """Returns an artifact that runs in this process, for as long as `callbacks` lives."""

    def read(text: str | bytes) -> "ModuleOp":
        from refc.frontends.jax.linking import link  # A warm start needs no compiler.
        from refc.lowering.text import parse

        link(module := parse(text), callbacks.number)
        return module

    flags = flags_from(extra_args)
    reader = f"jax {callbacks.number}" if callbacks.functions else "jax"
    return cached_program(lambda: text, read, reader, [target, *(flags.target or [])], flags)
