"""This module opens every device that gives right results, and closes them all at exit."""

import atexit
import os
from typing import Any

from refc.errors import ExecutionError
from refc.runtime.gpu.device import Unavailable
from refc.runtime.gpu.vulkan import probe
from refc.runtime.gpu.vulkan.api import GET_A_DRIVER, NULL, call, extensions, fetched, listed, vk
from refc.runtime.gpu.vulkan.device import VulkanDevice
from refc.runtime.gpu.vulkan.hardware import API_VERSION, Hardware


def open_all() -> list[VulkanDevice]:
    devices: list[VulkanDevice] = []
    try:
        instance = _create_instance()
        atexit.register(_close, instance, devices, os.getpid())
        handles = listed("VkPhysicalDevice", "vkEnumeratePhysicalDevices", instance)
    except (ExecutionError, MemoryError) as error:
        raise Unavailable(f"no Vulkan driver works ({error}); {GET_A_DRIVER}") from None
    refusals = []
    for hardware in sorted(map(Hardware, handles), key=lambda hardware: hardware.rank):
        try:
            devices.append(_open(hardware))
        except Unavailable as error:
            refusals.append(str(error))
        except (ExecutionError, MemoryError) as error:
            refusals.append(f"{hardware.name} cannot be opened: {error}")
    if not devices:
        raise Unavailable("; ".join(refusals) or f"there is no Vulkan device; {GET_A_DRIVER}")
    return devices


def _create_instance() -> Any:
    """The loader hides a driver that is built on another API, as MoltenVK is, unless asked."""
    portability = vk.VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME
    can_ask = portability in extensions("vkEnumerateInstanceExtensionProperties")
    info = vk.VkInstanceCreateInfo(
        flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR * can_ask,
        pApplicationInfo=vk.VkApplicationInfo(pEngineName="refc", apiVersion=API_VERSION),
        ppEnabledExtensionNames=[portability] if can_ask else None,
    )
    return fetched("VkInstance", "vkCreateInstance", info, NULL)


def _open(hardware: Hardware) -> VulkanDevice:
    if objection := hardware.objection():
        raise Unavailable(objection)
    device = VulkanDevice(hardware)
    try:
        probe.require_long_loops(device)
        device.floats = probe.floats_of(device)
    except BaseException:
        device.close()
        raise
    return device


def _close(instance: Any, devices: list[VulkanDevice], process: int) -> None:
    if os.getpid() != process:  # A forked child has none of the driver's threads.
        return
    # The locks are kept, so that a daemon thread cannot use a device that is gone.
    if all(device.lock.acquire(blocking=False) for device in devices):
        for device in devices:
            device.close()
        call("vkDestroyInstance", instance, NULL)
