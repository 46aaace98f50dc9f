"""Stands in for IREE's VM as far as scripts touch it: modules, and the context that loads them."""

import copy
import os
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from refc.errors import Error
from refc.files import AnyPath
from refc.iree.runtime.errors import CannotLoad, InvalidArgument, NotFound, as_iree_error
from refc.iree.runtime.io import ParametersModule
from refc.iree.runtime.system_setup import HalDevice
from refc.runtime.artifact import Artifact
from refc.runtime.loading import load_opened
from refc.runtime.module import Function, Module
from refc.runtime.parameters import Parameters


class VmInstance:
    """refc needs no instance, so this holds nothing."""


class HalModule(NamedTuple):
    """Gives a context the device for the modules that come after it."""

    device: HalDevice
    name: str = "hal"


def create_hal_module(*arguments: Any, **keywords: Any) -> HalModule:
    """Takes `(instance, device)`, `(instance, devices=[device])` or, as in 2022, `(device)`."""
    given = [*arguments, keywords.get("device"), *(keywords.get("devices") or ())]
    devices = {device for device in given if isinstance(device, HalDevice)}
    if len(devices) != 1:
        raise InvalidArgument("a context has one device; `refc.load` binds several by name")
    return HalModule(devices.pop())


@dataclass(frozen=True)
class VmFunction:
    module_name: str
    name: str
    reflection: dict[str, str]


class VmModule:
    """Holds an artifact that is not yet loaded."""

    version = 0

    def __init__(self, source: bytes | str) -> None:
        try:
            artifact = Artifact(source)
        except Error as error:
            raise as_iree_error(error) from None
        self.artifact, self.targets = artifact, list(artifact.targets)
        part = artifact.targets[self.targets[0]]
        name, self._structures = part.get("module") or "module", part.get("iree.abi", {})
        self.name: str = name.replace(".", "_")  # In IREE, a dot precedes a function's name.
        self.function_names = [key for key, f in artifact.functions.items() if not f.is_initializer]

    def __repr__(self) -> str:
        return f"<VmModule {self.name} : [{', '.join(self.function_names)}]>"

    @staticmethod
    def from_flatbuffer(instance: Any, buffer: Any = None, *_: Any, **hints: Any) -> "VmModule":
        """Wraps an artifact's bytes. IREE's version of 2022 took no instance."""
        contents = instance if buffer is None else buffer
        try:
            return VmModule(
                contents if isinstance(contents, bytes) else bytes(memoryview(contents))
            )
        except TypeError:
            raise CannotLoad(f"a module is made of bytes, not {type(contents).__name__}") from None

    copy_buffer = from_buffer = wrap_buffer = from_flatbuffer

    @staticmethod
    def mmap(
        instance: VmInstance, filepath: AnyPath, destroy_callback: Callable[[], Any] | None = None
    ) -> "VmModule":
        """Reads the file and does not map it, so that the module outlives the file."""
        module = VmModule(os.path.abspath(filepath))
        if destroy_callback:
            weakref.finalize(module, destroy_callback)
        return module

    def lookup_function(self, name: str, linkage: object = None) -> VmFunction | None:
        if name not in self.function_names:
            return None
        abi = self._structures.get(name)
        return VmFunction(self.name, name, {"iree.abi": abi} if abi else {})


AnyModule = VmModule | HalModule | ParametersModule


class VmContext:
    """Loads modules. Each context has its own copy of a module's globals."""

    def __init__(self, instance: VmInstance, modules: Iterable[AnyModule] | None = None) -> None:
        self._device: HalDevice | None = None
        self._loaded: dict[str, Module] = {}
        self._parameters: list[Any] = []
        self.register_modules(modules or ())

    def register_modules(self, modules: Iterable[AnyModule]) -> None:
        for module in modules:
            if isinstance(module, HalModule):
                self._device = module.device
            elif isinstance(module, ParametersModule):
                self._parameters += module.sources
            else:
                self._load(module)

    def _load(self, module: VmModule) -> None:
        if not isinstance(module, VmModule):
            raise InvalidArgument(f"expected a VmModule, not {type(module).__name__}")
        if module.name in self._loaded:
            raise InvalidArgument(f"this context already has a module named '{module.name}'")
        if self._device is None:
            raise InvalidArgument("a context needs the result of create_hal_module first")
        try:
            device = self._device.name_for(module.targets)
            artifact = copy.copy(module.artifact)
            artifact.parameters = Parameters(self._parameters)
            self._loaded[module.name] = load_opened(artifact, device)
        except Error as error:
            raise as_iree_error(error) from None

    def resolve(self, function: VmFunction) -> Function:
        if function.module_name not in self._loaded:
            raise NotFound(f"this context has no module named '{function.module_name}'")
        return self._loaded[function.module_name][function.name]
