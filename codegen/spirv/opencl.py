"""This module emits SPIR-V for `opencl-spirv`, with the parameters of an OpenCL C kernel.

A pointer is a buffer and a 64-bit count of bytes into it, and a scalar is a 64-bit integer.
"""

from refc.abi.gpu import KERNEL_NAME
from refc.codegen.machine import Gpu
from refc.codegen.spirv.emitter import Emitter
from refc.dialects import kernel
from refc.dialects.core.types import ElementType
from refc.spirv import enums
from refc.spirv.enums import Decoration, Mode, Op, Semantics, Storage
from refc.spirv.function import Value
from refc.spirv.module import F16, F32, I64, U8, U16, U64, Module, Type, text
from refc.spirv.primitives import FOR_OPENCL

GPU = Gpu(threads=256, shared_bytes=32 << 10, atomics=(32,), halves=("f16",))
SUFFIX = "spv"


class _OpenCl(Emitter[int]):
    """An emitter whose addresses are the ids of pointers to bytes."""

    primitives = FOR_OPENCL
    whole_launch = enums.Scope.Device
    barrier_semantics = (
        Semantics.SequentiallyConsistent
        | Semantics.WorkgroupMemory
        | Semantics.CrossWorkgroupMemory
    )

    def __init__(self, entry: kernel.Entry) -> None:
        module = Module((1, 0))
        module.require(enums.Capability.Addresses, enums.Capability.Kernel)
        module.note(Op.MemoryModel, enums.Addressing.Physical64, enums.MemoryModel.OpenCL)
        super().__init__(entry, module, KERNEL_NAME)  # PoCL finds the kernel by its debug name.
        self._bytes = module.pointer(Storage.CrossWorkgroup, module.scalar(U8))
        self.thread = self.f.built_in(enums.BuiltIn.LocalInvocationId, U64)
        arguments: list[Value | int] = [
            self._pointer_parameter(parameter.name_hint)
            if isinstance(parameter.type, kernel.PointerType)
            else self.f.parameter(U64)
            for parameter in entry.body.args[1:]
        ]
        self.write_entry(self.f.built_in(enums.BuiltIn.WorkgroupId, U64), arguments)
        self._declare_entry()

    def _pointer_parameter(self, name: str | None) -> int:
        self.module.name(buffer := self.f.raw_parameter(self._bytes), name)
        return self.advanced(buffer, self.f.parameter(I64), 1)

    def _declare_entry(self) -> None:
        module, id, inputs = self.module, self.f.id, []
        for variable, storage in module.variables.items():
            if storage == Storage.Input:
                inputs.append(variable)
                module.decorate(variable, Decoration.Constant)
            else:
                module.decorate(variable, Decoration.Alignment, 16)
        module.note(Op.EntryPoint, enums.ExecutionModel.Kernel, id, *text(KERNEL_NAME), *inputs)
        module.note(Op.ExecutionMode, id, Mode.LocalSize, self.entry.threads, 1, 1)
        module.note(Op.ExecutionMode, id, Mode.ContractionOff)

    def convert(self, x: Value, source: ElementType, to: ElementType) -> Value:
        """Converts an f16 through a variable, as every device can when it loads or stores one."""
        if "f16" not in (str(source), str(to)):
            return super().convert(x, source, to)
        f, module, is_widened = self.f, self.module, str(source) == "f16"
        module.require(enums.Capability.Float16Buffer)
        bits = f.variable(x if is_widened else f.constant(0, U16))
        half = f.result(Op.Bitcast, module.pointer(Storage.Function, module.scalar(F16)), bits.id)
        library, place = module.imported("OpenCL.std"), (f.constant(0, U64).id, half)
        if is_widened:
            return f.value(Op.ExtInst, F32, library, enums.OpenCl.vload_half, *place)
        nothing = module.type(Op.TypeVoid)
        f.result(
            Op.ExtInst,
            nothing,
            library,
            enums.OpenCl.vstore_half_r,
            x.id,
            *place,
            enums.Rounding.RTE,
        )
        return bits.get()

    def advanced(self, address: int, count: Value, size: int) -> int:
        return self.f.result(Op.PtrAccessChain, self._bytes, address, (count.to(I64) * size).id)

    def pointer(self, address: int, type: Type, lanes: int = 1) -> int:
        pointer = self.module.pointer(Storage.CrossWorkgroup, self.module.vector(type, lanes))
        return address if pointer == self._bytes else self.f.result(Op.Bitcast, pointer, address)


def emit(entry: kernel.Entry) -> bytes:
    return _OpenCl(entry).module.encode()
