"""This module drives an open Vulkan device: it loads pipelines, and records command buffers."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from refc.errors import ArtifactError, ExecutionError
from refc.runtime.gpu.device import Address, Copy, Device, Kernel, Launch
from refc.runtime.gpu.exact.legalize import Floats, fit
from refc.runtime.gpu.vulkan import copying
from refc.runtime.gpu.vulkan.api import NULL, call, create, destroy, fetched, vk
from refc.runtime.gpu.vulkan.hardware import Hardware
from refc.runtime.gpu.vulkan.memory import ALIGNMENT, Allocator, Span, copy
from refc.runtime.gpu.vulkan.queue import Commands, Queue
from refc.runtime.gpu.vulkan.workarounds import hide_idioms
from refc.spirv import shader
from refc.spirv.enums import Capability
from refc.spirv.module import Module

_COMPUTE = vk.VK_SHADER_STAGE_COMPUTE_BIT
_FULL_SUBGROUPS = vk.lib.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
_PUSHED_BYTES = shader.PUSHED_SLOTS * shader.SLOT_BYTES


class Pipeline:
    def __init__(self, handle: Any) -> None:
        self.handle = handle


class VulkanDevice(Device):
    targets = ("vulkan",)

    def __init__(self, hardware: Hardware) -> None:
        super().__init__()
        self.hardware, self.name, self.features = hardware, hardware.name, hardware.features
        limits = hardware.limits
        self.threads = min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0])
        self.shared_bytes = limits.maxComputeSharedMemorySize
        self.floats = Floats()  # The probe replaces this.
        self._most_tasks: int = limits.maxComputeWorkGroupCount[0]
        self._handle = hardware.open()
        self._queue = Queue(self._handle, hardware.family)
        self.allocator = Allocator(hardware, self._queue)
        pushed = vk.VkPushConstantRange(stageFlags=_COMPUTE, size=_PUSHED_BYTES)
        self._layout = create(self._handle, "PipelineLayout", pPushConstantRanges=[pushed])
        self._pipelines: set[Any] = set()
        self._zeros = self.allocate(ALIGNMENT)
        self._zeros.write(0, np.zeros(ALIGNMENT, np.uint8))

    def close(self) -> None:
        vk.lib.vkDeviceWaitIdle(self._handle)  # A lost device must still be destroyed.
        for pipeline in list(self._pipelines):
            self._destroy(pipeline)
        destroy(self._handle, "PipelineLayout", self._layout)
        self.allocator.close()
        self._queue.close()
        call("vkDestroyDevice", self._handle, NULL)

    def allocate(self, size: int) -> Span:
        return self.allocator.allocate(size)

    def load(self, kernel: Kernel) -> Pipeline:
        try:
            module = Module.decode(kernel.code)
            if self.hardware.is_nvidia:
                hide_idioms(module)
            fit(module, self.floats)
            lacking = self.hardware.lacking
            if needed := [lacking[key] for key in module.capabilities if key in lacking]:
                raise ValueError(f"it needs {' and '.join(needed)}")
            return self.pipeline(module)
        except (ValueError, ExecutionError) as error:
            raise ArtifactError(f"{self.name} cannot run a kernel: {error}") from None

    def pipeline(self, module: Module) -> Pipeline:
        self._queue.collect()
        code, shuffles = module.encode(), Capability.GroupNonUniformShuffle in module.capabilities
        created = create(self._handle, "ShaderModule", codeSize=len(code), pCode=code)
        try:
            stage = vk.VkPipelineShaderStageCreateInfo(
                flags=_FULL_SUBGROUPS * shuffles,
                stage=_COMPUTE,
                module=created,
                pName=shader.ENTRY_POINT,
            )
            info = vk.VkComputePipelineCreateInfo(stage=stage, layout=self._layout)
            arguments = (self._handle, NULL, 1, info, NULL)
            handle = fetched("VkPipeline", "vkCreateComputePipelines", *arguments)
        finally:
            destroy(self._handle, "ShaderModule", created)
        self._pipelines.add(handle)
        self._queue.free_after(pipeline := Pipeline(handle), partial(self._destroy, handle))
        return pipeline

    def _destroy(self, pipeline: Any) -> None:
        self._pipelines.remove(pipeline)
        destroy(self._handle, "Pipeline", pipeline)

    def record(self, work: Sequence[Launch | Copy]) -> Callable[[], None]:
        with self._queue.recording() as commands:
            commands.used += work
            for number, step in enumerate(work):
                if number:
                    commands.barrier()
                if isinstance(step, Launch):
                    self._launch(commands, step)
                else:
                    self._copy(commands, step)
        return partial(self._queue.submit, commands)

    @cached_property
    def _copier(self) -> Pipeline:
        return self.pipeline(copying.module())

    def _copy(self, commands: Commands, step: Copy) -> None:
        tasks = 0 if self.hardware.is_cpu else copying.tasks_for(step)
        if tasks:
            self._launch(commands, Launch(self._copier, tasks, (step.source, step.target)))
        if (done := tasks * copying.TASK_BYTES) < step.size:
            source, target = _span(step.source), _span(step.target)
            start, to = source.start + step.source.offset, target.start + step.target.offset
            copy(commands, source.block, start + done, target.block, to + done, step.size - done)

    def _launch(self, commands: Commands, launch: Launch) -> None:
        slots = [0, self._zeros.address, *map(_slot, launch.arguments)]
        if (in_place := shader.slots_in_place(len(slots))) < len(slots):
            table = self.holding(np.array(slots[in_place:], np.uint64))
            commands.used.append(table)
            slots[in_place:] = [_slot(Address(table, 0))]
        slots += [0] * (shader.PUSHED_SLOTS - len(slots))
        handle, point = commands.handle, vk.VK_PIPELINE_BIND_POINT_COMPUTE
        call("vkCmdBindPipeline", handle, point, launch.kernel.handle)
        for first in range(0, launch.tasks, self._most_tasks):
            slots[shader.FIRST_TASK] = first
            pushed = vk.ffi.new("uint64_t[]", slots)
            call("vkCmdPushConstants", handle, self._layout, _COMPUTE, 0, _PUSHED_BYTES, pushed)
            call("vkCmdDispatch", handle, min(launch.tasks - first, self._most_tasks), 1, 1)


def _span(address: Address) -> Span:
    """Returns the memory of an address, and notes that a command uses it."""
    assert isinstance(address.memory, Span)
    address.memory.is_recorded = True
    return address.memory


def _slot(argument: Address | int) -> int:
    if isinstance(argument, Address):
        return _span(argument).address + argument.offset
    return int(argument) % 2**64
