"""These engines run refc itself: on a device, or in the interpreter after one of its passes."""

import sys
from collections.abc import Callable, Sequence
from functools import partial

from refc import __version__
from refc.codegen.machine import ANY_CPU, ANY_GPU
from refc.conformance.engines.recipes import PROGRAM, Recipe, Step
from refc.elements import Array
from refc.errors import ArtifactError
from refc.inputs import compile_str
from refc.lowering.pipeline import PASSES, PIPELINE, named_passes, passes_for, run_passes
from refc.lowering.text import parse, to_text
from refc.options import device_named, target_for
from refc.runtime.loading import load


def is_device(name: str) -> bool:
    """Returns whether `name` is that of a device. A target's name also stands for its device."""
    try:
        device_named(name)
    except ArtifactError:
        return False
    return True


def run(
    device: str, flags: Sequence[str], text: str, arguments: Sequence[Array]
) -> Sequence[Array]:
    artifact = compile_str(text, [target_for(None, device)], extra_args=flags)
    return load(artifact, device)["main"].results(*arguments)


def recipe(device: str, flags: Sequence[str], text: str, arguments: Sequence[Array]) -> Recipe:
    refc, inputs = (
        [sys.executable, "-m", "refc"],
        (f"--input=@arg{n}.npy" for n in range(len(arguments))),
    )
    target = f"--target={target_for(None, device)}"
    steps = [
        Step("compiler", [*refc, "compile", PROGRAM, target, *flags, "-o", "program.refc"]),
        Step("runtime", [*refc, "run", "program.refc", f"--device={device}", *inputs]),
    ]
    return Recipe(f"refc {__version__}", steps)


def after_pass(name: str) -> Callable[[str, Sequence[Array]], Sequence[Array]]:
    named_passes([name])  # This raises an error for an unknown pass.
    return partial(_run_after, name)


def _run_after(name: str, text: str, arguments: Sequence[Array]) -> Sequence[Array]:
    module, wanted = parse(text), PIPELINE[: PIPELINE.index(PASSES[name]) + 1]
    passes = passes_for(ANY_CPU if PASSES[name].suits(ANY_CPU) else ANY_GPU, module)
    list(run_passes(module, [step for step in passes if step in wanted]))
    return run("reference", (), to_text(module), arguments)
