"""Takes a module through the steps of a compile, and shows what the flags ask to see of them."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.cpu.target import CpuProgram
from refc.codegen.gpu.target import GpuProgram
from refc.errors import Error
from refc.lowering.pipeline import Pass, named_passes, run_passes
from refc.lowering.text import to_text
from refc.progress import Progress


def spell(module: ModuleOp, flags: Namespace) -> str:
    return to_text(
        module, generic=flags.mlir_print_op_generic, locations=flags.mlir_print_debuginfo
    )


class Watcher:
    """Is told how a compile goes. This one does nothing about it."""

    def before(self, one: Pass) -> None:
        pass

    def after(self, one: Pass) -> None:
        pass

    def scheduled(self, target: str, program: CpuProgram | GpuProgram) -> None:
        pass


class Steps:
    def __init__(self, module: ModuleOp, flags: Namespace, watcher: Watcher | None = None) -> None:
        self._module, self._flags, self.watcher = module, flags, watcher or Watcher()
        self._before = named_passes(flags.mlir_print_ir_before)
        self._after = named_passes(flags.mlir_print_ir_after)
        prints_all = flags.mlir_print_ir_before_all or flags.mlir_print_ir_after_all
        self.progress = Progress(not (prints_all or self._before or self._after))
        self._seconds: list[tuple[str, float]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.progress.clear()
        if self._flags.mlir_timing:
            self._print_times()

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        except Error:
            if self._flags.mlir_print_ir_after_failure:
                self.progress.clear()
                # Only the generic syntax can print an op that does not verify.
                text = to_text(
                    self._module, generic=True, locations=self._flags.mlir_print_debuginfo
                )
                print(f"// ----- IR after {name} failed\n{text}", file=sys.stderr)
            raise
        self._seconds.append((name, time.perf_counter() - start))

    def run(self, passes: Sequence[Pass]) -> None:
        running = run_passes(self._module, passes)
        for one in self.progress.track("pass", passes, len(passes)):
            if self._flags.mlir_print_ir_before_all or one in self._before:
                self._print_ir("before", one)
            self.watcher.before(one)
            with self.step(one.name):
                next(running)
            self.watcher.after(one)
            if self._flags.mlir_print_ir_after_all or one in self._after:
                self._print_ir("after", one)

    def _print_ir(self, when: str, one: Pass) -> None:
        text = spell(self._module, self._flags)
        print(f"// ----- IR {when} {one.name} ({one.phase})\n{text}", file=sys.stderr)

    def _print_times(self) -> None:
        total = sum(seconds for _, seconds in self._seconds)
        print("Execution time report\n   Seconds   Share  Step", file=sys.stderr)
        for name, seconds in (*self._seconds, ("Total", total)):
            print(f"{seconds:10.4f} {seconds / (total or 1):7.1%}  {name}", file=sys.stderr)
