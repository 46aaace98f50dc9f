"""`refc explore` compiles a program, and writes a page that shows each phase."""

import argparse
import sys

from refc import options
from refc.cli import calling, stdio
from refc.errors import CompileError
from refc.options.parsing import flags_of, number
from refc.options.targets import apply_thread_flag
from refc.profiling import profile_of
from refc.profiling.timing import Timed
from refc.runtime.artifact import MAGIC
from refc.runtime.module import chosen_function


def add_arguments(parser: argparse.ArgumentParser) -> None:
    calling.add_arguments(parser, "an MLIR or ONNX file")
    flag = flags_of(parser.add_argument_group("the page"))
    flag("-o --output FILE", "default: the program's name with .html")
    flag("--profile", "profile without --input too, on made-up values")
    flag("--seconds SECONDS", "how long to profile (default: 1)", type=number, default=1.0)
    parser.epilog = "With --input, it also runs the program, and shows its profile."


def run(arguments: argparse.Namespace) -> None:
    from refc.compiler import compile_module
    from refc.dialects.upstream.func import entry_points
    from refc.explore.page import page_of
    from refc.explore.recording import Recording
    from refc.inputs import read_program

    targets = options.targets_for(arguments.target, arguments.device)
    if "reference" in targets:
        raise CompileError("reference interprets a program as it is; choose a compiled target")
    contents, name = stdio.read(arguments.program)
    if contents.startswith(MAGIC):
        raise CompileError("an artifact has no IR to explore; name its program instead", name)
    output = arguments.output or stdio.named_after(arguments.program, ".html")
    stdio.require_apart(arguments, ("page", output))
    inputs = calling.inputs_for(arguments)
    module = read_program(contents, name)
    names = [function.sym_name for function in entry_points(module)]
    first = None if "main" in names else next(iter(names), None)
    shown = chosen_function(names, arguments.function or first)  # The page opens at this function.
    recording = Recording(module, contents, name)
    del contents  # The text may be most of a large model.

    runs = arguments.input or arguments.profile
    # Machine code takes most of a compile's time, so it is made only for a profile.
    arguments.compile_to = None if runs else "kernel"
    apply_thread_flag(arguments)
    artifact = compile_module(module, targets, arguments, watcher=recording)
    shapes, profile = [], None
    if runs:
        weights = calling.parameters_of(arguments)
        timed = Timed(artifact, inputs, arguments.function, arguments.device, weights)
        profile = profile_of(timed, arguments.seconds)
        shapes = [x.shape for x in timed.inputs]
    stdio.write(output, page_of(recording.data(shown, shapes, profile)).encode())
    if output != "-":
        print(f"wrote {output}", file=sys.stderr)
