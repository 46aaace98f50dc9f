"""`refc run`."""

import argparse
from os.path import realpath
from pathlib import Path

from refc.cli import calling
from refc.cli.values import as_npy, spell_value
from refc.errors import ArgumentError
from refc.files import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    calling.add_arguments(parser)
    parser.add_argument(
        "--output",
        action="append",
        metavar="@FILE",
        help="save a result as .npy, or print it with -; give it once for each result",
    )


def run(arguments: argparse.Namespace) -> None:
    function, inputs = calling.prepare(arguments)
    places = arguments.output or ["-"] * len(function.outputs)
    if len(places) != len(function.outputs):
        raise ArgumentError(f"{function} needs one --output for each result, not {len(places)}")
    _check_files([Path(place.removeprefix("@")) for place in places if place != "-"])
    for place, result in zip(places, function.results(*inputs), strict=True):
        if place == "-":
            print(spell_value(result))
        else:
            write_atomically(Path(place.removeprefix("@")), as_npy(result))


def _check_files(paths: list[Path]) -> None:
    """Before the call, so that a mistake in one costs no run and leaves none of the others."""
    files = [realpath(path) for path in paths]
    for path in paths:
        if path.is_dir() or not path.parent.is_dir():
            raise ArgumentError("a result cannot be written there", str(path))
        if files.count(realpath(path)) > 1 and not path.is_char_device():
            raise ArgumentError("two results cannot be saved in one file", str(path))
