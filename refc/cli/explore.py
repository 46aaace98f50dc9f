"""`refc explore`."""

import argparse
import sys
from os.path import realpath
from pathlib import Path

from refc import options
from refc.cli import calling, streams
from refc.errors import CompileError
from refc.options.parsing import number
from refc.options.places import apply_thread_flag
from refc.profiling import profile_of
from refc.profiling.timing import Timed
from refc.runtime import parameters
from refc.runtime.artifact import MAGIC


def add_arguments(parser: argparse.ArgumentParser) -> None:
    calling.add_arguments(parser, "an MLIR file")
    flag = parser.add_argument_group("the page").add_argument
    flag("-o", "--output", metavar="FILE", help="default: the program's name with .html")
    flag("--profile", action="store_true", help="profile without --input too, on made-up values")
    flag("--seconds", type=number, default=1.0, help="how long to profile (default: 1)")
    parser.epilog = "With --input, it also runs the program, and shows its profile."


def run(arguments: argparse.Namespace) -> None:
    from refc.compiler import compile_module, read_program
    from refc.dialects.func import entry_points
    from refc.explore.page import page_of
    from refc.explore.recording import Recording

    targets = options.targets_for(arguments.target, arguments.device)
    if "reference" in targets:
        raise CompileError("reference interprets a program as it is; choose a compiled target")
    contents, name = streams.read(arguments.program)
    if contents.startswith(MAGIC):
        raise CompileError("an artifact has no IR to explore; name its program instead", name)
    output, inputs = _output(arguments), calling.inputs_for(arguments)
    module = read_program(contents, name)
    shown = _function([f.sym_name for f in entry_points(module)], arguments.function)
    recording = Recording(module, contents, name)
    del contents  # which may be most of a large model

    runs = arguments.input or arguments.profile
    arguments.compile_to = None if runs else "kernel"  # machine code takes most of the time
    apply_thread_flag(arguments)
    artifact = compile_module(module, targets, arguments, watcher=recording)
    shapes, profile = [], None
    if runs:
        weights = parameters.from_flags(arguments.parameters)
        timed = Timed(artifact, inputs, arguments.function, arguments.device, weights)
        profile = profile_of(timed, arguments.seconds)
        shapes = [x.shape for x in timed.inputs]
    streams.write(output, page_of(recording.data(shown, shapes, profile)).encode())
    if output != "-":
        print(f"wrote {output}", file=sys.stderr)


def _function(names: list[str], wanted: str | None) -> str:
    """The one that the page opens at."""
    if wanted is None:
        return "main" if "main" in names or not names else names[0]
    if (name := wanted.removeprefix("@")) not in names:
        raise CompileError(f"there is no function @{name}; the module has @{', @'.join(names)}")
    return name


def _output(arguments: argparse.Namespace) -> str:
    if arguments.program == "-":
        if not arguments.output:
            raise CompileError("a program on standard input needs -o FILE")
        return str(arguments.output)
    output = arguments.output or str(Path(arguments.program).with_suffix(".html"))
    if realpath(output) == realpath(arguments.program):
        raise CompileError("the page would replace the program; name another file", output)
    return output
