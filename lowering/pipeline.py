"""This module lists every pass, in order, and runs them. `spec/pipeline.md` describes each.

A pass is a function that changes a module in place. To add one, write it in a file of its own
and give it a line in `PIPELINE`: its phase, its role and, if it suits only some targets, the
property of the `Target` record that it depends on. Everything else follows from that line.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Self

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import ArgSpec

from refc.dialects.core.verifier import verify
from refc.errors import CompileError
from refc.lowering.export import LAST_PASS
from refc.lowering.export.drop_signs import drop_signs
from refc.lowering.export.guard_undefined import guard_undefined
from refc.lowering.export.spell_control import spell_control
from refc.lowering.export.spell_linalg_ext import spell_linalg_ext
from refc.lowering.flow.classify_dispatches import classify_dispatches
from refc.lowering.flow.deduplicate_executables import deduplicate_executables
from refc.lowering.flow.expand_fft import expand_fft
from refc.lowering.flow.form_dispatches import form_dispatches
from refc.lowering.flow.fuse_attention import fuse_attention
from refc.lowering.flow.fuse_attention_operands import fuse_attention_operands
from refc.lowering.flow.fuse_bands import fuse_bands
from refc.lowering.flow.fuse_decoding import fuse_decoding
from refc.lowering.flow.fuse_elementwise import fuse_elementwise
from refc.lowering.flow.fuse_fft import fuse_fft
from refc.lowering.flow.fuse_insertions import fuse_insertions
from refc.lowering.flow.fuse_loops import fuse_loops, fuse_tiny_loops
from refc.lowering.flow.fuse_running_softmax import fuse_running_softmax
from refc.lowering.flow.fuse_scans import fuse_scans
from refc.lowering.flow.group_single_rows import group_single_rows
from refc.lowering.flow.keep_updates_sparse import keep_updates_sparse
from refc.lowering.flow.limit_sorts import limit_sorts
from refc.lowering.flow.merge_siblings import merge_siblings
from refc.lowering.flow.narrow_to_slices import narrow_to_slices
from refc.lowering.flow.outline_dispatches import outline_dispatches
from refc.lowering.flow.place import place
from refc.lowering.flow.read_before_updates import read_before_updates
from refc.lowering.flow.recompute_maps import recompute_maps
from refc.lowering.flow.reduce_by_channel import reduce_by_channel
from refc.lowering.flow.round_activations import round_activations
from refc.lowering.flow.sink_reshapes import sink_reshapes
from refc.lowering.flow.skip_dilation import skip_holes
from refc.lowering.flow.split_complex import split_complex
from refc.lowering.flow.split_concatenations import split_concatenations
from refc.lowering.flow.split_reductions import split_reductions
from refc.lowering.flow.split_scans import split_scans
from refc.lowering.flow.split_siblings import split_siblings
from refc.lowering.flow.store_channels_last import store_channels_last
from refc.lowering.flow.unfuse_attention import unfuse_attention
from refc.lowering.flow.unfuse_bands import unfuse_bands
from refc.lowering.flow.unroll_reductions import unroll_reductions
from refc.lowering.input.assign_ranks import assign_ranks
from refc.lowering.input.box_scalars import box_scalars
from refc.lowering.input.demote import demote
from refc.lowering.input.drop_loop_invariants import drop_loop_invariants
from refc.lowering.input.evaluate_constants import evaluate_constants
from refc.lowering.input.expand_quantized import expand_quantized
from refc.lowering.input.extract_weights import extract_weights
from refc.lowering.input.flatten_tuples import flatten_tuples, require_flat
from refc.lowering.input.inline import inline
from refc.lowering.input.inline_dispatches import inline_dispatches
from refc.lowering.input.nest_concatenations import nest_concatenations
from refc.lowering.input.prepare_custom_calls import prepare_custom_calls
from refc.lowering.input.read_hints import read_hints
from refc.lowering.input.refuse_iree_stream import refuse_iree_stream
from refc.lowering.input.resolve_ranks import resolve_ranks
from refc.lowering.input.scale_before_moving import scale_before_moving
from refc.lowering.input.seed_random import seed_random
from refc.lowering.input.simplify import simplify
from refc.lowering.input.spread_affinities import spread_affinities
from refc.lowering.input.thread_globals import thread_globals
from refc.lowering.linalg.compile_small_matrices import compile_small_matrices
from refc.lowering.linalg.convert_to_linalg import convert_to_linalg
from refc.lowering.linalg.count_on_host import count_on_host
from refc.lowering.linalg.expand_scans import expand_scans
from refc.lowering.linalg.fft_by_butterflies import fft_by_butterflies
from refc.lowering.linalg.fold_weights import fold_weights
from refc.lowering.linalg.solve_by_routines import solve_by_routines
from refc.lowering.linalg.sort_for_top_k import sort_for_top_k
from refc.lowering.linalg.transpose_for_lapack import transpose_for_lapack
from refc.lowering.linalg.unify_sizes import unify_sizes
from refc.lowering.read.collect_devices import collect_devices
from refc.lowering.read.convert_scf import convert_scf
from refc.lowering.read.disambiguate_ops import disambiguate_ops
from refc.lowering.read.expand_arith import expand_arith
from refc.lowering.read.infer_ranks import infer_ranks
from refc.lowering.read.legalize_ops import legalize_ops
from refc.lowering.read.limits import check_nesting
from refc.lowering.read.merge_modules import merge_modules
from refc.lowering.read.normalize_functions import normalize_functions
from refc.lowering.read.read_dispatches import read_dispatches
from refc.lowering.read.structure_branches import structure_branches
from refc.lowering.read.unwrap_buffer_views import unwrap_buffer_views
from refc.lowering.read.upgrade_attributes import upgrade_attributes
from refc.lowering.read.upgrade_iree import upgrade_iree
from refc.lowering.read.upgrade_mhlo import upgrade_mhlo
from refc.lowering.read.upgrade_tosa import upgrade_tosa
from refc.lowering.stream.allocate import allocate
from refc.lowering.stream.assign_lifetimes import assign_lifetimes
from refc.lowering.stream.branch_in_place import branch_in_place
from refc.lowering.stream.carry_in_place import carry_in_place
from refc.lowering.stream.convert_to_stream import convert_to_stream
from refc.lowering.stream.copy_on_write import copy_on_write
from refc.lowering.stream.delay_writes import delay_writes
from refc.lowering.stream.donate_globals import donate_globals
from refc.lowering.stream.elide_copies import elide_copies
from refc.lowering.stream.encode_weights import encode_weights
from refc.lowering.stream.expand_clones import expand_clones
from refc.lowering.stream.hoist_sizes import hoist_sizes
from refc.lowering.stream.name_storage import name_storage
from refc.lowering.stream.pack_weights import pack_weights
from refc.lowering.stream.reuse_donated import reuse_donated
from refc.lowering.stream.schedule_execution import schedule_execution
from refc.lowering.stream.swap_carried import swap_carried
from refc.lowering.stream.update_in_place import update_in_place
from refc.lowering.target import Target


class Role(Enum):
    """Why a pass is in the pipeline, which decides when it may be left out."""

    # The pass is part of what ops mean, so it runs for the interpreter too, on IR of any level.
    DEFINES = "defines"
    # The pass removes what later passes cannot handle. A program that lacks that can skip it.
    LEGALIZES = "legalizes"
    # The pass changes the form of the IR, which later passes count on. It runs exactly once.
    CONVERTS = "converts"
    # The pass only makes a program faster or smaller, so `--disable` can turn it off.
    OPTIMISES = "optimises"
    # The pass runs only when it is given options, by a flag or by the schedules.
    ON_REQUEST = "on request"


DEFINES, LEGALIZES, CONVERTS, OPTIMISES, ON_REQUEST = Role


@dataclass(frozen=True)
class Pass(ModulePass):
    """One line of the pipeline. xDSL's `PassPipeline` can run it as it runs its own passes."""

    phase: str
    function: Callable[..., object]  # It takes the module, and the options as keywords.
    role: Role
    suits: Callable[[Target], bool] = lambda target: True
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.function.__name__.replace("_", "-")

    @property
    def summary(self) -> str:
        return (self.function.__doc__ or "").partition("\n")[0]

    def with_options(self, **options: Any) -> Self:
        return replace(self, options=options)

    def run(self, module: ModuleOp) -> None:
        """Runs the pass, unless it is out of order, and notes on the module how far it has come."""
        if self.phase not in LEVELS and self.role is CONVERTS and LAST_PASS in module.attributes:
            return  # refc printed this IR, so it had the pass when it was first read.
        if self.phase not in LEVELS:
            self.function(module, **self.options)
            return
        done, position = _passes_done(module), _LOWERING.index(self)
        for other in _LOWERING[done:position]:
            if other.role is CONVERTS:
                raise CompileError(f"{self.name} needs {other.name} to run first")
        for other in _LOWERING[position:done]:
            if other.role is CONVERTS and self.role is not DEFINES:
                raise CompileError(f"{self.name} cannot run after {other.name}")
        self.function(module, **self.options)
        if self.role is CONVERTS or position == done:
            module.attributes[LAST_PASS] = StringAttr(self.name)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.run(op)

    @classmethod
    def from_spec(cls, spec: ArgSpec) -> "Pass":
        """Returns the pass that xDSL's syntax names, as in `demote{f64=false}`."""
        [found], options = named_passes([spec.name]), spec.normalize_parameter_names().parameters
        return found.with_options(**{name: value for name, (value,) in options.items()})

    def spec(self, *, include_default: bool = False) -> ArgSpec:
        return ArgSpec(self.name, {name: (value,) for name, value in self.options.items()})


