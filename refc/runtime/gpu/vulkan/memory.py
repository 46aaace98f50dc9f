"""This module allocates device memory.

A device may allow only 4,096 allocations, so small requests share blocks.
"""

from bisect import bisect
from functools import partial
from typing import Any

import numpy as np

from refc.elements import Array
from refc.runtime.gpu.device import Memory
from refc.runtime.gpu.vulkan.api import NULL, call, create, destroy, fetched, ffi, vk
from refc.runtime.gpu.vulkan.hardware import Hardware
from refc.runtime.gpu.vulkan.queue import Commands, Queue

ALIGNMENT = 64
BLOCK_BYTES = 64 << 20  # A larger request gets a block of its own.
STAGING_BYTES = 16 << 20

_USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.lib.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT  # The package's own list lacks it.
    | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)
_LOCAL = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_COHERENT = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_MAPPED = _COHERENT | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT  # Uncached memory is very slow to read.
# These list the flags of a type of memory, the best first. Vulkan promises the last of each.
FOR_KERNELS = (_LOCAL | _MAPPED, _LOCAL)
FOR_STAGING = (_MAPPED, _COHERENT)


class Block:
    """One allocation, with one buffer over all of it."""

    def __init__(self, device: Any, hardware: Hardware, size: int, kinds: tuple[int, ...]) -> None:
        self._device, self.size = device, size
        self.gaps = [(0, size)]  # It lists the start and end of each free range, in order.
        self.buffer, self._memory = create(device, "Buffer", size=size, usage=_USAGE), NULL
        try:
            self.mapped = self._back(hardware, kinds)
        except BaseException:
            self.close()
            raise
        info = vk.VkBufferDeviceAddressInfo(buffer=self.buffer)
        self.address: int = vk.lib.vkGetBufferDeviceAddress(device, ffi.addressof(info))

    def _back(self, hardware: Hardware, kinds: tuple[int, ...]) -> Array | None:
        device, memory = self._device, hardware.memory
        needs = fetched(
            "VkMemoryRequirements", "vkGetBufferMemoryRequirements", device, self.buffer
        )
        kind, number = next(
            (kind, number)
            for kind in kinds
            for number in range(memory.memoryTypeCount)
            if needs.memoryTypeBits >> number & 1
            and memory.memoryTypes[number].propertyFlags & kind == kind
        )
        if needs.size > memory.memoryHeaps[memory.memoryTypes[number].heapIndex].size:
            raise MemoryError(f"{hardware.name} has less than {self.size} bytes of memory")
        flags = vk.VkMemoryAllocateFlagsInfo(flags=vk.lib.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
        info = vk.VkMemoryAllocateInfo(
            pNext=flags, allocationSize=needs.size, memoryTypeIndex=number
        )
        self._memory = fetched("VkDeviceMemory", "vkAllocateMemory", device, info, NULL)
        call("vkBindBufferMemory", device, self.buffer, self._memory, 0)
        if kind & _COHERENT != _COHERENT:
            return None
        start = fetched("void*", "vkMapMemory", device, self._memory, 0, self.size, 0)
        return np.frombuffer(ffi.buffer(start, self.size), np.uint8)

    def take(self, size: int) -> int | None:
        """Takes that many bytes at an aligned address, and returns their start if they fit."""
        for number, (start, end) in enumerate(self.gaps):
            first = start + -(self.address + start) % ALIGNMENT
            if first + size <= end:
                left = [(start, first), (first + size, end)]
                self.gaps[number : number + 1] = [(low, high) for low, high in left if low < high]
                return first
        return None

    def give_back(self, start: int, end: int) -> None:
        at = bisect(self.gaps, (start, end))
        if at < len(self.gaps) and self.gaps[at][0] == end:
            end = self.gaps.pop(at)[1]
        if at and self.gaps[at - 1][1] == start:
            start, at = self.gaps.pop(at - 1)[0], at - 1
        self.gaps.insert(at, (start, end))

    @property
    def is_unused(self) -> bool:
        return self.gaps == [(0, self.size)]

    def close(self) -> None:
        destroy(self._device, "Buffer", self.buffer)
        call("vkFreeMemory", self._device, self._memory, NULL)


class Allocator:
    def __init__(self, hardware: Hardware, queue: Queue) -> None:
        self._hardware, self.queue = hardware, queue
        self.blocks: list[Block] = []
        self._ring: Block | None = None
        self._staged = 0

    def allocate(self, size: int) -> "Span":
        rounded = size + -size % ALIGNMENT
        if rounded + ALIGNMENT > (limit := self._hardware.largest_allocation):
            raise MemoryError(
                f"{self._hardware.name} allocates less than {limit} bytes at once, not {size}"
            )
        try:
            block, start = self._place(rounded)
        except MemoryError:  # Pending work may hold memory that has been dropped.
            self.queue.finish()
            block, start = self._place(rounded)
        span = Span(self, block, start, size)
        self.queue.free_after(span, partial(self._free, block, start, start + rounded))
        return span

    def _place(self, size: int) -> tuple[Block, int]:
        self.queue.collect()
        for block in self.blocks:
            if (start := block.take(size)) is not None:
                return block, start
        if len(self.blocks) + 1 >= self._hardware.limits.maxMemoryAllocationCount:
            raise MemoryError(f"{self._hardware.name} allows no more allocations")
        block_size = max(size + ALIGNMENT, BLOCK_BYTES)
        self.blocks.append(Block(self.queue.device, self._hardware, block_size, FOR_KERNELS))
        start = self.blocks[-1].take(size)
        assert start is not None
        return self.blocks[-1], start

    def _free(self, block: Block, start: int, end: int) -> None:
        block.give_back(start, end)
        if block.is_unused:
            self.blocks.remove(block)
            block.close()

    def stage(self, size: int) -> tuple[Block, int, Array]:
        """Takes bytes of a ring that the host can reach, and returns their block, start and view.

        It waits for the device only as the ring wraps around.
        """
        if self._ring is None:
            self._ring = Block(self.queue.device, self._hardware, STAGING_BYTES, FOR_STAGING)
        if self._staged + size > STAGING_BYTES:
            self.queue.finish()
            self._staged = 0
        start, self._staged = self._staged, self._staged + size + -size % ALIGNMENT
        assert self._ring.mapped is not None
        return self._ring, start, self._ring.mapped[start : start + size]

    def close(self) -> None:
        for block in filter(None, (*self.blocks, self._ring)):
            block.close()


class Span(Memory):
    """A part of a block."""

    def __init__(self, allocator: Allocator, block: Block, start: int, size: int) -> None:
        self._allocator, self._queue = allocator, allocator.queue
        self.block, self.start, self.size = block, start, size
        self.address = block.address + start
        self.is_recorded = False  # Until it is, the device cannot be using it.

    def write(self, offset: int, source: Array) -> None:
        self._queue.require_open()
        if self.block.mapped is not None:
            if self.is_recorded:
                self._queue.finish()
            self.block.mapped[self.start + offset :][: source.size] = source
            return
        for done in range(0, source.size, STAGING_BYTES):
            part = source[done : done + STAGING_BYTES]
            ring, start, staged = self._allocator.stage(part.size)
            staged[:] = part
            self._transfer(ring, start, self.block, self.start + offset + done, part.size)

    def read(self, offset: int, target: Array) -> None:
        self._queue.require_open()
        if self.block.mapped is not None:
            self._queue.finish()
            target[:] = self.block.mapped[self.start + offset :][: target.size]
            return
        for done in range(0, target.size, STAGING_BYTES):
            part = target[done : done + STAGING_BYTES]
            ring, start, staged = self._allocator.stage(part.size)
            self._transfer(self.block, self.start + offset + done, ring, start, part.size)
            self._queue.finish()
            part[:] = staged

    def _transfer(self, source: Block, start: int, target: Block, to: int, size: int) -> None:
        with self._queue.recording() as commands:
            commands.used.append(self)
            copy(commands, source, start, target, to, size)
        self._queue.submit(commands)


def copy(commands: Commands, source: Block, start: int, target: Block, to: int, size: int) -> None:
    region = vk.VkBufferCopy(srcOffset=start, dstOffset=to, size=size)
    call("vkCmdCopyBuffer", commands.handle, source.buffer, target.buffer, 1, region)
