"""This module calls Vulkan through the `vulkan` package, and raises its failures as our errors."""

from typing import Any

from refc.errors import ExecutionError
from refc.runtime.gpu.device import Unavailable

GET_A_DRIVER = (
    "install your GPU's Vulkan driver or, to run without a GPU, `micromamba create -p DIR "
    "-c conda-forge mesa-lavapipe` and set "
    "VK_ICD_FILENAMES=DIR/share/vulkan/icd.d/lvp_icd.x86_64.json"
)

try:
    import vulkan
except ImportError:
    raise Unavailable("the vulkan package is missing: `pip install vulkan`") from None
except OSError:
    raise Unavailable("the Vulkan loader is missing: `apt-get install libvulkan1`") from None

vk: Any = vulkan
ffi = vk.ffi
NULL = ffi.NULL

_OUT_OF_MEMORY = (
    vk.VK_ERROR_OUT_OF_HOST_MEMORY,
    vk.VK_ERROR_OUT_OF_DEVICE_MEMORY,
    vk.VK_ERROR_TOO_MANY_OBJECTS,
)


def call(name: str, *arguments: Any) -> Any:
    """Calls a function, with structs by address. The package's wrappers are slow, some wrong."""
    result = getattr(vk.lib, name)(*map(_passed, arguments))
    if result is not None and result < 0:
        if result in _OUT_OF_MEMORY:
            raise MemoryError(f"the Vulkan device is out of memory, in {name}")
        cause = vk.exception_codes[result].__name__ if result in vk.exception_codes else result
        raise ExecutionError(f"{name} failed with {cause}")
    return result


def _passed(argument: Any) -> Any:
    is_struct = isinstance(argument, ffi.CData) and ffi.typeof(argument).kind == "struct"
    return ffi.addressof(argument) if is_struct else argument


def fetched(type: str, name: str, *arguments: Any) -> Any:
    """Returns what a function writes through its last parameter."""
    place = ffi.new(f"{type}*")
    call(name, *arguments, place)
    return place[0]


def listed(type: str, name: str, *arguments: Any) -> Any:
    """Returns what a function lists through its last two parameters."""
    count = ffi.new("uint32_t*")
    call(name, *arguments, count, NULL)
    items = ffi.new(f"{type}[]", count[0])
    call(name, *arguments, count, items)
    return items


def extensions(name: str, *arguments: Any) -> list[str]:
    """Returns the names of the extensions that a function lists, without those of layers."""
    found = listed("VkExtensionProperties", name, *arguments, NULL)
    return [string(extension.extensionName) for extension in found]


def create(device: Any, kind: str, **fields: Any) -> Any:
    info = getattr(vk, f"Vk{kind}CreateInfo")(**fields)
    return fetched(f"Vk{kind}", f"vkCreate{kind}", device, info, NULL)


def destroy(device: Any, kind: str, handle: Any) -> None:
    call(f"vkDestroy{kind}", device, handle, NULL)


def string(characters: Any) -> str:
    return str(ffi.string(characters).decode(errors="replace"))
