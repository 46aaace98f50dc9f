"""Reads the flags that name engines, a program and its inputs, for `diff`, `reduce` and `fuzz`."""

import argparse
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import numpy as np

from refc.cli import calling, stdio
from refc.compiler import flags_from
from refc.conformance.cases import is_binary
from refc.conformance.engines import Engine
from refc.conformance.faults.files import stored_beside
from refc.conformance.faults.program import Program, flattened
from refc.conformance.host_checks import as_arguments_of
from refc.dialects.core.types import TensorType, type_of
from refc.dialects.upstream.func import Func, entry_points, names_of
from refc.elements import Array
from refc.errors import ArgumentError
from refc.inputs import read_program
from refc.options.parsing import REPEATED, flags_of, number
from refc.runtime.module import chosen_function

_DYNAMIC_SIZE = 3  # Random inputs have this size in each dynamic dimension.
_SNIFFED_BYTES = 256  # A flatbuffer, or text in UTF-16, has a zero byte among this many.
# Without these expansions, an engine would not compute what the reference does.
_EXPANDED = re.compile(
    rb"!quant\.|hlo\.rng\b|util\.global|ml_program\.|refc\.|mhlo\.num_replicas = (?!1 )"
)


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    flag = flags_of(parser)
    help = "a device of refc's (default: cpu), xla, iree, a plug-in or a command"
    flag("--engine --target --device NAME", help, **REPEATED)
    flag("--timeout SECONDS", "per run (default: 300)", type=number, default=300)
    flag("--compiler-flags FLAGS", "for refc's own devices", default="")


def add_program_flags(parser: argparse.ArgumentParser) -> None:
    input_help = "as for `refc run` (default: the arrays beside it, or random ones)"
    calling.add_program_flags(parser, "an MLIR or ONNX file", input_help)


def engines(arguments: argparse.Namespace) -> list[Engine]:
    """Returns the engines.

    The reference judges the others, so it is left out if another is named.
    """
    names = [name for name in dict.fromkeys(arguments.engine) if name != "reference"]
    try:
        flags = shlex.split(arguments.compiler_flags)
    except ValueError as error:
        raise ArgumentError(f"in --compiler-flags: {error}") from None
    # A mistake in the flags is reported now, so that it is not taken for the engine's failure.
    flags_from(flags)
    return [Engine(x, arguments.timeout, flags) for x in names or arguments.engine[:1] or ["cpu"]]


def program(arguments: argparse.Namespace) -> Program:
    return named_program(arguments)[0]


def named_program(arguments: argparse.Namespace) -> tuple[Program, str]:
    """Also returns the name that the program's `@main` has in its file."""
    contents, path = stdio.read(arguments.program)
    module = read_program(contents, path)
    public = {function.sym_name: function for function in entry_points(module)}
    function = public[name := chosen_function(list(public), arguments.function)]
    names, _ = names_of(function)
    signature = function.function_type
    [main] = entry_points(flattened(module, function))
    is_same = name == "main" and main.function_type == signature
    given = as_arguments_of(main, _inputs(arguments, main, names))
    return Program(module, given, source=_text_for_peers(contents) if is_same else ""), name


def _text_for_peers(contents: bytes) -> str:
    """Returns the file's text, or nothing if it is binary or has what `flattened` must expand."""
    if is_binary(contents) or b"\0" in contents[:_SNIFFED_BYTES] or _EXPANDED.search(contents):
        return ""
    return bytes(contents).decode("utf-8-sig", errors="replace")


def _inputs(arguments: argparse.Namespace, main: Func, names: list[str]) -> list[Any]:
    if arguments.input or not main.inputs:
        return calling.arguments_of(calling.values_of(arguments.input, "--input"), names)
    for stored, _ in stored_beside(Path(arguments.program)).values():
        return stored
    print("refc: note: no --input is given, so the inputs are random", file=sys.stderr)
    random = np.random.default_rng(0)
    return [_random(random, type_of(x)) for x in main.body.args]


def _random(random: np.random.Generator, type: TensorType) -> Array:
    shape, element = [_DYNAMIC_SIZE if n is None else n for n in type.shape], type.element
    values = random.standard_normal(shape) if element.kind in "fc" else random.integers(0, 2, shape)
    return np.asarray(values).astype(element.dtype)
