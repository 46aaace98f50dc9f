"""Loads an artifact as a module whose functions can be called, through IREE's system API."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from refc.files import AnyPath
from refc.iree.runtime.errors import InvalidArgument, NotFound
from refc.iree.runtime.function import FunctionInvoker
from refc.iree.runtime.system_setup import HalDevice, get_first_device
from refc.iree.runtime.vm import AnyModule, HalModule, VmContext, VmInstance, VmModule

TARGET_BACKEND_TO_DRIVER = {
    **dict.fromkeys(("llvm-cpu", "dylib-llvm-aot", "vmvx", "cpu", "reference"), "local-task"),
    **dict.fromkeys(("vulkan-spirv", "vulkan"), "vulkan"),
    **dict.fromkeys(("opencl", "opencl-spirv"), "opencl"),
    "cuda": "cuda",
}


class Config:
    """Chooses a device. `driver_name` may list several, and the first that opens is used."""

    def __init__(
        self,
        driver_name: str | None = None,
        tracer: object = None,
        *,
        device: HalDevice | None = None,
    ) -> None:
        if driver_name and device:
            raise InvalidArgument("a Config takes a driver_name or a device, not both")
        self.device = device or get_first_device(driver_name.split(",") if driver_name else None)
        self.vm_instance = VmInstance()
        self.default_vm_modules = (HalModule(self.device),)


class BoundModule:
    """Holds a loaded module. Each function is an attribute, and also `module["name"]`."""

    def __init__(self, context: "SystemContext", vm_module: VmModule) -> None:
        self.name, self.vm_module = vm_module.name, vm_module
        self._functions = {
            name: FunctionInvoker(context.vm_context, context.config.device, function)
            for name in vm_module.function_names
            if (function := vm_module.lookup_function(name))
        }

    def __repr__(self) -> str:
        return f"<BoundModule {self.vm_module}>"

    def __getitem__(self, name: str) -> FunctionInvoker:
        if name not in self._functions:
            known = ", @".join(self._functions)
            raise NotFound(f"there is no function @{name}; the module has @{known}")
        return self._functions[name]

    def __getattr__(self, name: str) -> FunctionInvoker:
        if name == "_functions":  # A copy that is still being made has no functions yet.
            raise AttributeError(name)
        return self[name]


class BoundModules(dict[str, BoundModule]):
    """Maps names to modules. Each module is an attribute too."""

    def __missing__(self, name: str) -> BoundModule:
        raise NotFound(f"there is no module '{name}'; the context has {', '.join(self) or 'none'}")

    def __getattr__(self, name: str) -> BoundModule:
        return self[name]


class SystemContext:
    def __init__(
        self, vm_modules: Iterable[AnyModule] | None = None, config: Config | None = None
    ) -> None:
        self.config, self.is_dynamic = config or Config(), vm_modules is None
        self.instance, self.modules = self.config.vm_instance, BoundModules()
        self.vm_context = VmContext(self.instance, self.config.default_vm_modules)
        self.add_vm_modules(vm_modules or ())

    def add_vm_modules(self, vm_modules: Iterable[AnyModule]) -> None:
        for module in vm_modules:
            self.add_vm_module(module)

    def add_vm_module(self, vm_module: AnyModule) -> None:
        self.vm_context.register_modules([vm_module])
        if isinstance(vm_module, VmModule):
            self.modules[vm_module.name] = BoundModule(self, vm_module)


def load_vm_modules(*vm_modules: AnyModule, config: Config | None = None) -> list[Any]:
    """Loads the modules into one new context. One that holds no program comes back as it is."""
    bound = SystemContext(vm_modules, config).modules
    return [bound[x.name] if isinstance(x, VmModule) else x for x in vm_modules]


def load_vm_module(vm_module: VmModule, config: Config | None = None) -> BoundModule:
    return SystemContext([vm_module], config).modules[vm_module.name]


def load_vm_flatbuffer(
    vm_flatbuffer: bytes, *, driver: str | None = None, backend: str | None = None
) -> BoundModule:
    config = _config_for(driver, backend)
    return load_vm_module(VmModule.copy_buffer(config.vm_instance, vm_flatbuffer), config)


def load_vm_flatbuffer_file(
    path: AnyPath,
    *,
    driver: str | None = None,
    backend: str | None = None,
    destroy_callback: Callable[[], Any] | None = None,
) -> BoundModule:
    config = _config_for(driver, backend)
    return load_vm_module(VmModule.mmap(config.vm_instance, path, destroy_callback), config)


def _config_for(driver: str | None, backend: str | None) -> Config:
    if (driver is None) == (backend is None):
        raise InvalidArgument("name a driver or a backend, but not both")
    if backend is None:
        return Config(driver)
    if backend not in TARGET_BACKEND_TO_DRIVER:
        known = ", ".join(TARGET_BACKEND_TO_DRIVER)
        raise NotFound(f"unknown backend '{backend}'; choose from {known}")
    return Config(TARGET_BACKEND_TO_DRIVER[backend])


def normalize_value(value: Any) -> Any:
    """A Python number becomes an array of 32 bits, and containers and None stay as they are."""
    if value is None or isinstance(value, list | tuple | dict):
        return value
    narrow: dict[type, Any] = {int: np.int32, float: np.float32}
    return np.asarray(value, narrow.get(type(value)))
