"""This module defines how our Vulkan compute shaders take arguments and reach memory.

Each argument takes a slot of 8 bytes, and a pointer is a device address, so there are no
descriptors and no limit on the size of a binding. The push constants hold these slots:

    the first task of this dispatch, the address of some zeros, the arguments...

If the slots do not all fit, the last that does is the address of a table of the others.
"""

from collections.abc import Sequence
from functools import cached_property

from refc.spirv import enums
from refc.spirv.enums import Capability, Decoration, Op, Storage
from refc.spirv.function import Function, Value
from refc.spirv.module import I64, U32, U64, Module, Type, text

ENTRY_POINT = "main"
PUSHED_SLOTS = 16  # Every device has 128 bytes of push constants.
SLOT_BYTES = 8
SUBGROUP_SIZES = (8, 16, 32, 64)  # A device runs shuffles only with one of these sizes.
FIRST_TASK, ZEROS, FIRST_ARGUMENT = range(3)

# An address is a 64-bit integer, or its low and high words if the device may lack those.
Address = tuple[Value, ...]

_NARROW_STORAGE = {8: Capability.StorageBuffer8BitAccess, 16: Capability.StorageBuffer16BitAccess}
ACCESS = enums.Access.NonPrivatePointer  # Barriers order only non-private accesses.


def slots_in_place(slots: int) -> int:
    """Returns how many of a launch's slots are push constants themselves."""
    return slots if slots <= PUSHED_SLOTS else PUSHED_SLOTS - 1


def new_module() -> Module:
    module = Module((1, 5))  # Vulkan 1.2 takes this version.
    module.require(Capability.Shader, Capability.VulkanMemoryModel)
    module.require(Capability.PhysicalStorageBufferAddresses)
    module.note(Op.MemoryModel, enums.Addressing.PhysicalStorageBuffer64, enums.MemoryModel.Vulkan)
    return module


def declare_entry(f: Function, threads: int) -> None:
    interface = f.module.variables
    f.module.note(
        Op.EntryPoint, enums.ExecutionModel.GLCompute, f.id, *text(ENTRY_POINT), *interface
    )
    f.module.note(Op.ExecutionMode, f.id, enums.Mode.LocalSize, threads, 1, 1)


class Arguments:
    def __init__(self, f: Function, count: int, has_64_bits: bool) -> None:
        self._f, self._has_64_bits = f, has_64_bits
        self._in_place = slots_in_place(FIRST_ARGUMENT + count)

    @cached_property
    def _pushed(self) -> int:
        module = self._f.module
        block = module.type(Op.TypeStruct, *[module.vector(U32, 2)] * PUSHED_SLOTS)
        module.decorate(block, Decoration.Block)
        for slot in range(PUSHED_SLOTS):
            module.note(Op.MemberDecorate, block, slot, Decoration.Offset, slot * SLOT_BYTES)
        return module.variable(Storage.PushConstant, block, "arguments")

    def _pushed_words(self, slot: int) -> list[Value]:
        f, pair = self._f, self._f.module.vector(U32, 2)
        pointer = f.module.pointer(Storage.PushConstant, pair)
        place = f.result(Op.AccessChain, pointer, self._pushed, f.constant(slot).id)
        return f.lanes(f.result(Op.Load, pair, place), U32, 2)

    def _words(self, slot: int) -> list[Value]:
        if slot < self._in_place:
            return self._pushed_words(slot)
        table = self._address(self._pushed_words(self._in_place))
        return load(advanced(table, self._f.constant(slot - self._in_place), SLOT_BYTES), U32, 2)

    def _joined(self, words: Sequence[Value]) -> Value:
        return self._f.value(Op.Bitcast, U64, self._f.packed(words))

    def _address(self, words: Sequence[Value]) -> Address:
        return (self._joined(words),) if self._has_64_bits else tuple(words)

    def address(self, slot: int) -> Address:
        return self._address(self._words(slot))

    def integer(self, slot: int, bits: int) -> Value:
        """Returns an argument as an integer that has at least its low `bits`."""
        words = self._words(slot)
        return self._joined(words) if bits == 64 else words[0]


def advanced(address: Address, count: Value, size: int) -> Address:
    """Advances an address. We add it up ourselves, as a driver may index in 32 bits of bytes."""
    shift = size.bit_length() - 1
    if len(address) == 1:
        return (address[0] + (count.to(I64) << shift),)
    low = address[0] + (count << shift)
    carry = (low < address[0]).to(U32)
    return low, address[1] + (count.signed >> min(32 - shift, 31)) + carry


def pointer_to(address: Address, type: Type, lanes: int = 1) -> int:
    f = address[0].f
    if type.bits in _NARROW_STORAGE:
        f.module.require(_NARROW_STORAGE[type.bits])
    pointer = f.module.pointer(Storage.PhysicalStorageBuffer, f.module.vector(type, lanes))
    op = Op.ConvertUToPtr if len(address) == 1 else Op.Bitcast
    return f.result(op, pointer, f.packed(address))


def load(address: Address, type: Type, lanes: int = 1) -> list[Value]:
    return address[0].f.load(pointer_to(address, type, lanes), type, lanes, ACCESS)


def store(address: Address, lanes: Sequence[Value]) -> None:
    address[0].f.store(pointer_to(address, lanes[0].type, len(lanes)), lanes, ACCESS)
