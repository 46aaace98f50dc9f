"""This module compiles stream IR for the CPU."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.abi import processors
from refc.abi.processors import Processor
from refc.codegen.builder import Expansion, KernelModule
from refc.codegen.cpu import baseline, building, halves
from refc.codegen.cpu.emitter import kernel_source
from refc.codegen.cpu.extrema import with_short_extrema
from refc.codegen.cpu.worker import Worker
from refc.codegen.kernels import build_kernels
from refc.codegen.machine import Cpu
from refc.codegen.overrides import Overrides
from refc.codegen.regions import encode
from refc.codegen.schedules.cpu import schedule
from refc.dialects import flow
from refc.lowering.stream.pack_weights import Argument, Panels, constant_arguments

_TYPICAL_THREADS = 8  # Code for another machine divides its work for so many threads.


def cpu_for(processor: Processor) -> Cpu:
    facts = processor.facts
    threads = _TYPICAL_THREADS if processor.is_elsewhere else processors.thread_count()
    return Cpu(
        facts.vector_bytes, facts.vector_registers, facts.cache_bytes, threads, facts.has_fma
    )


class CpuProgram:
    """The kernels of a module, and the `panels` into which they need their weights packed."""

    def __init__(
        self, module: ModuleOp, processor: Processor, overrides: Overrides, may_pack: bool = True
    ) -> None:
        self._processor = processor
        count = sum(isinstance(op, flow.Executable) for op in module.ops)
        self._worker = Worker.if_worthwhile(count)  # It starts while the kernels are scheduled.
        machine = cpu_for(processor)
        target = f"cpu-{processor.instruction_set}-{machine.threads}"
        constants, self.panels = constant_arguments(module), dict[Argument, Panels]()

        def add_kernel(executable: flow.Executable, name: str, kernels: KernelModule) -> None:
            own = constants[executable.sym_name] if may_pack else ()
            with overrides.choices(executable, target, machine) as choices:
                packed = schedule(executable, name, kernels, machine, own, choices)
            self.panels.update(((executable.sym_name, n), x) for n, x in packed.items())

        expand: Expansion = halves.expand if machine.has_fma else baseline.expand
        has_extrema = processor.facts.has_ieee_extrema
        self.kernels = KernelModule(expand if has_extrema else with_short_extrema(expand))
        self._names = build_kernels(module, add_kernel, self.kernels)

    @cached_property
    def sources(self) -> dict[str, str]:
        """Returns each kernel's Python. All are named `kernel`, so equal ones are cached once."""
        return {
            name: kernel_source(self.kernels.functions[name], "kernel")
            for name in self._names.values()
        }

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
        replay, objects, symbols = building.build(
            self.sources, self._processor, track, self._worker
        )
        functions = self.kernels.functions
        kernels = {
            old: (functions[f"{name}_plan"], symbols[name]) for old, name in self._names.items()
        }
        return {
            "instruction_set": self._processor.instruction_set,
            "triple": self._processor.triple,
            "replay": add_blob(replay),
            "objects": list(map(add_blob, objects.values())),
            **encode(module, kernels, add_blob, calls_lapack=True),
        }
