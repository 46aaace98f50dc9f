"""This module runs the steps of a compile, and prints the IR and the times that flags ask for."""

import sys
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Self

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.cpu.target import CpuProgram
from refc.codegen.gpu.target import GpuProgram
from refc.errors import Error
from refc.lowering.pipeline import Pass, named_passes, run_passes
from refc.lowering.text import to_text
from refc.progress import Progress

Program = CpuProgram | GpuProgram


def spell(module: ModuleOp, flags: Namespace, is_verified: bool = True) -> str:
    """Returns the IR as text. Only the generic syntax can print an op that may not verify."""
    generic = flags.mlir_print_op_generic or not is_verified
    return to_text(module, generic=generic, locations=flags.mlir_print_debuginfo)


class Watcher:
    """Follows a module through a compile for its first target. Subclasses act on the events."""

    def before(self, one: Pass) -> None:
        pass

    def after(self, one: Pass) -> None:
        pass

    def scheduled(self, target: str, program: Program) -> None:
        pass


class Steps:
    """Runs the steps of one compile of `module`, and tells the `watcher` of them."""

    def __init__(
        self,
        module: ModuleOp,
        flags: Namespace,
        watcher: Watcher | None = None,
        shows_progress: bool = True,
    ) -> None:
        self._module, self._flags, self.watcher = module, flags, watcher or Watcher()
        self._before = named_passes(flags.mlir_print_ir_before)
        self._after = named_passes(flags.mlir_print_ir_after)
        prints_all = flags.mlir_print_ir_before_all or flags.mlir_print_ir_after_all
        self.progress = Progress(shows_progress and not (prints_all or self._before or self._after))
        self._seconds: list[tuple[str, float]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.progress.clear()
        if self._flags.mlir_timing:
            self._print_times()

    @contextmanager
    def step(self, name: str, module: ModuleOp) -> Iterator[None]:
        """Times a step, and prints `module` if the step fails and a flag asks for that."""
        start = time.perf_counter()
        try:
            yield
        except Error:
            if self._flags.mlir_print_ir_after_failure:
                self.progress.clear()
                text = spell(module, self._flags, is_verified=False)
                print(f"// ----- IR after {name} failed\n{text}", file=sys.stderr)
            raise
        self._seconds.append((name, time.perf_counter() - start))

    def lower(
        self, module: ModuleOp, pipelines: Mapping[str, Sequence[Pass]]
    ) -> dict[str, ModuleOp]:
        """Runs each target's passes, and returns each target's module.

        Targets share a module for as long as their passes agree. Where they part, the first
        target keeps it and the others get copies, which share the bytes of its constants.
        """
        columns = zip(*pipelines.values(), strict=False)
        shared = [first for first, *_ in takewhile(lambda steps: len(set(steps)) == 1, columns)]
        self.run(module, shared)
        branches = defaultdict[tuple[Pass, ...], dict[str, Sequence[Pass]]](dict)
        for target, passes in pipelines.items():
            rest = passes[len(shared) :]
            branches[tuple(rest[:1])][target] = rest
        if len(branches) == 1:
            return dict.fromkeys(pipelines, module)
        copies, lowered = [module, *(module.clone() for _ in range(len(branches) - 1))], {}
        for copy, branch in zip(copies, branches.values(), strict=True):
            lowered.update(self.lower(copy, branch))
        return lowered

    def run(self, module: ModuleOp, passes: Sequence[Pass]) -> None:
        running = run_passes(module, passes)
        watcher = self.watcher if module is self._module else Watcher()
        for one in self.progress.track("pass", passes, len(passes)):
            if self._flags.mlir_print_ir_before_all or one in self._before:
                self._print_ir("before", one, module)
            watcher.before(one)
            with self.step(one.name, module):
                next(running)
            watcher.after(one)
            if self._flags.mlir_print_ir_after_all or one in self._after:
                self._print_ir("after", one, module)

    def _print_ir(self, when: str, one: Pass, module: ModuleOp) -> None:
        text = spell(module, self._flags, is_verified=one.phase != "read")
        print(f"// ----- IR {when} {one.name} ({one.phase})\n{text}", file=sys.stderr)

    def _print_times(self) -> None:
        total = sum(seconds for _, seconds in self._seconds)
        print("Execution time report\n   Seconds   Share  Step", file=sys.stderr)
        for name, seconds in (*self._seconds, ("Total", total)):
            print(f"{seconds:10.4f} {seconds / (total or 1):7.1%}  {name}", file=sys.stderr)
