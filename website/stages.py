"""Compiles an example pass by pass, to show what each pass and each lowering makes of it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.machine import ANY_CPU, ANY_GPU
from refc.dialects.core.discovery import import_all
from refc.dialects.core.op import Op, walk
from refc.dialects.core.verifier import verify
from refc.errors import CompileError
from refc.lowering.input.box_scalars import box_scalars
from refc.lowering.linalg.builder import LOWERINGS, Lowering
from refc.lowering.pipeline import PASSES, READ_PHASE, Pass, passes_for, run_passes
from refc.lowering.read import convert_scf, legalize_ops
from refc.lowering.text import parse, parse_as_written, to_text
from website.entries import entries, ops
from website.examples import Example


class Change(NamedTuple):
    example: Example
    before: str
    after: str  # For an example that fails, this is the error.


def _module(example: Example) -> ModuleOp:
    module = parse(example.program, "example.mlir")
    box_scalars(module)
    return module


def _stages(example: Example) -> Iterator[tuple[str, ModuleOp]]:
    module = _module(example)
    yield "", module
    if not any(op.dialect_name() == "stream" for op in walk(module)):  # It is only interpreted.
        for step in run_passes(module, passes_for(ANY_CPU, module)):
            yield step.name, module


def is_written(name: str) -> bool:
    """Returns whether an op's example spells the op out."""
    program = entries()[name].example.program
    return bool(re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", program))


def first_holding(name: str) -> tuple[str, str] | None:
    """Returns the pass that first makes an op that its example does not spell, and the IR then.

    On the way, the op is verified.
    """
    example, op = entries()[name].example, ops()[name]
    for step, module in _stages(example):
        if op in convert_scf.PATTERNS or op in legalize_ops.PATTERNS:  # Reading replaces it.
            return None
        if any(isinstance(found, op) for found in walk(module)):
            if step:
                verify(module)
            return None if is_written(name) else (step, to_text(module))
    if is_written(name):
        return None
    raise ValueError(f"the example of {name} never holds that op")


@cache
def change_by_pass(step: Pass) -> Change:
    example = entries()[step.name].example
    is_reading = step in READ_PHASE  # The IR may not verify yet, so it prints in the generic form.
    module = parse_as_written(example.program, "example.mlir") if is_reading else _module(example)
    target = next(filter(step.suits, (ANY_CPU, ANY_GPU, replace(ANY_CPU, rounds_activations=True))))
    passes = READ_PHASE if is_reading else passes_for(target, module)
    for earlier in passes[: passes.index(step)]:
        earlier.run(module)
    before = to_text(module, generic=is_reading)
    step.run(module)
    return Change(example, before, to_text(module, generic=is_reading))


def lowerings() -> list[Lowering[Any]]:
    import_all("refc.lowering.linalg")
    return sorted(LOWERINGS.values(), key=lambda lowering: lowering.__module__)


def lowering_of(op: type[Op]) -> Lowering[Any] | None:
    import_all("refc.lowering.linalg")
    return next((LOWERINGS[base] for base in op.__mro__ if base in LOWERINGS), None)


@cache
def change_by_lowering(lowering: Lowering[Any]) -> Change:
    """Shows a lowering on the example of the first op that it lowers, or else of a custom call."""
    names = [name for name in entries() if name in ops() and lowering_of(ops()[name]) is lowering]
    for name in [*names, "stablehlo.custom_call"]:
        if not (example := entries()[name].example).runs:
            continue
        module = _module(example)
        # Constants stay as they are written, or their lowerings would have nothing to show.
        kept = PASSES["evaluate-constants"], PASSES["simplify"]
        list(run_passes(module, [x for x in passes_for(ANY_CPU, module, "input") if x not in kept]))
        if any(lowering_of(type(op)) is lowering for op in walk(module)):
            before = to_text(module)
            try:
                list(run_passes(module, [PASSES["convert-to-linalg"]]))
            except CompileError as error:
                return Change(example, before, f"// {error}")
            return Change(example, before, to_text(module))
    raise ValueError(f"no example reaches {lowering.__module__}.{lowering.__name__}")
