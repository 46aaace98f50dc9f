"""This module compiles stream IR for a GPU target, which needs no device."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.builder import KernelModule
from refc.codegen.gpu.narrowing import fits_32_bits
from refc.codegen.gpu.needs import is_met_by, needs_of
from refc.codegen.kernels import build_kernels
from refc.codegen.machine import Gpu
from refc.codegen.math.gpu import module_for
from refc.codegen.overrides import Overrides
from refc.codegen.regions import encode
from refc.codegen.schedules.gpu import schedule
from refc.dialects import flow, kernel
from refc.dialects.core.kinds import INT
from refc.dialects.upstream.func import Function
from refc.errors import CompileError
from refc.options import plugins

_EMITTERS = {
    "opencl": "refc.codegen.opencl.emitter",
    "opencl-spirv": "refc.codegen.spirv.opencl",
    "vulkan": "refc.codegen.spirv.vulkan",
    "cuda": "refc.codegen.cuda.emitter",
}


class Emitter(Protocol):
    """The module that prints a target's kernels, which is refc's own or a plug-in's.

    It may also have `VARIANTS`: records of devices that have more than `GPU`, the best first.
    """

    GPU: Gpu  # The schedules may count on this much of any device.
    SUFFIX: str  # The files that `--dump-kernels` writes end so.

    def emit(self, entry: kernel.Entry) -> bytes:
        """Returns the code that the target's driver loads."""


def emitter_of(target: str) -> Emitter:
    own = _EMITTERS.get(target)
    emitter: Emitter = import_module(own) if own else plugins.EMITTERS.load(target, CompileError)
    return emitter


class _Built(NamedTuple):
    """A kernel that was scheduled for one kind of device, and what it needs of a device."""

    entry: kernel.Entry
    plan: Function
    needs: dict[str, Any]
    gpu: Gpu


class GpuProgram:
    """The kernels for each kind of device. `kernels` are those of the best kind.

    With `has_small_sizes`, indices have 32 bits, and a call refuses buffers that need more.
    """

    def __init__(
        self,
        module: ModuleOp,
        target: str,
        has_small_sizes: bool = False,
        overrides: Overrides | None = None,
    ) -> None:
        self._module, self._target, self._emitter = module, target, emitter_of(target)
        self._has_small_sizes, overrides = has_small_sizes, overrides or Overrides()
        better: Sequence[Gpu] = getattr(self._emitter, "VARIANTS", ())
        best, *lesser = *better, self._emitter.GPU
        self.kernels, built = self._schedule(best, overrides, {})
        self._variants = [built]
        # A lesser kind keeps the kernels that it can run. It warns of no choice a second time.
        quiet = replace(overrides, is_quiet=True, chosen={})
        for gpu in lesser:
            kept = {name: x for name, x in built.items() if is_met_by(x.needs, gpu)}
            if len(kept) < len(built):
                _, built = self._schedule(gpu, quiet, kept)
                self._variants.append(built)

    def _schedule(
        self, gpu: Gpu, overrides: Overrides, kept: dict[str, _Built]
    ) -> tuple[KernelModule, dict[str, _Built]]:
        executables: dict[str, flow.Executable] = {}

        def add_kernel(executable: flow.Executable, name: str, kernels: KernelModule) -> None:
            if name not in kept:
                executables[name] = executable
                with overrides.choices(executable, self._target, gpu) as choices:
                    schedule(executable, name, kernels, gpu, choices)

        def finished(entry: Function) -> _Built:
            assert isinstance(entry, kernel.Entry)
            plan = kernels.functions[entry.plan]
            if fits_32_bits(executables[entry.sym_name], entry, plan, self._has_small_sizes):
                entry.properties["index_bits"] = INT.encode(32)
            return _Built(entry, plan, needs_of(entry), gpu)

        kernels = module_for(gpu)
        self._names = build_kernels(self._module, add_kernel, kernels)
        names = self._names.values()
        return kernels, {x: kept.get(x) or finished(kernels.functions[x]) for x in names}

    def _distinct(self) -> dict[str, kernel.Entry]:
        """Returns each kernel once. One that is only for lesser kinds is named after them."""
        best = self._variants[0]
        return {
            name if x is best[name] else f"{name}.{x.gpu.name or 'plain'}": x.entry
            for variant in self._variants
            for name, x in variant.items()
        }

    def listings(self) -> dict[str, bytes]:
        """Returns a file for each kernel, for a person to read."""
        emit, suffix = self._emitter.emit, self._emitter.SUFFIX
        return {f"{name}.{suffix}": bytes(emit(x)) for name, x in self._distinct().items()}

    def build(
        self,
        module: ModuleOp,
        add_blob: Callable[[bytes], int],
        track: Callable[[Sequence[str]], Iterable[str]],
    ) -> dict[str, Any]:
        """Returns the target's part of the manifest. `track` shows the progress."""
        entries, emit = self._distinct(), self._emitter.emit
        codes = {entries[x]: add_blob(bytes(emit(entries[x]))) for x in track(list(entries))}

        def described(built: dict[str, _Built]) -> dict[str, Any]:
            plans = {old: (built[name].plan, name) for old, name in self._names.items()}
            kernels = {name: {"code": codes[x.entry], **x.needs} for name, x in built.items()}
            return {"kernels": kernels, **encode(module, plans, add_blob)}

        *better, least = map(described, self._variants)
        return least | {"variants": better, "most_bytes": 2**30 if self._has_small_sizes else 2**62}
