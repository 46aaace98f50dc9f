"""The GPU targets that this machine runs. With `REFC_TEST_GPUS=required`, a skip is a failure."""

import os

import pytest

import refc
from refc.runtime.gpu.device import Unavailable
from refc.runtime.gpu.drivers import devices_of

DRIVERS = {
    "opencl": "opencl",
    "opencl-spirv": "opencl",
    "vulkan": "vulkan",
    "cuda": "cuda-emulator",
}
GPU_TARGETS = list(DRIVERS)


def missing(reason):
    (pytest.fail if os.environ.get("REFC_TEST_GPUS") == "required" else pytest.skip)(reason)


def device_for(target):
    """The name of a device that runs `target`: a real GPU for CUDA too, if there is one."""
    reason = f"no device loads {target} code"
    for driver in ["cuda"] * (target == "cuda") + [DRIVERS[target]]:
        try:
            for number, device in enumerate(devices_of(driver)):
                if target in device.targets:
                    return f"{driver}:{number}"
        except Unavailable as error:
            reason = str(error)
    return missing(reason)


def compiled_for(target, text, *flags):
    device = device_for(target)
    return refc.load(refc.compile_str(text, [target], extra_args=flags), device).main
