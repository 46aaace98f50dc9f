"""This module emits SPIR-V for `vulkan`. The driver later makes its arithmetic exact."""

from dataclasses import replace

from refc.codegen.machine import Gpu
from refc.codegen.spirv.emitter import Emitter
from refc.dialects import kernel
from refc.dialects.core.op import walk
from refc.dialects.kernel import workgroup
from refc.spirv import shader
from refc.spirv.enums import BuiltIn, Capability, Op, Scope, Semantics
from refc.spirv.function import Value, select
from refc.spirv.module import U32, Type
from refc.spirv.primitives import FOR_VULKAN

GPU = Gpu(threads=256, shared_bytes=32 << 10, atomics=(32,))
# A device's subgroups may be of any size. This serves those of 8 to 64, eight threads at a time.
_WITH_SUBGROUPS = replace(
    GPU,
    name="subgroups",
    subgroup=min(shader.SUBGROUP_SIZES),
    widest_subgroup=max(shader.SUBGROUP_SIZES),
)
VARIANTS = (_WITH_SUBGROUPS,)
SUFFIX = "spv"


class _Vulkan(Emitter[shader.Address]):
    primitives = FOR_VULKAN
    whole_launch = Scope.QueueFamily
    access = (shader.ACCESS,)
    barrier_semantics = (
        Semantics.AcquireRelease
        | Semantics.MakeAvailable
        | Semantics.MakeVisible
        | Semantics.WorkgroupMemory
        | Semantics.UniformMemory
    )
    advanced = staticmethod(shader.advanced)
    pointer = staticmethod(shader.pointer_to)

    def __init__(self, entry: kernel.Entry) -> None:
        super().__init__(entry, shader.new_module(), entry.sym_name)
        inputs, bits = entry.inputs[1:], self.index.bits
        slots = shader.Arguments(self.f, len(inputs), has_64_bits=bits == 64)
        self.thread = self._numbered_thread()
        self._zeros = slots.address(shader.ZEROS)
        group = self.f.built_in(BuiltIn.WorkgroupId, U32).to(self.index)
        arguments = [
            slots.address(slot)
            if isinstance(type, kernel.PointerType)
            else slots.integer(slot, self.type_of(type).bits)
            for slot, type in enumerate(inputs, shader.FIRST_ARGUMENT)
        ]
        self.write_entry(group + slots.integer(shader.FIRST_TASK, bits), arguments)
        shader.declare_entry(self.f, entry.threads)

    def _numbered_thread(self) -> Value:
        """Vulkan need not put neighbouring invocations in one subgroup, so we number them anew.

        That leaves no gap, since the driver asks for full subgroups.
        """
        if not any(isinstance(op, workgroup.Exchange) for op in walk(self.entry)):
            return self.f.built_in(BuiltIn.LocalInvocationId, U32)
        self.module.require(Capability.GroupNonUniform, Capability.GroupNonUniformShuffle)
        parts = (BuiltIn.SubgroupId, BuiltIn.SubgroupSize, BuiltIn.SubgroupLocalInvocationId)
        subgroup, size, member = (self.f.built_in(which, U32, lanes=1) for which in parts)
        return subgroup * size + member

    def exchange(self, op: workgroup.Exchange, value: Value, distance: Value) -> Value:
        widest = _WITH_SUBGROUPS.widest_subgroup
        op.require(self.entry.threads % widest == 0, f"its workgroup is subgroups of {widest}")
        scope = self.f.constant(Scope.Subgroup)
        return self.f.value(
            Op.GroupNonUniformShuffleXor, value.type, scope.id, value.id, distance.id
        )

    def masked_load(self, address: shader.Address, type: Type, mask: Value) -> Value:
        """Loads from some zeros where the mask is false, which needs no branch."""
        chosen = tuple(select(mask, x, y) for x, y in zip(address, self._zeros, strict=True))
        return shader.load(chosen, type)[0]


def emit(entry: kernel.Entry) -> bytes:
    return _Vulkan(entry).module.encode()
