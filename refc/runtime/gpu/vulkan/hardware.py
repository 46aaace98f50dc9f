"""This module asks what a physical device has, and opens it with all that kernels can use."""

from collections.abc import Collection
from typing import Any

from refc.runtime.gpu.vulkan.api import (
    GET_A_DRIVER,
    NULL,
    call,
    extensions,
    fetched,
    listed,
    string,
    vk,
)
from refc.spirv.enums import Capability, Mode
from refc.spirv.shader import SUBGROUP_SIZES

API_VERSION = vk.VK_MAKE_VERSION(1, 2, 0)

_NVIDIA = 0x10DE
_REQUIRED = ("bufferDeviceAddress", "timelineSemaphore", "vulkanMemoryModel")
_OPTIONAL = {
    Capability.Float16: "shaderFloat16",
    Capability.Float64: "shaderFloat64",
    Capability.Int64: "shaderInt64",
    Capability.Int16: "shaderInt16",
    Capability.Int8: "shaderInt8",
    Capability.StorageBuffer16BitAccess: "storageBuffer16BitAccess",
    Capability.StorageBuffer8BitAccess: "storageBuffer8BitAccess",
    Capability.GroupNonUniformShuffle: "computeFullSubgroups",
}
# A device that lists the portability subset may be opened only with it. What it lacks is graphics.
_PORTABILITY = vk.VK_KHR_PORTABILITY_SUBSET_EXTENSION_NAME
_FULL_SUBGROUPS = vk.VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME
_FEATURES = {
    "f64": ("shaderFloat64", "shaderInt64"),  # Kernels work on a float's bits.
    "i64": ("shaderInt64",),
    "16-bit storage": ("shaderInt16", "storageBuffer16BitAccess"),
    "8-bit storage": ("shaderInt8", "storageBuffer8BitAccess"),
    "subgroups": ("computeFullSubgroups",),
}
# Each float control has a prefix of properties, and one that says which widths go together.
_FLOAT_CONTROLS = {
    Mode.SignedZeroInfNanPreserve: ("shaderSignedZeroInfNanPreserve", None),
    Mode.DenormPreserve: ("shaderDenormPreserve", "denormBehaviorIndependence"),
    Mode.RoundingModeRTE: ("shaderRoundingModeRTE", "roundingModeIndependence"),
}
_WIDTHS_TOGETHER: dict[int, list[tuple[int, ...]]] = {
    vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL: [(16,), (32,), (64,)],
    vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY: [(32,), (16, 64)],
    vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE: [(16, 32, 64)],
}
_BEST_FIRST = (
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_OTHER,
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU,
)


class _Features:
    """The features of Vulkan 1.0 to 1.2 and of extensions, as chained structs, all off."""

    def __init__(self, extensions: Collection[str]) -> None:
        subgroups = vk.VkPhysicalDeviceSubgroupSizeControlFeatures()
        last = subgroups if _FULL_SUBGROUPS in extensions else None
        newest = vk.VkPhysicalDeviceVulkan12Features(pNext=last)
        middle = vk.VkPhysicalDeviceVulkan11Features(pNext=newest)
        self.chain = vk.VkPhysicalDeviceFeatures2(pNext=middle)
        self._structs = (self.chain.features, middle, newest, subgroups)

    def holder(self, name: str) -> Any:
        return next(struct for struct in self._structs if hasattr(struct, name))


class Hardware:
    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self._basics = self._get("Properties")
        self.name, self.limits = string(self._basics.deviceName), self._basics.limits
        self.rank = _BEST_FIRST.index(self._basics.deviceType)
        self.is_cpu = self._basics.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        self.is_nvidia = self._basics.vendorID == _NVIDIA
        self.memory = self._get("MemoryProperties")
        self.family = self._compute_family()
        self.properties = vk.VkPhysicalDeviceVulkan12Properties()
        self.largest_allocation = 0
        offered = extensions("vkEnumerateDeviceExtensionProperties", handle)
        self._extensions = [name for name in (_PORTABILITY, _FULL_SUBGROUPS) if name in offered]
        self._supported: list[str] = []
        if self._basics.apiVersion >= API_VERSION:
            self._ask_the_rest()

    def _get(self, what: str) -> Any:
        return fetched(f"VkPhysicalDevice{what}", f"vkGetPhysicalDevice{what}", self.handle)

    def _compute_family(self) -> int | None:
        query = "vkGetPhysicalDeviceQueueFamilyProperties"
        for number, family in enumerate(listed("VkQueueFamilyProperties", query, self.handle)):
            if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT:
                return number
        return None

    def _ask_the_rest(self) -> None:
        older = vk.VkPhysicalDeviceVulkan11Properties(pNext=self.properties)
        chain = vk.VkPhysicalDeviceProperties2(pNext=older)
        call("vkGetPhysicalDeviceProperties2", self.handle, chain)
        self.largest_allocation = older.maxMemoryAllocationSize
        features = _Features(self._extensions)
        call("vkGetPhysicalDeviceFeatures2", self.handle, features.chain)
        wanted = (*_REQUIRED, *_OPTIONAL.values())
        self._supported = [name for name in wanted if getattr(features.holder(name), name)]
        is_useful = {
            "shaderFloat64": self.properties.shaderSignedZeroInfNanPreserveFloat64,
            "computeFullSubgroups": older.subgroupSize in SUBGROUP_SIZES
            and older.subgroupSupportedStages & vk.VK_SHADER_STAGE_COMPUTE_BIT
            and older.subgroupSupportedOperations & vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT,
        }
        self._supported = [name for name in self._supported if is_useful.get(name, True)]

    @property
    def features(self) -> list[str]:
        """The device's features, as `Device` names them."""
        return [name for name, needs in _FEATURES.items() if set(needs) <= set(self._supported)]

    @property
    def lacking(self) -> dict[Capability, str]:
        """The capabilities that a shader may not declare, each with the missing feature."""
        return {key: name for key, name in _OPTIONAL.items() if name not in self._supported}

    def objection(self) -> str | None:
        """Returns why the device cannot be used, as far as that shows without running anything."""
        if self._basics.apiVersion < API_VERSION:
            return f"{self.name} lacks Vulkan 1.2; {GET_A_DRIVER}"
        if self.family is None:
            return f"{self.name} has no compute queue"
        if missing := [name for name in _REQUIRED if name not in self._supported]:
            return f"{self.name} lacks {' and '.join(missing)}; {GET_A_DRIVER}"
        if not self.properties.shaderSignedZeroInfNanPreserveFloat32:
            return f"{self.name} does not keep NaN, infinities and signed zeros; {GET_A_DRIVER}"
        return None

    def float_controls(self) -> list[tuple[Mode, int]]:
        """Returns the controls that make floats more exact, each with a width in bits."""
        found = []
        for mode, (stem, independence) in _FLOAT_CONTROLS.items():
            groups = _WIDTHS_TOGETHER[vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL]
            if independence:
                groups = _WIDTHS_TOGETHER[getattr(self.properties, independence)]
            for widths in groups:
                if all(getattr(self.properties, f"{stem}Float{bits}") for bits in widths):
                    found += [(mode, bits) for bits in widths]
        return found

    def open(self) -> Any:
        features = _Features(self._extensions)
        for name in self._supported:
            setattr(features.holder(name), name, vk.VK_TRUE)
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=self.family, pQueuePriorities=[1.0])
        info = vk.VkDeviceCreateInfo(
            pNext=features.chain,
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=self._extensions or None,
        )
        return fetched("VkDevice", "vkCreateDevice", self.handle, info, NULL)
