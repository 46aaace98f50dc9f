"""Calls functions with the arguments and the results that IREE's have."""

from typing import Any

import numpy as np

from refc.errors import Error
from refc.iree.runtime.array_interop import DeviceArray
from refc.iree.runtime.errors import InvalidArgument, as_iree_error
from refc.iree.runtime.structures import Structure
from refc.iree.runtime.system_setup import HalDevice
from refc.iree.runtime.vm import VmContext, VmFunction
from refc.iree.values import as_declared


class FunctionInvoker:
    """Calls a function. It returns a `DeviceArray`, a tuple of several, or None for no result."""

    def __init__(
        self,
        vm_context: VmContext,
        device: HalDevice,
        vm_function: VmFunction,
        tracer: object = None,
    ) -> None:
        self.vm_function, self._function = vm_function, vm_context.resolve(vm_function)
        abi, count = vm_function.reflection.get("iree.abi"), len(self._function.outputs)
        self._structure = Structure(vm_function.name, abi, count) if abi else None

    def __repr__(self) -> str:
        return f"<VmFunction {self._function}>"

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords and not self._structure:
            raise InvalidArgument(f"the arguments of @{self.vm_function.name} have no names")
        flat = self._structure.flat(arguments, keywords) if self._structure else arguments
        values = [x.held if isinstance(x, DeviceArray) else x for x in flat]
        for position, (x, spec) in enumerate(zip(values, self._function.inputs, strict=False)):
            if isinstance(x, np.ndarray | np.generic) and x.dtype != spec.dtype:
                values[position] = as_declared(np.asarray(x), spec.dtype)
        try:
            results = tuple(map(DeviceArray, self._function.results(*values)))
        except Error as error:
            raise as_iree_error(error) from None
        if self._structure:
            results = self._structure.nested(results)
        return results[0] if len(results) == 1 else results or None
