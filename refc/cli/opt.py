"""`refc opt` runs named passes on a program, and prints its IR."""

import argparse

from refc import options
from refc.cli import stdio
from refc.compiler.steps import Steps, spell
from refc.files import claim
from refc.inputs import read_program
from refc.lowering.pipeline import PIPELINE, named_passes
from refc.options.iree_flags import PRINTING_FLAGS
from refc.options.parsing import NAME_LIST, flags_of
from refc.options.spellings import Spelling


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag = flags_of(parser)
    flag("program", "an MLIR file (default: -)", nargs="?", default="-")
    flag("-o --output FILE", "where to write", default="-")
    help = "the passes to run, in order (default: none, which only verifies and prints)"
    flag("-p --passes NAME,...", help, **NAME_LIST)
    flag("--list-passes", "list the pipeline, and exit")
    options.add_printing_flags(parser)


def spellings() -> dict[str, Spelling]:
    return PRINTING_FLAGS


def run(arguments: argparse.Namespace) -> None:
    if arguments.list_passes:
        for step in PIPELINE:
            print(f"{step.phase:8}{step.name:26}{step.summary}")
        return
    passes = named_passes(arguments.passes)
    module = read_program(*stdio.read(arguments.program), arguments)
    if arguments.output != "-":
        claim(arguments.output, "output")
    with Steps(module, arguments) as steps:
        steps.run(module, passes)
    stdio.write(arguments.output, spell(module, arguments).encode())
