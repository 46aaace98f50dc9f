"""This module finds a GPU device by its name."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module

from refc.options import DEVICES, plugins
from refc.runtime.gpu.device import Device, Unavailable

DRIVERS = {
    "opencl": "refc.runtime.gpu.opencl",
    "vulkan": "refc.runtime.gpu.vulkan",
    "cuda": "refc.runtime.gpu.cuda",
    "cuda-emulator": "refc.runtime.gpu.cuda_emulator",
}


def all_drivers() -> list[str]:
    """Returns the names of refc's own drivers, and then those of plug-ins."""
    return [*DRIVERS, *(name for name in plugins.DRIVERS.installed() if name not in DEVICES)]


@cache
def devices_of(driver: str) -> Sequence[Device]:
    own = DRIVERS.get(driver)
    module = import_module(own) if own else plugins.DRIVERS.load(driver, Unavailable)
    found: Sequence[Device] = module.devices()
    return found


def open_device(driver: str, number: int) -> Device:
    if number >= len(found := devices_of(driver)):
        raise Unavailable(f"there is no device {driver}:{number}; `refc devices` lists them")
    return found[number]


def cuda_device_of(ordinal: int) -> str:
    """Returns our name for the GPU with this CUDA ordinal. Our numbers skip old GPUs."""
    for number, device in enumerate(devices_of("cuda")):
        if getattr(device, "ordinal", None) == ordinal:
            return f"cuda:{number}"
    raise Unavailable(f"a tensor is on CUDA's device {ordinal}, which refc cannot use")
