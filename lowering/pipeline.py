"""Every pass, in order. `spec/pipeline.md` describes each."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp, StringAttr

from refc.dialects.core.verifier import verify
from refc.errors import CompileError
from refc.lowering.cleanup import simplify
from refc.lowering.flow.deduplicate import deduplicate_executables
from refc.lowering.flow.form_dispatches import form_dispatches
from refc.lowering.flow.fuse_elementwise import fuse_elementwise
from refc.lowering.flow.outline import outline_dispatches
from refc.lowering.input.flatten_tuples import flatten_tuples
from refc.lowering.input.inline import inline
from refc.lowering.input.loop_invariants import drop_loop_invariants
from refc.lowering.linalg.convert import convert_to_linalg
from refc.lowering.stream.allocate import allocate
from refc.lowering.stream.carry_in_place import carry_in_place
from refc.lowering.stream.convert import convert_to_stream
from refc.lowering.stream.copy_on_write import copy_on_write
from refc.lowering.stream.elide_copies import elide_copies, expand_clones
from refc.lowering.stream.hoist_sizes import hoist_sizes
from refc.lowering.stream.lifetimes import assign_lifetimes
from refc.lowering.stream.schedule import schedule_execution


class Pass(NamedTuple):
    phase: str
    run: Callable[[ModuleOp], None]

    @property
    def name(self) -> str:
        return self.run.__name__.replace("_", "-")

    @property
    def summary(self) -> str:
        return (self.run.__doc__ or "").partition("\n")[0]


PIPELINE = (
    Pass("input", inline),
    Pass("input", flatten_tuples),
    Pass("input", drop_loop_invariants),
    Pass("input", simplify),
    Pass("linalg", convert_to_linalg),
    Pass("flow", fuse_elementwise),
    Pass("flow", form_dispatches),
    Pass("flow", outline_dispatches),
    Pass("flow", deduplicate_executables),
    Pass("stream", convert_to_stream),
    Pass("stream", hoist_sizes),
    Pass("stream", copy_on_write),
    Pass("stream", elide_copies),
    Pass("stream", expand_clones),
    Pass("stream", carry_in_place),
    Pass("stream", assign_lifetimes),
    Pass("stream", schedule_execution),
    Pass("stream", allocate),
)
PASSES = {step.name: step for step in PIPELINE}
PHASES = tuple(dict.fromkeys(step.phase for step in PIPELINE))

_LAST_PASS = "refc.last_pass"  # on the module, so that printed IR can be compiled further


def remaining(module: ModuleOp, through: str = PHASES[-1]) -> list[Pass]:
    """The passes that `module` has not had, up to the end of a phase."""
    last = module.attributes.get(_LAST_PASS)
    names = [StringAttr(name) for name in PASSES]
    if last is not None and last not in names:
        raise CompileError(f"{_LAST_PASS} names no pass: {last}")
    start = names.index(last) + 1 if isinstance(last, StringAttr) else 0
    return [step for step in PIPELINE[start:] if PHASES.index(step.phase) <= PHASES.index(through)]


def named_passes(names: Sequence[str]) -> list[Pass]:
    for name in names:
        if name not in PASSES:
            raise CompileError(f"unknown pass '{name}'; choose from {', '.join(PASSES)}")
    return [PASSES[name] for name in names]


def run_passes(module: ModuleOp, passes: Sequence[Pass]) -> Iterator[Pass]:
    """Runs the passes one by one, yielding each when it is done. Verifies as each phase ends."""
    for position, step in enumerate(passes, 1):
        is_ahead = step in remaining(module)
        step.run(module)
        if is_ahead:
            module.attributes[_LAST_PASS] = StringAttr(step.name)
        if position == len(passes) or passes[position].phase != step.phase:
            verify(module)
        yield step
