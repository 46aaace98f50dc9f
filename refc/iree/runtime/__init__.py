"""This package stands in for `iree.runtime`."""

# mypy: implicit-reexport
# ruff: noqa: F401
from refc.iree.runtime import flags
from refc.iree.runtime.array_interop import DeviceArray, asdevicearray
from refc.iree.runtime.function import FunctionInvoker
from refc.iree.runtime.io import ParameterIndex, ParameterProvider, create_io_parameters_module
from refc.iree.runtime.system_api import (
    TARGET_BACKEND_TO_DRIVER,
    BoundModule,
    Config,
    SystemContext,
    load_vm_flatbuffer,
    load_vm_flatbuffer_file,
    load_vm_module,
    load_vm_modules,
    normalize_value,
)
from refc.iree.runtime.system_setup import (
    HalDevice,
    HalDriver,
    get_device,
    get_driver,
    get_first_device,
    query_available_drivers,
)
from refc.iree.runtime.vm import VmContext, VmFunction, VmInstance, VmModule, create_hal_module
