"""This module holds a device's one queue. A timeline semaphore counts its finished submissions."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from refc.errors import ExecutionError
from refc.runtime.gpu.vulkan.api import NULL, call, create, destroy, fetched, vk

_PATIENCE = 10**8  # One wait takes so many nanoseconds, after which Python can handle Ctrl-C.
# It bounds the submissions, so that a caller who never waits holds only so much memory.
_MOST_PENDING = 64
_STAGES = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
_WRITES = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
_ACCESSES = _WRITES | vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT
_HOST_ACCESSES = vk.VK_ACCESS_HOST_READ_BIT | vk.VK_ACCESS_HOST_WRITE_BIT
_BEFORE_DEVICE = vk.VkMemoryBarrier(srcAccessMask=_WRITES, dstAccessMask=_ACCESSES)
_BEFORE_ALL = vk.VkMemoryBarrier(srcAccessMask=_WRITES, dstAccessMask=_ACCESSES | _HOST_ACCESSES)


class Commands:
    """A command buffer, and all that it refers to."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.used: list[object] = []

    def barrier(self, includes_host: bool = False) -> None:
        """Makes later commands, also those of later submissions, wait for earlier ones."""
        stages = _STAGES | vk.VK_PIPELINE_STAGE_HOST_BIT * includes_host
        memory = _BEFORE_ALL if includes_host else _BEFORE_DEVICE
        call("vkCmdPipelineBarrier", self.handle, _STAGES, stages, 0, 1, memory, 0, NULL, 0, NULL)


class Queue:
    def __init__(self, device: Any, family: int | None) -> None:
        self.device = device
        self.submitted, self._is_closed = 0, False
        self._handle = fetched("VkQueue", "vkGetDeviceQueue", device, family, 0)
        self._pool = create(device, "CommandPool", queueFamilyIndex=family)
        timeline = vk.VkSemaphoreTypeCreateInfo(semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE)
        self._semaphore = create(device, "Semaphore", pNext=timeline)
        self._pending: deque[Commands] = deque()  # They keep alive whatever is in use.
        self._dropped: deque[Callable[[], None]] = deque()

        self._signal = vk.VkTimelineSemaphoreSubmitInfo(pSignalSemaphoreValues=[0])
        self._submission = vk.VkSubmitInfo(
            pNext=self._signal, pCommandBuffers=[NULL], pSignalSemaphores=[self._semaphore]
        )
        self._wait = vk.VkSemaphoreWaitInfo(pSemaphores=[self._semaphore], pValues=[0])

    def free_after(self, owner: object, free: Callable[[], None]) -> None:
        """Frees once `owner` is gone. A finalizer can run anywhere, so `collect` does the work."""
        weakref.finalize(owner, self._dropped.append, free).atexit = False

    def collect(self) -> None:
        """Frees what nothing refers to any more, and the device has finished with."""
        self.require_open()
        if self._pending:
            query = ("vkGetSemaphoreCounterValue", self.device, self._semaphore)
            self._retire(fetched("uint64_t", *query))
        while self._dropped:
            self._dropped.popleft()()

    def _retire(self, finished: int) -> None:
        while len(self._pending) > self.submitted - finished:
            self._pending.popleft()

    @contextmanager
    def recording(self) -> Iterator[Commands]:
        self.collect()
        device, pool = self.device, self._pool
        info = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
        handle = fetched("VkCommandBuffer", "vkAllocateCommandBuffers", device, info)
        commands = Commands(handle)
        self.free_after(commands, lambda: call("vkFreeCommandBuffers", device, pool, 1, [handle]))
        flags = vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
        call("vkBeginCommandBuffer", handle, vk.VkCommandBufferBeginInfo(flags=flags))
        yield commands
        commands.barrier(includes_host=True)
        call("vkEndCommandBuffer", handle)

    def submit(self, commands: Commands) -> None:
        self.wait(self.submitted - _MOST_PENDING)
        self._submission.pCommandBuffers[0] = commands.handle
        self._signal.pSignalSemaphoreValues[0] = self.submitted + 1
        call("vkQueueSubmit", self._handle, 1, self._submission, NULL)
        self.submitted += 1
        self._pending.append(commands)

    def wait(self, submission: int) -> None:
        """Waits until that many submissions have finished."""
        self.require_open()
        if submission > self.submitted - len(self._pending):
            self._wait.pValues[0] = submission
            while call("vkWaitSemaphores", self.device, self._wait, _PATIENCE) == vk.VK_TIMEOUT:
                pass
            self._retire(submission)

    def finish(self) -> None:
        self.wait(self.submitted)

    def require_open(self) -> None:
        if self._is_closed:
            raise ExecutionError("the Vulkan device has been closed, since Python is exiting")

    def close(self) -> None:
        self._is_closed = True
        destroy(self.device, "CommandPool", self._pool)
        destroy(self.device, "Semaphore", self._semaphore)
