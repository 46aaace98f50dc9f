"""Compiles a module of stream IR for a GPU target. It needs no device."""

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any, Protocol

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.builder import KernelModule
from refc.codegen.gpu.narrowing import fits_32_bits
from refc.codegen.gpu.needs import needs_of
from refc.codegen.kernels import build_kernels
from refc.codegen.machine import Gpu
from refc.codegen.regions import encode
from refc.codegen.schedules.gpu import schedule
from refc.codegen.steering import Steering
from refc.dialects import flow, kernel
from refc.dialects.core.kinds import INT
from refc.errors import CompileError
from refc.options import plugins

_EMITTERS = {
    "opencl": "refc.codegen.opencl.emitter",
    "opencl-spirv": "refc.codegen.spirv.opencl",
    "vulkan": "refc.codegen.spirv.vulkan",
    "cuda": "refc.codegen.cuda.emitter",
}


class Emitter(Protocol):
    """A module, of refc's or of a plug-in."""

    GPU: Gpu  # what the schedules may count on
    SUFFIX: str  # of the files that `--dump-kernels` writes

    def emit(self, entry: kernel.Entry) -> bytes:
        """The code that the target's driver loads."""


def emitter_of(target: str) -> Emitter:
    own = _EMITTERS.get(target)
    emitter: Emitter = import_module(own) if own else plugins.EMITTERS.load(target, CompileError)
    return emitter


class GpuProgram:
    """With `has_small_sizes`, indices have 32 bits, and a call refuses buffers that need more."""

    def __init__(
        self,
        module: ModuleOp,
        target: str,
        has_small_sizes: bool = False,
        steering: Steering | None = None,
    ) -> None:
        self._module, self._emitter = module, emitter_of(target)
        steering = steering or Steering()

        def add_kernel(executable: flow.Executable, name: str, kernels: KernelModule) -> None:
            with steering.choices(executable, target) as choices:
                schedule(executable, name, kernels, self._emitter.GPU, choices)

        self.kernels, self._names = build_kernels(module, add_kernel)
        self._has_small_sizes = has_small_sizes
        for entry in map(self._entry, self._names.values()):
            if fits_32_bits(entry, self.kernels.functions[entry.plan], has_small_sizes):
                entry.properties["index_bits"] = INT.encode(32)

    def _entry(self, name: str) -> kernel.Entry:
        entry = self.kernels.functions[name]
        assert isinstance(entry, kernel.Entry)
        return entry

    def _code(self, name: str) -> bytes:
        return bytes(self._emitter.emit(self._entry(name)))

    def listings(self) -> dict[str, bytes]:
        """A file for each kernel."""
        return {f"{name}.{self._emitter.SUFFIX}": self._code(name) for name in self._names.values()}

    def build(
        self, add_blob: Callable[[bytes], int], track: Callable[[Sequence[str]], Iterable[str]]
    ) -> dict[str, Any]:
        """The target's part of the manifest. `track` shows progress through the kernels."""
        kernels = {
            name: {"code": add_blob(self._code(name)), **needs_of(self._entry(name))}
            for name in track(list(self._names.values()))
        }
        functions = self.kernels.functions
        plans = {old: (functions[f"{name}_plan"], name) for old, name in self._names.items()}
        return {
            "kernels": kernels,
            **encode(self._module, plans, add_blob),
            "most_bytes": 2**30 if self._has_small_sizes else 2**62,
        }