PIPELINE = (
    Pass("read", collect_devices, LEGALIZES),
    Pass("read", merge_modules, LEGALIZES),
    Pass("read", upgrade_iree, LEGALIZES),
    Pass("read", read_dispatches, LEGALIZES),
    Pass("read", unwrap_buffer_views, LEGALIZES),
    Pass("read", upgrade_tosa, LEGALIZES),
    Pass("read", upgrade_attributes, LEGALIZES),
    Pass("read", normalize_functions, LEGALIZES),
    Pass("read", upgrade_mhlo, LEGALIZES),
    Pass("read", expand_arith, LEGALIZES),
    Pass("read", infer_ranks, LEGALIZES),
    Pass("read", disambiguate_ops, CONVERTS),
    Pass("read", structure_branches, LEGALIZES),
    Pass("read", convert_scf, LEGALIZES),
    Pass("read", legalize_ops, LEGALIZES),
    Pass("prepare", box_scalars, DEFINES),
    Pass("prepare", refuse_iree_stream, CONVERTS),
    Pass("prepare", inline_dispatches, CONVERTS),
    Pass("prepare", demote, ON_REQUEST),
    Pass("prepare", extract_weights, ON_REQUEST),
    Pass("prepare", read_hints, LEGALIZES),
    Pass("prepare", classify_dispatches, LEGALIZES),
    Pass("input", spread_affinities, LEGALIZES),
    Pass("input", expand_quantized, DEFINES),
    Pass("input", prepare_custom_calls, DEFINES),
    Pass("input", assign_ranks, DEFINES),
    Pass("input", resolve_ranks, LEGALIZES),
    Pass("input", inline, LEGALIZES),
    Pass("input", flatten_tuples, LEGALIZES),
    Pass("input", seed_random, DEFINES),
    Pass("input", drop_loop_invariants, OPTIMISES),
    Pass("input", simplify, OPTIMISES),
    Pass("input", evaluate_constants, LEGALIZES),
    Pass("input", scale_before_moving, OPTIMISES),
    Pass("input", nest_concatenations, OPTIMISES, lambda x: not x.has_workgroups),
    Pass("input", thread_globals, DEFINES),
    Pass("linalg", sort_for_top_k, OPTIMISES, lambda x: x.has_costly_launches),
    Pass("linalg", fft_by_butterflies, OPTIMISES, lambda x: x.has_large_cache and x.has_own_ops),
    Pass("linalg", solve_by_routines, OPTIMISES, lambda x: x.has_own_ops),
    Pass("linalg", convert_to_linalg, CONVERTS),
    Pass("linalg", compile_small_matrices, OPTIMISES),
    Pass("linalg", expand_scans, OPTIMISES, lambda x: x.has_workgroups),
    Pass("linalg", transpose_for_lapack, OPTIMISES, lambda x: x.runs_on_host),
    Pass("linalg", unify_sizes, OPTIMISES),
    Pass("linalg", count_on_host, LEGALIZES),
    Pass("linalg", fold_weights, OPTIMISES),
    Pass("flow", place, LEGALIZES),
    Pass("flow", skip_holes, OPTIMISES),
    Pass("flow", keep_updates_sparse, OPTIMISES),
    Pass("flow", unroll_reductions, OPTIMISES),
    Pass("flow", fuse_decoding, OPTIMISES, lambda x: not x.has_workgroups),
    Pass("flow", fuse_elementwise, OPTIMISES),
    Pass("flow", narrow_to_slices, OPTIMISES),
    Pass("flow", round_activations, OPTIMISES, lambda x: x.rounds_activations),
    Pass("flow", store_channels_last, OPTIMISES, lambda x: not x.has_workgroups),
    Pass("flow", split_complex, LEGALIZES),
    Pass("flow", limit_sorts, OPTIMISES),
    Pass("flow", reduce_by_channel, OPTIMISES, lambda x: not x.has_workgroups),
    Pass("flow", split_reductions, OPTIMISES, lambda x: not x.has_workgroups),
    Pass("flow", split_scans, OPTIMISES, lambda x: not x.has_workgroups),
    Pass("flow", fuse_scans, OPTIMISES),
    Pass("flow", fuse_attention, OPTIMISES, lambda x: x.has_large_cache),
    Pass("flow", fuse_running_softmax, OPTIMISES, lambda x: not x.has_large_cache),
    Pass("flow", fuse_fft, OPTIMISES, lambda x: x.has_large_cache),
    Pass("flow", sink_reshapes, OPTIMISES),
    Pass("flow", group_single_rows, OPTIMISES, lambda x: x.has_costly_launches),
    Pass("flow", recompute_maps, OPTIMISES, lambda x: x.has_costly_launches),
    Pass("flow", split_concatenations, OPTIMISES, lambda x: not x.has_workgroups),
    Pass("flow", form_dispatches, CONVERTS),
    Pass("flow", fuse_insertions, OPTIMISES, lambda x: not x.has_workgroups),
    Pass("flow", fuse_attention_operands, OPTIMISES, lambda x: x.has_large_cache),
    Pass("flow", read_before_updates, OPTIMISES),
    Pass("flow", fuse_loops, OPTIMISES, lambda x: not x.has_workgroups),
    Pass("flow", fuse_tiny_loops, OPTIMISES, lambda x: x.has_workgroups),
    Pass("flow", fuse_bands, OPTIMISES, lambda x: x.has_large_cache),
    Pass("flow", merge_siblings, OPTIMISES, lambda x: x.has_large_cache),
    Pass("flow", outline_dispatches, CONVERTS),
    Pass("flow", deduplicate_executables, OPTIMISES),
    Pass("flow", unfuse_attention, LEGALIZES, lambda x: not x.has_large_cache),
    Pass("flow", unfuse_bands, LEGALIZES, lambda x: not x.has_large_cache),
    Pass("flow", split_siblings, LEGALIZES, lambda x: not x.has_large_cache),
    Pass("flow", expand_fft, LEGALIZES, lambda x: not x.has_large_cache),
    Pass("stream", convert_to_stream, CONVERTS),
    Pass("stream", donate_globals, LEGALIZES),
    Pass("stream", hoist_sizes, CONVERTS),
    Pass("stream", delay_writes, OPTIMISES),
    Pass("stream", copy_on_write, CONVERTS),
    Pass("stream", elide_copies, OPTIMISES),
    Pass("stream", branch_in_place, OPTIMISES),
    Pass("stream", expand_clones, CONVERTS),
    Pass("stream", carry_in_place, CONVERTS),
    Pass("stream", update_in_place, CONVERTS),
    Pass("stream", assign_lifetimes, CONVERTS),
    Pass("stream", schedule_execution, CONVERTS),
    Pass("stream", name_storage, CONVERTS),
    Pass("stream", swap_carried, OPTIMISES),
    Pass("stream", allocate, CONVERTS),
    Pass("stream", reuse_donated, OPTIMISES),
    Pass("stream", encode_weights, OPTIMISES, lambda x: x.has_large_cache),
    Pass("kernel", pack_weights, ON_REQUEST),
    Pass("export", spell_linalg_ext, ON_REQUEST),
    Pass("export", guard_undefined, ON_REQUEST),
    Pass("export", spell_control, ON_REQUEST),
    Pass("export", drop_signs, ON_REQUEST),
)
PASSES = {step.name: step for step in PIPELINE}
# Every program has these passes as it is parsed, before the verifier first sees it.
READ_PHASE = tuple(step for step in PIPELINE if step.phase == "read")
# These passes respell the level `linalg` as upstream MLIR, just before it is printed.
EXPORT_PHASE = tuple(step for step in PIPELINE if step.phase == "export")

