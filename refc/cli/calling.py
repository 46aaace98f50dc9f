"""What `run` and `bench` share: the flags that name a function and its arguments."""

import argparse
from pathlib import Path

from refc import options
from refc.cli import streams
from refc.cli.values import read_value
from refc.elements import Array
from refc.errors import ArgumentError
from refc.runtime import parameters
from refc.runtime.artifact import MAGIC
from refc.runtime.module import Function, Module, load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", help="an MLIR file, an artifact, or - for standard input")
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="VALUE",
        help="one argument: '2x3xf32=1 2 3 4 5 6', 2x3xf32=0.5 to fill, or @x.npy",
    )
    parser.add_argument("--function", metavar="NAME", help="default: main, or the only one")
    parser.add_argument(
        "--parameters",
        action="append",
        default=[],
        metavar="[SCOPE=]FILE",
        help="a safetensors file of named parameters; repeat it for several",
    )
    options.add_place_flags(parser)
    options.add_compiler_flags(parser)


def prepare(arguments: argparse.Namespace) -> tuple[Function, list[Array]]:
    inputs = list(map(read_value, arguments.input))  # first, since a compile takes longer
    module = _load(arguments)
    functions = list(module)
    if arguments.function is None and len(functions) == 1:
        return functions[0], inputs
    try:
        return module[(arguments.function or "main").removeprefix("@")], inputs
    except ArgumentError as error:
        raise ArgumentError(f"{error}; choose one with --function") from None


def _load(arguments: argparse.Namespace) -> Module:
    device = arguments.device or arguments.target
    if isinstance(device, dict) and arguments.target:
        device = {options.OTHER_DEVICES: arguments.target} | device
    return load(_artifact(arguments), device, parameters.from_flags(arguments.parameters))


def _artifact(arguments: argparse.Namespace) -> Path | bytes:
    if (path := Path(arguments.program)).is_file():
        with path.open("rb") as file:
            if file.read(len(MAGIC)) == MAGIC:
                return path  # to be mapped, not read
    contents, name = streams.read(arguments.program)
    if contents.startswith(MAGIC):
        return contents

    from refc.compiler import compile_module, read_program

    module = read_program(contents, name)
    del contents  # which may be most of a large model
    return compile_module(
        module, options.targets_for(arguments.target, arguments.device), arguments
    )
