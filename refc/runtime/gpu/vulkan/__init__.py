"""The Vulkan driver, on the `vulkan` package. It needs Vulkan 1.2."""

from collections.abc import Sequence

from refc.runtime.gpu.device import Device


def devices() -> Sequence[Device]:
    # This import raises Unavailable if the `vulkan` package is missing.
    from refc.runtime.gpu.vulkan.instance import open_all

    return open_all()
