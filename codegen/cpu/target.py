"""This module compiles stream IR for the CPU."""

import re
from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.abi import commands, processors
from refc.abi.dots import dots_of, extensions_for
from refc.abi.processors import Processor
from refc.codegen.builder import Expansion, KernelModule
from refc.codegen.cpu import baseline, building, halves
from refc.codegen.cpu.emitter import kernel_source
from refc.codegen.cpu.extrema import with_short_extrema
from refc.codegen.kernels import build_kernels
from refc.codegen.machine import Cpu
from refc.codegen.math import recognised
from refc.codegen.overrides import Overrides
from refc.codegen.regions import encode
from refc.codegen.schedules.cpu import schedule
from refc.dialects import flow, kernel
from refc.dialects.core.op import walk
from refc.lowering.stream.encode_weights import Argument
from refc.lowering.stream.pack_weights import Panels, encoded_arguments

_TYPICAL_THREADS = 8  # Code for another machine takes the tuning for so many threads.


def cpu_for(processor: Processor) -> Cpu:
    facts = processor.facts
    threads = _TYPICAL_THREADS if processor.is_elsewhere else processors.thread_count()
    return Cpu(
        facts.vector_bytes,
        facts.vector_registers,
        facts.cache_bytes,
        threads,
        facts.has_fma,
        dots_of(processor),
    )


class CpuProgram:
    """The kernels of a module, and the `panels` into which they need their weights packed.

    A `builder` starts on each kernel as soon as it is scheduled.
    """

    def __init__(
        self,
        module: ModuleOp,
        processor: Processor,
        overrides: Overrides,
        may_pack: bool = True,
        builder: building.Builder | None = None,
    ) -> None:
        self._processor, self._builder = processor, builder
        count = sum(isinstance(op, flow.Executable) for op in module.ops)
        self._is_large = count >= building.FEWEST_KERNELS
        if builder and self._is_large:
            builder.expect_many()
        machine = cpu_for(processor)
        target = f"cpu-{processor.instruction_set}-{machine.tuned_threads}"
        constants, self.panels = encoded_arguments(module), dict[Argument, Panels]()

        def add_kernel(executable: flow.Executable, name: str, kernels: KernelModule) -> None:
            own = constants[executable.sym_name] if may_pack else ()
            with overrides.choices(executable, target, machine) as choices:
                packed = schedule(executable, name, kernels, machine, own, choices)
            self.panels.update(((executable.sym_name, n), x) for n, x in packed.items())

        expand: Expansion = halves.expand if machine.has_fma else baseline.expand
        has_extrema = processor.facts.has_ieee_extrema
        expand = expand if has_extrema else with_short_extrema(expand)
        self.kernels = KernelModule(expand, recognised)
        # Each kernel's Python is named `kernel`, so that equal ones are cached once.
        self.sources: dict[str, str] = {}
        self._names = build_kernels(module, add_kernel, self.kernels, self._print)

    def _print(self, name: str) -> None:
        self.sources[name] = kernel_source(self.kernels.functions[name], "kernel")
        if self._builder:
            self._builder.add(self.sources[name])

    def listings(self) -> dict[str, bytes]:
        """Returns a file for each kernel, for a person to read."""
        note = "refc.codegen.cpu.language defines its intrinsics"
        return {
            f"{name}.py": f"# {name}, from {self._place(name)}. {note}.\n\n{source}".encode()
            for name, source in self.sources.items()
        }

    def _place(self, name: str) -> str:
        """Returns a kernel's location, escaped so that Python cannot take it for an encoding."""
        return re.sub("coding(?=[:=])", r"codin\\x67", ascii(self.kernels.functions[name].where))

    def build(
        self, module: ModuleOp, add_blob: Callable[[bytes], int], track: building.Track
    ) -> dict[str, Any]:
        """Returns the target's part of the manifest. `track` shows the progress."""
        with self._builder or building.Builder(self._processor) as builder:
            if self._is_large:
                builder.expect_many()
            symbols = {name: builder.add(source) for name, source in self.sources.items()}
            replay = builder.add(commands.REPLAY_SYMBOL)
            code = builder.finish(track)
        objects = [*dict.fromkeys(symbols.values()), *builder.subroutines]
        functions = self.kernels.functions
        kernels = {
            old: (functions[f"{name}_plan"], symbols[name]) for old, name in self._names.items()
        }
        used = {op.instruction for op in walk(self.kernels.module) if isinstance(op, kernel.Dot)}
        extensions = extensions_for(lambda dot: dot.name in used)
        return {
            "instruction_set": self._processor.instruction_set,
            **({"extensions": extensions} if extensions else {}),
            "triple": self._processor.triple,
            "replay": add_blob(code[replay]),
            "objects": [add_blob(code[symbol]) for symbol in objects],
            **encode(module, kernels, add_blob, calls_lapack=True),
        }
