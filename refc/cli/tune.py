"""`refc tune` searches for faster schedules, and writes a tuning file."""

import argparse
import sys
import time
from pathlib import Path

from refc import options
from refc.cli import calling, stdio
from refc.errors import CompileError
from refc.options.parsing import flags_of, number
from refc.options.targets import apply_thread_flag
from refc.runtime import parameters
from refc.runtime.artifact import MAGIC


def add_arguments(parser: argparse.ArgumentParser) -> None:
    calling.add_arguments(parser, "an MLIR or ONNX file")
    flag = flags_of(parser.add_argument_group("tuning"))
    help = "the tuning file to write, or to go on with (default: the program's, .tuning.json)"
    flag("-o --output FILE", help)
    flag("--seconds SECONDS", "how long to tune (default: 60)", type=number, default=60.0)
    parser.epilog = "Ctrl-C keeps what has been found, and the same command goes on from there."


def run(arguments: argparse.Namespace) -> None:
    start = time.monotonic()
    from refc.inputs import read_program
    from refc.tuning.search import Setting
    from refc.tuning.session import Session

    if isinstance(arguments.device, dict):
        raise CompileError("tune takes one device, which runs all the logical ones; tune for each")
    inputs, output = calling.inputs_for(arguments), _output(arguments)
    stdio.require_apart(arguments, ("tuning file", output))
    contents, name = stdio.read(arguments.program)
    if contents.startswith(MAGIC):
        raise CompileError("an artifact's kernels are final; tune the program it came from", name)
    module = read_program(contents, name)
    del contents  # The text may be most of a large model.
    apply_thread_flag(arguments)
    target = options.target_for(arguments.target, arguments.device)
    sources = parameters.from_flags(arguments.parameters)
    setting = Setting(target, arguments.device or target, arguments, sources)
    session = Session(setting, output, _show)
    try:
        outcomes = session.tune(module, inputs, arguments.function, start, arguments.seconds)
    except KeyboardInterrupt:
        _show(f"interrupted; the same command goes on from what {output} holds")
        raise
    for outcome in outcomes:
        print(outcome)
    print(f"Compile with --tuning={output}")


def _output(arguments: argparse.Namespace) -> Path:
    named = arguments.output or arguments.tuning
    if named == "-":
        raise CompileError("tune needs a file to keep its results in; name one with -o")
    return Path(named or stdio.named_after(arguments.program, ".tuning.json"))


def _show(line: str) -> None:
    print(f"refc: {line}", file=sys.stderr, flush=True)
