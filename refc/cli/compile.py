"""`refc compile`."""

import argparse
import sys
from os.path import realpath, splitext
from pathlib import Path

from refc import options
from refc.cli import streams
from refc.errors import CompileError
from refc.iree.compile_flags import COMPILE_FLAGS
from refc.options.spellings import Spelling, value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", help="an MLIR file, or - for standard input")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="where to write (default: the program's name with .refc; IR goes to standard output)",
    )
    options.add_product_flags(parser)
    options.add_compiler_flags(parser)
    parser.epilog = "It also takes the flags of iree-compile."


def spellings() -> dict[str, Spelling]:
    """With one of IREE's own flags, a redirected standard output is the default, as it is there."""
    implied = () if sys.stdout.isatty() else ("--output=-",)
    return {"o": value("--output")} | {
        name: spelling._replace(implies=implied) if name.startswith("iree-") else spelling
        for name, spelling in COMPILE_FLAGS.items()
    }


def run(arguments: argparse.Namespace) -> None:
    from refc.compiler import compile_module, read_program

    module = read_program(*streams.read(arguments.program))
    output = arguments.output or _default_output(arguments)
    _check_files_differ(arguments, output)
    streams.write(output, compile_module(module, arguments.target or ["cpu"], arguments))


def _check_files_differ(arguments: argparse.Namespace, output: str) -> None:
    from refc.runtime.parameters import scope_and_path

    library, weights = arguments.static_library, arguments.export_parameters
    files = {
        "program": arguments.program,
        "output": output,
        "parameters": weights and scope_and_path(weights)[1],
        "static library": library,
        "header": library and splitext(library)[0] + ".h",
    }
    taken = dict[str, str]()
    for what, path in files.items():
        if path and path != "-" and not Path(path).is_char_device():
            if other := taken.get(realpath(path)):
                raise CompileError(f"the {what} would replace the {other}; name another file", path)
            taken[realpath(path)] = what


def _default_output(arguments: argparse.Namespace) -> str:
    if arguments.compile_to:
        return "-"
    if arguments.program == "-":
        raise CompileError("a program on standard input needs -o FILE")
    return str(Path(arguments.program).with_suffix(".refc"))
