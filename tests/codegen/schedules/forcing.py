"""Compiles with choices of the test's own, so that small programs reach what large ones would."""

from contextlib import contextmanager

import refc
from refc.codegen.choices import Choices
from refc.codegen.overrides import Overrides
from refc.compiler import compile_module, flags_from
from refc.inputs import read_program
from tests.gpus import device_for


def artifact_with(target, text, **wanted):
    """Each choice must be granted in some dispatch."""
    wishes, made = {name.replace("_", "-"): x for name, x in wanted.items()}, []

    class Forced(Overrides):
        @contextmanager
        def choices(self, executable, target, machine):
            made.append(Choices(wishes))
            yield made[-1]

    artifact = compile_module(read_program(text, "test"), [target], flags_from([]), Forced())
    assert [name for name in wishes if not any(x.is_granted(name) for x in made)] == []
    return artifact


def compiled_with(target, text, **wanted):
    device = device_for(target)
    if device.startswith("cuda-emulator"):
        device = "cuda-emulator:4"  # which checks every address
    return refc.load(artifact_with(target, text, **wanted), device).main
