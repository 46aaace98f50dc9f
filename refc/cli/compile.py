"""`refc compile`."""

import argparse
from os.path import realpath
from pathlib import Path

from refc import options
from refc.cli import streams
from refc.errors import CompileError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", help="an MLIR file, or - for standard input")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="where to write (default: the program's name with .refc; IR goes to standard output)",
    )
    parser.add_argument(
        "--target",
        action="append",
        metavar="NAME",
        help=f"{', '.join(options.TARGETS)} (default: cpu); repeat it for several",
    )
    options.add_phase_flag(parser)
    options.add_compiler_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from refc.compiler import compile_module, read_program

    module = read_program(*streams.read(arguments.program))
    output = arguments.output or _default_output(arguments)
    if output != "-" and realpath(output) == realpath(arguments.program):
        raise CompileError("the output would replace the program; name another with -o", output)
    streams.write(output, compile_module(module, arguments.target or ["cpu"], arguments))


def _default_output(arguments: argparse.Namespace) -> str:
    if arguments.compile_to:
        return "-"
    if arguments.program == "-":
        raise CompileError("a program on standard input needs -o FILE")
    return str(Path(arguments.program).with_suffix(".refc"))
