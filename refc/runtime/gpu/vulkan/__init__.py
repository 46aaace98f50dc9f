"""The Vulkan driver, on the `vulkan` package. It needs Vulkan 1.2."""

from collections.abc import Sequence

from refc.runtime.gpu.device import Device


def devices() -> Sequence[Device]:
    from refc.runtime.gpu.vulkan.instance import open_all  # raises Unavailable without the package

    return open_all()
