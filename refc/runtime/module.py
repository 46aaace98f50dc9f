"""A loaded artifact, whose functions take and give NumPy arrays."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from refc.abi.plan import Plan
from refc.abi.requests import Call
from refc.abi.signatures import Signature, bound_arguments
from refc.elements import Array
from refc.errors import ArgumentError, ExecutionError
from refc.host import feeds
from refc.host.rng import RngCounter
from refc.options import Devices
from refc.runtime.artifact import Artifact
from refc.runtime.binding import Binding
from refc.runtime.gpu.arrays import DeviceArray, HostMemory
from refc.runtime.gpu.device import PooledDevice
from refc.runtime.runner import Runner, Unprepared
from refc.runtime.state import State


class Function:
    """A call returns an array, a tuple for several results, or None for none."""

    def __init__(
        self, name: str, signature: Signature, run: Runner, binding: Binding, donors: Sequence[int]
    ) -> None:
        self.name, self._run, self._donors = name, run, donors
        self._gpu, self._is_multi_device = binding.default.gpu, binding.is_multi_device
        self._gives_device_arrays = bool(self._gpu) or self._is_multi_device
        gpus = (self._gpu, *(bound.gpu for bound in binding.devices.values()))
        self._borrower = next((gpu for gpu in gpus if isinstance(gpu, PooledDevice)), None)
        self._driver_checks = binding.default.target == "cpu" and not self._is_multi_device
        self.inputs, self.outputs = signature.arguments, signature.results
        self.input_names, self.output_names = signature.input_names, signature.output_names

    def __repr__(self) -> str:
        def spelled(specs: Sequence[object], names: Sequence[str]) -> str:
            return ", ".join(map("{}: {}".format, names, specs) if names else map(str, specs))

        inputs = spelled(self.inputs, self.input_names)
        return f"@{self.name}({inputs}) -> ({spelled(self.outputs, self.output_names)})"

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        results = self.results(*arguments, **named)
        return results[0] if len(results) == 1 else tuple(results) or None

    def named_results(self, /, *arguments: Any, **named: Any) -> dict[str, Any]:
        """Calls the function, and returns each result under its name."""
        if self.outputs and not self.output_names:
            raise ArgumentError(f"the results of @{self.name} have no names")
        return dict(zip(self.output_names, self.results(*arguments, **named), strict=True))

    def results(self, /, *arguments: Any, **named: Any) -> Sequence[Any]:
        """Calls the function, and returns a sequence however many results there are."""
        if named or (self.input_names and len(arguments) != len(self.inputs)):
            arguments = tuple(bound_arguments(self.input_names, arguments, named.items()))
        if len(arguments) != len(self.inputs):
            count = f"{len(self.inputs)} argument{'s' * (len(self.inputs) != 1)}"
            raise ArgumentError(f"@{self.name} takes {count}, but was given {len(arguments)}")
        try:
            if self._driver_checks:
                try:
                    return self._run(arguments)
                except Unprepared:
                    pass
            return self._prepare_and_run(arguments)
        except MemoryError as error:
            raise ExecutionError(f"@{self.name} ran out of memory: {error}") from None

    def _prepare_and_run(self, arguments: Sequence[Any]) -> Sequence[Any]:
        arrays, stays_on_device, gpu = list(arguments), False, self._gpu
        for position, (shape, dtype) in enumerate(self.inputs):
            x = arrays[position]
            if type(x) is DeviceArray and gpu and x.device is gpu:
                stays_on_device = True
                if x.dtype is dtype and x.shape == shape:
                    continue
            is_exact = type(x) is np.ndarray and x.dtype is dtype and x.shape == shape
            is_dense = is_exact and (flags := x.flags).c_contiguous
            if not (is_dense and (flags.aligned or self._driver_checks)):
                if type(x) is not DeviceArray and self._borrower and self._borrower.can_borrow(x):
                    return self._borrow_and_run(self._borrower, arguments)
                arrays[position] = self._prepared(position, x)
                stays_on_device |= isinstance(x, DeviceArray)
        if self._donors:
            _copy_aliased_donors(arguments, arrays, self._donors)
        results = self._run(arrays)
        if self._gives_device_arrays:
            return results if stays_on_device else [result.to_host() for result in results]
        return list(map(DeviceArray.on_host, results)) if stays_on_device else results

    def _borrow_and_run(self, device: PooledDevice, arguments: Sequence[Any]) -> Sequence[Any]:
        with device.borrowed(arguments) as borrowed:
            results = self._prepare_and_run(borrowed)
        for result in results if self._donors else ():
            if isinstance(result, DeviceArray):
                result.memory.hold()
        return results

    def _prepared(self, position: int, value: Any) -> Array | DeviceArray:
        spec = self.inputs[position]
        if (
            isinstance(value, DeviceArray)
            and (self._is_multi_device or value.device is self._gpu)
            and spec.admits(value)
        ):
            if not isinstance(value.memory, HostMemory):
                return value
            value = value.memory.array
        which = f"'{self.input_names[position]}'" if self.input_names else position
        return spec.checked(value, f"argument {which} of @{self.name}")


def _copy_aliased_donors(given: Sequence[Any], arrays: list[Any], donors: Sequence[int]) -> None:
    """Copies a donor that aliases a converted argument, since the driver cannot see that."""
    for position, original in enumerate(given):
        if isinstance(original, np.ndarray) and original is not arrays[position]:
            for donor in set(donors) - {position}:
                if isinstance(x := arrays[donor], np.ndarray) and np.may_share_memory(x, original):
                    arrays[donor] = x.copy()


class Module:
    """Each public function is an attribute, and also `module["name"]`."""

    def __init__(self, artifact: Artifact, device: Devices, rng: RngCounter) -> None:
        binding = Binding(artifact, device)
        plans = binding.default.plans(artifact)
        if binding.is_multi_device:
            from refc.runtime import multi_device  # Few programs need its imports.

            runners = multi_device.load(artifact, binding, plans)
        else:
            runners = binding.default.load(artifact, plans)
        manifest = artifact.targets[binding.default.target]
        self._device, self._functions = str(binding), dict[str, Function]()
        self._state = State(manifest["globals"], artifact, binding, rng)
        for name, signature in artifact.signatures(manifest).items():
            run, plan = runners[name], plans.get(name)
            if plan is None or _uses_feeds(plan):
                run = feeds.for_one_call()(run)
            run = self._state.bind(run, signature, plan.written_inputs if plan else ())
            function = Function(name, signature, run, binding, list(plan.donors) if plan else ())
            if signature.is_initializer:
                function()
            else:
                self._functions[name] = function
        vars(self).update((f.name, f) for f in self if not f.name.startswith("_"))

    def __repr__(self) -> str:
        return f"<refc.Module on {self._device}: {'; '.join(map(repr, self))}>"

    def __iter__(self) -> Iterator[Function]:
        return iter(self._functions.values())

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            raise _NoSuchFunction(_no_function(name, self._functions))
        return self._functions[name]

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


def _uses_feeds(plan: Plan) -> bool:
    calls = (x for part in plan.with_regions() for x in part.requests if isinstance(x, Call))
    return any(call.target in feeds.TARGETS for call in calls)


class _NoSuchFunction(ArgumentError, AttributeError):
    """This is an `AttributeError` too, so that `hasattr` works on a module."""


def chosen_function(names: Sequence[str], wanted: str | None) -> str:
    """Returns the one of `names` that `--function` means: by default `main`, or the only one."""
    if wanted is None and len(names) == 1:
        return names[0]
    if (name := (wanted or "main").removeprefix("@")) not in names:
        advice = "; choose one with --function" if names else ""
        raise ArgumentError(_no_function(name, names) + advice)
    return name


def _no_function(name: str, names: Iterable[str]) -> str:
    known = ", ".join(f"@{other}" for other in names) or "no public function"
    return f"there is no function @{name}; the module has {known}"


def function_of(module: Module, name: str | None) -> Function:
    return module[chosen_function([function.name for function in module], name)]


def state_of(module: Module) -> State:
    """Returns the module's mutable globals, to read, set, save and restore."""
    if not isinstance(module, Module):
        raise ArgumentError(f"state_of takes a loaded module, not {type(module).__name__}")
    return module._state
