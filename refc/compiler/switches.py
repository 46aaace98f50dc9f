"""This module applies the flags that adjust a compile: `--disable`, `--tuning` and pass options."""

from argparse import Namespace
from collections.abc import Sequence

from refc.codegen import tuning_file
from refc.codegen.overrides import Overrides
from refc.codegen.schedules import cpu, gpu
from refc.codegen.schedules.selection import switches_of
from refc.elements import Array
from refc.errors import CompileError
from refc.lowering.pipeline import ON_REQUEST, OPTIMISES, PIPELINE, Pass
from refc.options.files import scope_and_path

# `--disable` takes these names, which `docs/tuning.md` describes.
OPTIMISING_PASSES = [step.name for step in PIPELINE if step.role is OPTIMISES]
SCHEDULE_SWITCHES = switches_of([*cpu.SCHEDULES, *gpu.SCHEDULES])


def overrides_for(flags: Namespace) -> Overrides:
    for name in flags.disable:
        if name not in (*OPTIMISING_PASSES, *SCHEDULE_SWITCHES):
            known = f"passes {', '.join(OPTIMISING_PASSES)}; or {', '.join(SCHEDULE_SWITCHES)}"
            raise CompileError(f"unknown optimisation {name!a:.80}; choose from the {known}")
    entries = [] if flags.tuning is None else tuning_file.read(flags.tuning)
    return Overrides(entries, flags.disable, flags.tuning)


def as_flags_say(passes: Sequence[Pass], flags: Namespace, weights: dict[str, Array]) -> list[Pass]:
    """Gives the passes their options, adds those that flags request, and drops disabled ones.

    If weights are to be exported, `extract-weights` will move them into `weights`.
    """
    options: dict[str, dict[str, object]] = {}
    if flags.demote_i64_to_i32 or flags.demote_f64_to_f32:
        options["demote"] = {"i64": flags.demote_i64_to_i32, "f64": flags.demote_f64_to_f32}
    if flags.export_parameters:
        scope, _ = scope_and_path(flags.export_parameters)
        least = flags.export_parameters_minimum_size
        options["extract-weights"] = {"into": weights, "scope": scope, "least_bytes": least}
    if flags.const_eval_budget is not None:
        options["evaluate-constants"] = {"budget": flags.const_eval_budget}
    disabled = set(flags.disable)
    if "fuse-attention" in disabled:  # The name stands for both ways to fuse attention.
        disabled.add("fuse-running-softmax")
    if "fuse-loops" in disabled:
        disabled.add("fuse-tiny-loops")
    return [
        step.with_options(**options.get(step.name, {}))
        for step in PIPELINE
        if (step.name in options if step.role is ON_REQUEST else step in passes)
        and step.name not in disabled
    ]
