"""`refc compile` compiles a program to an artifact, or to the IR of a phase."""

import argparse
import sys

from refc import options
from refc.cli import stdio
from refc.options.iree_flags import COMPILE_FLAGS
from refc.options.parsing import flags_of
from refc.options.spellings import Spelling, value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag = flags_of(parser)
    flag("program", "an MLIR file, or - for standard input")
    help = "where to write (default: the program's name with .refc; IR goes to standard output)"
    flag("-o --output FILE", help)
    options.add_product_flags(parser)
    options.add_compiler_flags(parser)
    parser.epilog = "It also takes the flags of iree-compile."


def spellings() -> dict[str, Spelling]:
    """With a flag of IREE's, the output goes to a redirected stdout by default, as IREE's does."""
    implied = () if sys.stdout.isatty() else ("--output=-",)
    return {"o": value("--output")} | {
        name: spelling._replace(implies=implied) if name.startswith("iree-") else spelling
        for name, spelling in COMPILE_FLAGS.items()
    }


def run(arguments: argparse.Namespace) -> None:
    from refc.inputs import compile_program

    *held, name = stdio.read(arguments.program)  # `held.pop` lets a large program be freed.
    output = arguments.output or (
        "-" if arguments.compile_to else stdio.named_after(arguments.program, ".refc")
    )
    stdio.require_apart(arguments, ("IR" if arguments.compile_to else "output", output))
    stdio.write(output, compile_program(held.pop, name, arguments.target or ["cpu"], arguments))
