"""This pass makes a loop over small tensors one dispatch, of the kind `sequence`.

Such a loop would spend its time starting a kernel for each op of each step, and passing a few
numbers through memory. In a sequence, one thread runs the whole loop and keeps them in registers:

    while (%i, %x) {                       flow.dispatch.region {kind = "sequence"} {
      %y = flow.dispatch.region {f %x}       while (%i, %x) {
      %z = flow.dispatch.region {g %y}  ->     %y = f %x
      yield %i + 1, %z                         %z = g %y
    }                                          yield %i + 1, %z } }

The tensors that a step reads from or updates may be of any size, if it touches little of them.
A kernel must return soon, so a loop that may run for long is first flattened and strip-mined.
If a loop has to stay with the host, as one with a large matmul or a call of Python does, each run
of small dispatches in it becomes a sequence.
"""

import math
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import flow
from refc.dialects.core.op import Op, Value, captures, ops_of, walk
from refc.dialects.core.types import INDEX, TensorType
from refc.dialects.iree import hal
from refc.dialects.upstream import arith, scf
from refc.dialects.upstream.func import functions
from refc.dialects.upstream.tensor import dynamic_sizes
from refc.lowering.cleanup import remove_dead_code
from refc.lowering.flow.fuse_elementwise import MOST_TENSORS
from refc.lowering.flow.sequences.costs import MOST_WORK, Cost, Costs, Limits
from refc.lowering.flow.sequences.flattening import flattened
from refc.lowering.flow.sequences.hoisting import hoist_checks, hoist_constants
from refc.lowering.flow.sequences.strip_mining import strip_mine
from refc.lowering.flow.sequences.wrapping import wrap_sequence
from refc.lowering.rewriting import erase, replace
from refc.lowering.traversal import CONTROL_FLOW, host_ops

# With vectors, this much work takes about as long as the least that is shared among threads.
_FOR_A_CORE = Limits(work=1 << 17, scalar_work=1 << 12, products=1 << 13, tensors=math.inf)
# One thread of a GPU does this much work in about the time of a launch.
_FOR_A_GPU_THREAD = Limits(work=1 << 10, scalar_work=1 << 10, products=1 << 8, tensors=MOST_TENSORS)


def fuse_loops(module: ModuleOp) -> None:
    """Makes each loop over small tensors one kernel, which one core runs."""
    _fuse_all(module, _FOR_A_CORE)


def fuse_tiny_loops(module: ModuleOp) -> None:
    """Makes each loop over tiny tensors one kernel, which one thread of a GPU runs."""
    _fuse_all(module, _FOR_A_GPU_THREAD)


def _fuse_all(module: ModuleOp, limits: Limits) -> None:
    if len(hal.device_names(module)) > 1:
        return  # The ops of one step may be on different devices.
    for function in functions(module):
        if loops := [op for op in host_ops(function.body) if isinstance(op, scf.While)]:
            for loop in reversed(loops):
                hoist_constants(loop)
                hoist_checks(loop)
                _flatten_if_fused(loop, limits)
            plan = _Plan(Costs(limits))
            plan.add_block(function.body, is_repeated=False)
            for loop, steps in plan.long_loops.items():
                plan.runs.append([strip_mine(loop, steps)])
            for run in plan.runs:
                wrap_sequence(run)
            remove_dead_code(function.body)


def _flatten_if_fused(loop: scf.While, limits: Limits) -> None:
    """Flattens a loop if only the inner loops that have no bound keep it from being one kernel."""
    costs, ops = Costs(limits), ops_of(loop.after)
    loops = (op for op in ops if isinstance(op, scf.While))
    unbounded = [op for op in loops if costs.trips.most_steps(op) > MOST_WORK]
    parts = (*map(costs.of_step, unbounded), *(costs.of(op) for op in ops if op not in unbounded))
    if unbounded and all(part.fits for part in parts) and (flat := flattened(loop, unbounded)):
        if _step_cost(flat, Costs(limits)).fits:
            replace(loop, flat.results[: len(loop.results)])
        else:
            erase(flat)


