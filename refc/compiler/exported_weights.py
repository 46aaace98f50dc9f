"""This module writes the safetensors file that `--export-parameters` asks for."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from refc.elements import Array
from refc.errors import ArgumentError, CompileError
from refc.lowering.input.extract_weights import named_keys
from refc.options.files import scope_and_path
from refc.runtime import safetensors


@contextmanager
def exporting_weights(module: ModuleOp, flags: Namespace) -> Iterator[dict[str, Array]]:
    """Gives a place for `extract-weights` to fill, and writes it if the compile succeeds."""
    weights: dict[str, Array] = {}
    path = flags.export_parameters and scope_and_path(flags.export_parameters)[1]
    if path:
        _refuse_to_overwrite(path, named_keys(module))
    yield weights
    if path:
        safetensors.write(Path(path), weights)


def _refuse_to_overwrite(path: str, needed: set[str]) -> None:
    """Protects the weights of a program that exported them before, and has no other copy."""
    if needed and os.path.isfile(path):
        with suppress(ArgumentError):  # A file of another format holds no weights.
            held = safetensors.Tensors(path, what="exported parameters").entries.keys()
            if lost := needed & held:
                cause = f'this file holds the parameter "{min(lost)}", which the program needs'
                raise CompileError(f"{cause}; export to another file", path)
