"""Every pass, in order. `spec/pipeline.md` describes each."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Attribute

from refc.dialects.core.op import walk
from refc.dialects.core.verifier import verify
from refc.dialects.stablehlo.random import Rng
from refc.errors import CompileError
from refc.lowering.cleanup import simplify
from refc.lowering.flow.deduplicate import deduplicate_executables
from refc.lowering.flow.form_dispatches import form_dispatches
from refc.lowering.flow.fuse_attention import fuse_attention, fuse_running_softmax
from refc.lowering.flow.fuse_elementwise import fuse_elementwise
from refc.lowering.flow.group_single_rows import group_single_rows
from refc.lowering.flow.outline import outline_dispatches
from refc.lowering.flow.pins import spread_affinities
from refc.lowering.flow.place import place
from refc.lowering.flow.recompute_maps import recompute_maps
from refc.lowering.flow.skip_dilation import skip_holes
from refc.lowering.flow.split_complex import split_complex
from refc.lowering.flow.split_reductions import split_reductions
from refc.lowering.flow.unroll_reductions import unroll_reductions
from refc.lowering.input.assign_ranks import assign_ranks
from refc.lowering.input.custom_calls import prepare_custom_calls
from refc.lowering.input.evaluate_constants import evaluate_constants
from refc.lowering.input.expand_quantized import expand_quantized
from refc.lowering.input.flatten_tuples import flatten_tuples, require_flat
from refc.lowering.input.globals import has_state, thread_globals
from refc.lowering.input.inline import inline
from refc.lowering.input.loop_invariants import drop_loop_invariants
from refc.lowering.input.read_hints import read_hints
from refc.lowering.input.resolve_ranks import resolve_ranks
from refc.lowering.input.seed_random import seed_random
from refc.lowering.linalg.convert_to_linalg import convert_to_linalg
from refc.lowering.linalg.count_on_host import count_on_host
from refc.lowering.linalg.fold_weights import fold_weights
from refc.lowering.linalg.sort_for_top_k import sort_for_top_k
from refc.lowering.linalg.unify_sizes import unify_sizes
from refc.lowering.stream.allocate import allocate, name_storage
from refc.lowering.stream.carry_in_place import carry_in_place
from refc.lowering.stream.convert import convert_to_stream
from refc.lowering.stream.copy_on_write import copy_on_write
from refc.lowering.stream.donate import donate_globals, update_in_place
from refc.lowering.stream.elide_copies import elide_copies, expand_clones
from refc.lowering.stream.global_writes import delay_writes
from refc.lowering.stream.hoist_sizes import hoist_sizes
from refc.lowering.stream.lifetimes import assign_lifetimes
from refc.lowering.stream.reuse_donated import reuse_donated
from refc.lowering.stream.schedule import schedule_execution
from refc.lowering.stream.swap_carried import swap_carried


class Pass(NamedTuple):
    phase: str
    run: Callable[[ModuleOp], None]
    is_needed: bool = True  # the passes after it count on the form that it gives the IR
    is_for_cpu: bool = False  # it suits the CPU's schedules, and would slow a GPU's
    is_for_gpu: bool = False  # the other way round

    @property
    def name(self) -> str:
        return self.run.__name__.replace("_", "-")

    @property
    def summary(self) -> str:
        return (self.run.__doc__ or "").partition("\n")[0]


PIPELINE = (
    Pass("input", read_hints, is_needed=False),
    Pass("input", spread_affinities, is_needed=False),
    Pass("input", expand_quantized, is_needed=False),
    Pass("input", prepare_custom_calls, is_needed=False),
    Pass("input", assign_ranks, is_needed=False),
    Pass("input", resolve_ranks, is_needed=False),
    Pass("input", inline, is_needed=False),
    Pass("input", flatten_tuples, is_needed=False),
    Pass("input", seed_random, is_needed=False),
    Pass("input", drop_loop_invariants, is_needed=False),
    Pass("input", simplify, is_needed=False),
    Pass("input", evaluate_constants, is_needed=False),
    Pass("input", thread_globals, is_needed=False),
    Pass("linalg", sort_for_top_k, is_needed=False, is_for_gpu=True),
    Pass("linalg", convert_to_linalg),
    Pass("linalg", unify_sizes, is_needed=False),
    Pass("linalg", count_on_host, is_needed=False),
    Pass("linalg", fold_weights, is_needed=False),
    Pass("flow", place, is_needed=False),
    Pass("flow", skip_holes, is_needed=False),
    Pass("flow", unroll_reductions, is_needed=False),
    Pass("flow", fuse_elementwise, is_needed=False),
    Pass("flow", split_complex, is_needed=False),
    Pass("flow", split_reductions, is_needed=False, is_for_cpu=True),
    Pass("flow", fuse_attention, is_needed=False, is_for_cpu=True),
    Pass("flow", fuse_running_softmax, is_needed=False, is_for_gpu=True),
    Pass("flow", group_single_rows, is_needed=False, is_for_gpu=True),
    Pass("flow", recompute_maps, is_needed=False, is_for_gpu=True),
    Pass("flow", form_dispatches),
    Pass("flow", outline_dispatches),
    Pass("flow", deduplicate_executables, is_needed=False),
    Pass("stream", convert_to_stream),
    Pass("stream", donate_globals, is_needed=False),
    Pass("stream", hoist_sizes),
    Pass("stream", delay_writes, is_needed=False),
    Pass("stream", copy_on_write),
    Pass("stream", elide_copies, is_needed=False),
    Pass("stream", expand_clones),
    Pass("stream", carry_in_place),
    Pass("stream", update_in_place),
    Pass("stream", assign_lifetimes),
    Pass("stream", schedule_execution),
    Pass("stream", name_storage),
    Pass("stream", swap_carried, is_needed=False),
    Pass("stream", allocate),
    Pass("stream", reuse_donated, is_needed=False),
)
PASSES = {step.name: step for step in PIPELINE}
PHASES = tuple(dict.fromkeys(step.phase for step in PIPELINE))

_LAST_PASS = "refc.last_pass"  # on the module, so that printed IR can be compiled further


def _passes_done(module: ModuleOp) -> int:
    last = module.attributes.get(_LAST_PASS)
    names: list[Attribute | None] = [None, *map(StringAttr, PASSES)]
    if last not in names:
        raise CompileError(f"{_LAST_PASS} names no pass: {last}")
    return names.index(last)


def remaining(module: ModuleOp, through: str = PHASES[-1], for_cpu: bool = False) -> list[Pass]:
    """The passes that `module` has not had, up to the end of a phase, for any target or the CPU."""
    ahead = PIPELINE[_passes_done(module) :]
    ahead = tuple(x for x in ahead if not (x.is_for_gpu if for_cpu else x.is_for_cpu))
    return [step for step in ahead if PHASES.index(step.phase) <= PHASES.index(through)]


def prepare_to_interpret(module: ModuleOp, repeats_draws: bool = False) -> None:
    """The interpreter judges the passes, so it leans only on those that define what ops mean.

    With `repeats_draws`, every call gets the same random numbers, so that runs can be compared.
    """
    expand_quantized(module)
    assign_ranks(module)
    if any(type(op) is Rng for op in walk(module)):
        inline(module)
        seed_random(module, repeats_draws)


def as_interpreted(module: ModuleOp) -> ModuleOp:
    """What the reference runs: `module`, or a copy that takes its globals as arguments."""
    if has_state(module):
        module = module.clone()
        prepare_custom_calls(module)
        thread_globals(module)
    return module


def named_passes(names: Sequence[str]) -> list[Pass]:
    for name in names:
        if name not in PASSES:
            raise CompileError(f"unknown pass '{name}'; choose from {', '.join(PASSES)}")
    return [PASSES[name] for name in names]


def run_passes(module: ModuleOp, passes: Sequence[Pass]) -> Iterator[Pass]:
    """Runs the passes one by one, yielding each when it is done. Verifies as each phase ends."""
    if _passes_done(module) > PIPELINE.index(PASSES["flatten-tuples"]):
        require_flat(module)
    for position, step in enumerate(passes, 1):
        done, place = _passes_done(module), PIPELINE.index(step)
        for other in PIPELINE[min(done, place) : max(done, place)]:
            if other.is_needed and done < place:
                raise CompileError(f"{step.name} needs {other.name} to run first")
            if other.is_needed:
                raise CompileError(f"{step.name} cannot run after {other.name}")
        step.run(module)
        if step.is_needed or place == done:
            module.attributes[_LAST_PASS] = StringAttr(step.name)
        if position == len(passes) or passes[position].phase != step.phase:
            verify(module)
        yield step