def _step_cost(loop: scf.While, costs: Costs) -> Cost:
    """Returns the cost of a step, which is infinite if a round would need too many operands."""
    return costs.of_step(loop) if len(_tensors_of(loop)) < costs.limits.tensors else Cost(math.inf)


@dataclass
class _Run:
    """Ops of one block that can be a sequence, with what they define and the tensors they touch."""

    ops: list[Op] = field(default_factory=list)
    cost: Cost = field(default_factory=Cost)
    values: set[Value] = field(default_factory=set)
    tensors: set[Value] = field(default_factory=set)

    def add(self, op: Op, cost: Cost) -> None:
        self.ops.append(op)
        self.cost += cost
        self.values.update(op.results)
        self.tensors |= _tensors_of(op)

    def saves_dispatches(self, is_repeated: bool) -> bool:
        inside = [inner for op in self.ops for inner in walk(op)]
        if any(isinstance(op, scf.While) for op in inside):
            return True
        return is_repeated and sum(isinstance(op, flow.DispatchRegion) for op in inside) > 1


@dataclass
class _Plan:
    """Chooses all sequences of a function, and changes no IR."""

    costs: Costs
    runs: list[list[Op]] = field(default_factory=list)
    long_loops: dict[scf.While, int] = field(default_factory=dict)  # A round has so many steps.

    def add_block(self, block: Block, is_repeated: bool) -> None:
        runs = [_Run()]
        for op in ops_of(block)[:-1]:
            run, cost = runs[-1], self.costs.of(op)
            is_work = op.regions or isinstance(op, flow.HostCall) or _is_static_view(op)
            if not is_work and run.values.isdisjoint(op.operands):
                continue  # A constant, or arithmetic on the host's own counters, stays outside.
            copying = cost + self.costs.of_copies(op)
            if self._accepts(run, op, copying):
                run.add(op, copying)
                continue
            # What the first op of a run updates can be copied before the run, by all threads.
            runs.append(run := _Run())
            cost = copying if isinstance(op, scf.IndexSwitch) else cost
            if op.regions and self._accepts(run, op, cost):
                run.add(op, cost)
            elif isinstance(op, CONTROL_FLOW):
                self._add_control_flow(op, is_repeated)
        self.runs += (run.ops for run in runs if run.saves_dispatches(is_repeated))

    def _accepts(self, run: _Run, op: Op, cost: Cost) -> bool:
        has_room = len(run.tensors | _tensors_of(op)) <= self.costs.limits.tensors
        return has_room and (run.cost + cost).fits and _can_end_run(op, run.values)

    def _add_control_flow(self, op: Op, is_repeated: bool) -> None:
        if isinstance(op, scf.While) and (step := _step_cost(op, self.costs)).fits:
            self.long_loops[op] = int(MOST_WORK // step.work)
            return
        for block in op.blocks:
            self.add_block(block, is_repeated or isinstance(op, scf.While))


def _tensors_of(op: Op) -> set[Value]:
    """Returns the values of `op` that may each need a buffer. A scalar result is given in one."""
    used = (*op.operands, *captures(op))
    return {*op.results, *(value for value in used if isinstance(value.type, TensorType))}


def _is_static_view(op: Op) -> bool:
    return type(op) is flow.Reshape and not op.sizes and not dynamic_sizes(op.source)


def _can_end_run(op: Op, defined: set[Value]) -> bool:
    """Returns whether the host could size the results of `op` before a run that `defined` these."""
    if isinstance(op, arith.Arithmetic):
        # The host checks that a product of sizes does not overflow.
        return not (op.primitive == "mul" and op.result.type is INDEX)
    if isinstance(op, flow.Reshape):
        return _is_static_view(op)
    sized = op.inits if isinstance(op, scf.While) else op.results
    tensors = [x for x in sized if isinstance(x.type, TensorType) and not x.type.is_static]
    if isinstance(op, scf.IndexSwitch):
        return not tensors
    return defined.isdisjoint(size for value in tensors for size in dynamic_sizes(value))
