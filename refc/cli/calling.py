"""Handles the flags that name a function and its arguments, for `run`, `bench` and `tune`."""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refc import options
from refc.abi.signatures import TensorSpec, bound_arguments
from refc.cli import stdio
from refc.cli.values import Given, read_given, split_name
from refc.errors import ArgumentError
from refc.iree.devices import HOST_DRIVERS, plain_device
from refc.iree.values import as_declared, plain_value
from refc.options.parsing import REPEATED, flags_of, size
from refc.options.targets import add_thread_flag, apply_thread_flag
from refc.runtime import parameters
from refc.runtime.artifact import MAGIC, Artifact
from refc.runtime.loading import load
from refc.runtime.module import Function, function_of


def add_program_flags(parser: argparse.ArgumentParser, what: str, input_help: str) -> None:
    flag = flags_of(parser)
    flag("program", f"{what}, or - for standard input")
    flag("--input VALUE", input_help, **REPEATED)
    flag("--function NAME", "default: main, or the only one")


def add_arguments(
    parser: argparse.ArgumentParser, what: str = "an MLIR or ONNX file, an artifact"
) -> None:
    input_help = (
        "one argument: '2x3xf32=1 2 3 4 5 6', 2x3xf32=0.5 to fill, or @x.npy; NAME=VALUE names it"
    )
    add_program_flags(parser, what, input_help)
    flag = flags_of(parser)
    flag(
        "--loose-types", "read values as IREE does: integers have no sign, and 32 bits serve for 64"
    )
    help = "a safetensors file, an index of shards or their folder; repeat it for several"
    flag("--parameters [SCOPE=]FILE", help, **REPEATED)
    options.add_place_flags(parser)
    add_thread_flag(parser)
    options.add_compiler_flags(parser)


def add_load_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that `prepare` needs beside those of `add_arguments`."""
    flag = flags_of(parser)
    flag("--seed N", "make stablehlo.rng repeatable", type=size)
    flag("--map-files", "map files instead of reading them")


def values_of(texts: Iterable[str], flag: str, is_loose: bool = False) -> list[Given]:
    # What stands before the `=` may be a type in IREE's spelling, as in `xf32=1`, and not a name.
    pairs = (split_name(x) if plain_value(x, is_loose) == x else (None, x) for x in texts)
    return read_given(((name, plain_value(text, is_loose)) for name, text in pairs), flag)


def by_name(
    values: Sequence[Given], names: Sequence[str]
) -> tuple[list[Any], list[tuple[str, Any]]]:
    """Separates the values that have names. The keys of a .npz file count, if any is a name."""
    uses_keys = any(x.key in names for x in values)
    pairs = [(x.name or (x.key if uses_keys else None), x.value) for x in values]
    return [x for name, x in pairs if not name], [(name, x) for name, x in pairs if name]


def arguments_of(values: Sequence[Given], names: Sequence[str]) -> list[Any]:
    return bound_arguments(names, *by_name(values, names))


def declared(values: Sequence[Any], specs: Sequence[TensorSpec], is_loose: bool) -> list[Any]:
    """Converts values to their declared types. Surplus values stay, for the caller to refuse."""
    converted = [
        as_declared(x, spec.dtype) if is_loose and isinstance(x, np.ndarray) else x
        for x, spec in zip(values, specs, strict=False)
    ]
    return [*converted, *values[len(specs) :]]


def inputs_for(arguments: argparse.Namespace) -> Callable[[Function], list[Any]]:
    """Reads the inputs now, so that errors come before the compile, and types them later."""
    inputs = values_of(arguments.input, "--input", arguments.loose_types)

    def typed(function: Function) -> list[Any]:
        ordered = arguments_of(inputs, function.input_names) if inputs else []
        return declared(ordered, function.inputs, arguments.loose_types)

    return typed


def prepare(arguments: argparse.Namespace) -> tuple[Function, list[Any]]:
    inputs = inputs_for(arguments)
    module = load(*to_load(arguments), seed=arguments.seed, copy=not arguments.map_files)
    function = function_of(module, arguments.function)
    return function, inputs(function)


def to_load(
    arguments: argparse.Namespace,
) -> tuple[Path | bytes, options.Devices, parameters.Sources]:
    """Returns the artifact, which is compiled now if need be, its device and its parameters."""
    apply_thread_flag(arguments)
    artifact, device = _artifact(arguments), arguments.device or arguments.target
    if isinstance(device, dict) and arguments.target:
        device = {options.OTHER_DEVICES: arguments.target} | device
    if isinstance(device, str) and device.partition("://")[0] in HOST_DRIVERS:
        device = plain_device(device, Artifact(artifact, copy=False).targets)
    return artifact, _plain(device), parameters_of(arguments)


def parameters_of(arguments: argparse.Namespace) -> parameters.Sources:
    """Returns the parameter files, including the one that the compile has just exported."""
    exported = [arguments.export_parameters] if arguments.export_parameters else []
    return parameters.from_flags([*arguments.parameters, *exported])


def _plain(device: options.Devices) -> options.Devices:
    if isinstance(device, Mapping):
        return {name: plain_device(uri) for name, uri in device.items()}
    return device and plain_device(device)


def _refuse_overrides(arguments: argparse.Namespace) -> None:
    if arguments.tuning or arguments.disable:
        cause = "an artifact's kernels are final; give --tuning and --disable to `refc compile`"
        raise ArgumentError(cause, arguments.program)
    if arguments.export_parameters:
        cause = "weights are exported from a program, not an artifact"
        raise ArgumentError(cause, arguments.program)


def _artifact(arguments: argparse.Namespace) -> Path | bytes:
    if (path := Path(arguments.program)).is_file():
        with path.open("rb") as file:
            if file.read(len(MAGIC)) == MAGIC:
                _refuse_overrides(arguments)
                return path
    *held, name = stdio.read(arguments.program)  # `held.pop` lets a large program be freed.
    if held[0].startswith(MAGIC):
        _refuse_overrides(arguments)
        return held[0]

    from refc.inputs import compile_program

    targets = options.targets_for(arguments.target, _plain(arguments.device))
    return compile_program(held.pop, name, targets, arguments)
