"""Loads an artifact as a module, on one rank or on several."""

import os
from functools import partial

from refc.host.rng import RngCounter
from refc.options import Devices
from refc.runtime.artifact import Artifact
from refc.runtime.module import Module
from refc.runtime.parameters import Sources


def load(
    artifact: bytes | str | os.PathLike[str],
    device: Devices = None,
    parameters: Sources = None,
    *,
    seed: int | None = None,
    copy: bool = True,
) -> Module:
    """Loads an artifact, or a file that holds one. The default device is its first target's.

    `device` may also map the names of the program's logical devices to devices. `parameters`
    is a checkpoint, a mapping of arrays, a list of these, or a mapping from scopes to these.
    With a `seed`, the draws of `stablehlo.rng` are the same after each load. Without `copy`,
    files are mapped and arrays are used where they lie, so none of them may change afterwards.
    """
    return load_opened(Artifact(artifact, parameters, copy), device, seed)


def load_opened(opened: Artifact, device: Devices, seed: int | None = None) -> Module:
    load_one, rng = partial(Module, opened, device), RngCounter.seeded(seed)
    if any(signature.ranks for signature in opened.functions.values()):
        from refc.runtime.ranks import load_on_ranks  # Few programs need its imports.

        return load_on_ranks(opened.functions, load_one, rng)
    return load_one(rng)
