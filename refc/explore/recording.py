"""Watches a compile, and keeps what the page shows of it."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.cpu.target import CpuProgram
from refc.codegen.gpu.target import GpuProgram
from refc.compiler.steps import Watcher
from refc.dialects import kernel
from refc.dialects.core.op import Op, ops_of, walk
from refc.dialects.upstream.func import entry_points, functions
from refc.explore.arena import memory_of
from refc.explore.graph import Dataflow, Node, does_work, nodes_of
from refc.explore.origins import Calls, Origins
from refc.explore.panes import code_pane, executables_of, ir_pane, source_pane
from refc.lowering.pipeline import Pass
from refc.lowering.traversal import host_ops
from refc.profiling.report import Profile

_NOTES = {
    "input": "inlined, in one spelling",
    "linalg": "loops over tensors",
    "flow": "fused into dispatches",
    "stream": "commands and bytes",
    "kernel": "scheduled loops",
}


class Recording(Watcher):
    """Records the compile of `module`, which was just read from `contents`.

    It keeps the kernels of the first target only.
    """

    def __init__(self, module: ModuleOp, contents: bytes, filename: str) -> None:
        self._module, self._filename, self._origins = module, filename, Origins()
        for op in walk(module):
            self._origins.begin_at(op)
        self._panes = [source_pane(contents, filename, module, self._origins)]
        self._calls, self._dataflow = Calls(module), Dataflow(module, self._origins)
        self._computed: dict[Op, list[int]] = {}
        self._nodes: dict[str, list[Node]] = {}
        self._phase: str | None = None
        self._target: str | None = None

    def before(self, one: Pass) -> None:
        if one.name == "inline":
            self._calls = Calls(self._module)
        if one.phase in _NOTES and one.phase != self._phase:
            self._end_phase()
            self._phase = one.phase

    def after(self, one: Pass) -> None:
        if one.name == "inline":
            for function in functions(self._module):
                stacks = self._calls.stacks(function)
                for op, calls in zip(walk(function.body), stacks, strict=True):
                    self._origins.begin_at(op, calls)
            self._dataflow = Dataflow(self._module, self._origins)
        # Each dispatch has an executable of its own only until they are deduplicated.
        if one.name == "outline-dispatches":
            ops = (op for function in functions(self._module) for op in host_ops(function.body))
            self._computed = self._dataflow.assign(filter(does_work, ops))

    def scheduled(self, target: str, program: CpuProgram | GpuProgram) -> None:
        if self._target:
            return
        self._end_phase()
        self._target, module, numbers = target, program.kernels.module, dict[Op, int]()
        entries = (op for op in ops_of(module.body.block) if isinstance(op, kernel.Entry))
        for number, entry in enumerate(entries):
            numbers[entry] = numbers[program.kernels.functions[entry.plan]] = number
        pane = ir_pane("kernel", _NOTES["kernel"], module, self._origins, numbers)
        pane.origins = []  # All the ops of a kernel have the same location.
        self._panes += pane, code_pane(target, program.listings())

    def _end_phase(self) -> None:
        module, origins = self._module, self._origins
        if self._phase == "flow" or (self._phase is None and executables_of(module)):
            self._nodes = {
                function.sym_name: nodes_of(module, function, origins, self._computed)
                for function in entry_points(module)
            }
        if self._phase:
            note = _NOTES[self._phase]
            self._panes.append(ir_pane(self._phase, note, module, origins, executables_of(module)))

    def data(self, shown: str, shapes: Sequence[Sequence[int]], profile: Profile | None) -> Any:
        """Returns the page's data once the compile is done.

        `shown` names the function that the page opens with, and `shapes` are those of its
        arguments.
        """
        places = {place: None for own in self._origins.places for place in own}
        numbers = {place: number for number, place in enumerate(places)}
        return {
            "filename": self._filename,
            "target": self._target,
            "shown": shown,
            "places": list(places),
            "origins": [[numbers[place] for place in own] for own in self._origins.places],
            "panes": self._panes,
            "functions": [
                {
                    "name": (name := function.sym_name),
                    "nodes": self._nodes.get(name, []),
                    "memory": memory_of(function, self._origins, shapes if name == shown else ()),
                }
                for function in entry_points(self._module)
            ],
            "profile": profile and profile.as_dict() | {"events": []},
        }
