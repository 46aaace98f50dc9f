"""Runs a function of `refc.jit` on the CUDA GPU that holds its arguments."""

import functools
from typing import Any

import jax
import numpy as np

from refc.options import device_named
from refc.runtime.gpu import dlpack
from refc.runtime.gpu.arrays import DeviceArray
from refc.runtime.gpu.device import PooledDevice
from refc.runtime.gpu.drivers import open_device
from refc.runtime.module import Function


@functools.cache
def _cuda_ordinals() -> dict[Any, int]:
    try:
        return {device: device.local_hardware_id for device in jax.local_devices(backend="cuda")}
    except RuntimeError:  # This JAX has no CUDA backend.
        return {}


def gpu_of(leaves: list[Any]) -> int | None:
    """Returns the ordinal of the GPU that holds the first array that is on one."""
    ordinals = _cuda_ordinals()
    for leaf in leaves if ordinals else ():
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
            first, *others = leaf.devices()
            if first in ordinals and not others:
                return ordinals[first]
    return None


def run_on_gpu(main: Function, name: str, leaves: list[Any]) -> list[Any]:
    """Runs on the GPU. Only what DLPack cannot describe, such as int4, passes through the host."""
    device = open_device(*device_named(name))
    assert isinstance(device, PooledDevice)
    arguments = [
        leaf
        if dlpack.can_describe(dtype) and device.can_borrow(leaf) and leaf.dtype == dtype
        else np.asarray(leaf, dtype)
        for leaf, (_, dtype) in zip(leaves, main.inputs, strict=True)
    ]
    # JAX wraps the results while the GPU is still working.
    with device.borrowed(arguments) as arrays:
        return [
            jax.dlpack.from_dlpack(x)
            if isinstance(x, DeviceArray) and dlpack.can_describe(x.dtype)
            else jax.device_put(np.asarray(x))
            for x in main.results(*arrays)
        ]
