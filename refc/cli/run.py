"""`refc run` calls a function, and prints, saves or checks its results."""

import argparse
from collections.abc import Sequence
from functools import partial
from io import BytesIO
from os.path import realpath
from pathlib import Path
from typing import NamedTuple

import numpy as np

from refc.abi.signatures import in_order
from refc.cli import calling, expectations, stdio, values
from refc.elements import Array, storable
from refc.errors import ArgumentError
from refc.files import is_stream, write_atomically
from refc.iree import values as irees_values
from refc.iree.run_flags import RUN_FLAGS
from refc.options.parsing import flags_of, size
from refc.options.spellings import Spelling
from refc.runtime.module import Function


class _File(NamedTuple):
    result: int
    path: Path
    is_appended: bool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    calling.add_arguments(parser)
    calling.add_load_flags(parser)
    flag = flags_of(parser)
    help = "once for each result: @FILE saves it, +FILE appends it, - prints it, and '' drops it"
    flag("--output @FILE", help, action="append")
    flag("--format", "the format to print", choices=("text", "iree"), default="text")
    help = "how many elements of a result to print (default: %(default)s)"
    flag("--most-elements N", help, type=size, default=values.MOST_PRINTED)
    expectations.add_arguments(parser)
    parser.epilog = "It also takes the flags of iree-run-module, and then prints as that does."


def spellings() -> dict[str, Spelling]:
    return RUN_FLAGS


def run(arguments: argparse.Namespace) -> int:
    stdio.require_apart(arguments)
    given = expectations.read(arguments.expect, arguments.loose_types)
    function, inputs = calling.prepare(arguments)
    outputs, names = _outputs(function, arguments), function.output_names
    expected = expectations.in_order_of(given, names)
    files = _files(outputs, arguments)
    results = function.results(*inputs)

    as_iree = arguments.format == "iree"
    spell_value = irees_values.spell_value if as_iree else values.spell_value
    spell = partial(spell_value, most_elements=arguments.most_elements)
    if as_iree:
        print(f"EXEC @{function.name}")
    for position, (output, result) in enumerate(zip(outputs, results, strict=True)):
        if output == "-" and as_iree:
            print(("" if arguments.output else f"result[{position}]: ") + "hal.buffer_view")
        if output == "-":
            print((f"{names[position]}=" if names and not as_iree else "") + spell(result))
    _save(results, files, as_iree)
    if not arguments.expect:
        return 0
    failures = expectations.failures(results, expected, arguments, spell)
    for failure in failures:
        print(f"[FAILED] {failure}")
    if not failures:
        print("[SUCCESS] all function outputs matched their expected values.")
    return int(bool(failures))


def _outputs(function: Function, arguments: argparse.Namespace) -> list[str]:
    """Says where each result goes. If some are given by name, the rest are dropped."""
    count, names = len(function.outputs), function.output_names
    texts = arguments.output or ["" if arguments.expect else "-"] * count
    pairs = [values.split_name(text) if names else (None, text) for text in texts]
    unnamed, named = calling.by_name([values.Given(text, name) for name, text in pairs], names)
    if not named and len(texts) != count:
        raise ArgumentError(f"{function} needs one --output for each result, not {len(texts)}")
    placed = in_order(names, unnamed, named, "output")
    return [placed.get(position, "") for position in range(count)]


def _files(outputs: Sequence[str], arguments: argparse.Namespace) -> list[_File]:
    """Checks the output files before the call, so that a mistake in one costs no run."""
    files = list[_File]()
    for position, output in enumerate(outputs):
        if output in ("-", ""):
            continue
        path, is_appended = Path(output[1:] if output[0] in "@+" else output), output[0] == "+"
        stdio.require_folder_for(path, "a result")
        stdio.require_apart(arguments, ("result", path))
        is_taken = any(realpath(file.path) == realpath(path) for file in files)
        if is_taken and not (is_appended or is_stream(path)):
            cause = "two results cannot be saved in one file, but with +FILE"
            raise ArgumentError(cause, str(path))
        files.append(_File(position, path, is_appended))
    return files


def _save(results: Sequence[Array], files: Sequence[_File], as_iree: bool) -> None:
    contents: dict[str, tuple[Path, list[bytes]]] = {}
    for position, path, is_appended in files:
        if realpath(path) not in contents:
            has_more = is_appended and path.is_file() and not is_stream(path)
            contents[realpath(path)] = path, [path.read_bytes()] if has_more else []
        is_raw = path.suffix != ".npy" if as_iree else path.suffix == ".bin"
        result = results[position]
        contents[realpath(path)][1].append(result.tobytes() if is_raw else as_npy(result))
    for path, parts in contents.values():
        write_atomically(path, *parts)


def as_npy(array: Array) -> bytes:
    np.save(contents := BytesIO(), storable(array))
    return contents.getvalue()