# Each of these phases ends in a level of IR. The passes of any other phase take IR of any level.
LEVELS = ("input", "linalg", "flow", "stream")
_LOWERING = tuple(step for step in PIPELINE if step.phase in LEVELS)


def _passes_done(module: ModuleOp) -> int:
    """Returns how many of the lowering passes the module has behind it."""
    if (last := module.attributes.get(LAST_PASS)) is None:
        return 0
    if not isinstance(last, StringAttr) or last.data not in PASSES:
        raise CompileError(f"{LAST_PASS} names no pass: {last}")
    return _LOWERING.index(step) + 1 if (step := PASSES[last.data]) in _LOWERING else 0


def passes_for(target: Target, module: ModuleOp, through: str = LEVELS[-1]) -> list[Pass]:
    """Returns the passes that take `module` from where it is to the end of the phase `through`."""
    levels = LEVELS[: LEVELS.index(through) + 1]
    # The level `linalg` is printed for other compilers to read too.
    target = replace(target, has_own_ops=through != "linalg")
    preparing = [step for step in PIPELINE if step.phase == "prepare"]
    ahead = [step for step in _LOWERING[_passes_done(module) :] if step.phase in levels]
    return [
        step for step in preparing + ahead if step.role is not ON_REQUEST and step.suits(target)
    ]


def passes_to_interpret() -> list[Pass]:
    """Returns the passes that the interpreter needs. It judges the others, so it has no more."""
    return [step for step in PIPELINE if step.role is DEFINES]


def named_passes(names: Sequence[str]) -> list[Pass]:
    for name in names:
        if name not in PASSES:
            raise CompileError(f"unknown pass '{name}'; choose from {', '.join(PASSES)}")
    return [PASSES[name] for name in names]


def run_passes(module: ModuleOp, passes: Sequence[Pass]) -> Iterator[Pass]:
    """Runs the passes one by one, and yields each when it is done. Verifies as each phase ends."""
    if PASSES["flatten-tuples"] in _LOWERING[: _passes_done(module)]:
        require_flat(module)
    for position, step in enumerate(passes, 1):
        step.run(module)
        is_last_of_phase = position == len(passes) or passes[position].phase != step.phase
        if is_last_of_phase and step.phase in ("read", *LEVELS):
            verify(module)
        if is_last_of_phase and step.phase == "read":
            check_nesting(module)
        yield step
