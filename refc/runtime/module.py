"""A loaded artifact, whose functions take and give NumPy arrays."""

import os
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from refc.elements import Array
from refc.errors import ArgumentError, ArtifactError, ExecutionError
from refc.options import device_named, target_for
from refc.runtime.arrays import DeviceArray, HostMemory
from refc.runtime.artifact import Artifact
from refc.runtime.gpu import program
from refc.runtime.gpu.device import Device
from refc.runtime.gpu.drivers import open_device
from refc.runtime.signatures import Runner, TensorSpec
from refc.runtime.state import State

_HOST_DRIVERS = {"cpu": "refc.runtime.cpu.driver", "reference": "refc.runtime.reference"}


class Function:
    """Gives an array, a tuple for several results, or None for none."""

    def __init__(
        self, name: str, signature: dict[str, Any], run: Runner, gpu: Device | None
    ) -> None:
        self.name, self._run, self._gpu = name, run, gpu
        self.inputs, self.outputs = (
            [TensorSpec.of(tensor) for tensor in signature[side] if "global" not in tensor]
            for side in ("inputs", "outputs")
        )

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"@{self.name}({inputs}) -> ({outputs})"

    def __call__(self, *arguments: Any) -> Any:
        results = self.results(*arguments)
        return results[0] if len(results) == 1 else tuple(results) or None

    def results(self, *arguments: Any) -> Sequence[Any]:
        """A call that gives a sequence, however many results there are."""
        if len(arguments) != len(self.inputs):
            count = f"{len(self.inputs)} argument{'s' * (len(self.inputs) != 1)}"
            raise ArgumentError(f"@{self.name} takes {count}, but was given {len(arguments)}")
        arrays, stays = list(arguments), False
        for position, (shape, dtype) in enumerate(self.inputs):
            x = arrays[position]
            is_exact = type(x) is np.ndarray and x.dtype is dtype and x.shape == shape
            if not (is_exact and (flags := x.flags).c_contiguous and flags.aligned):
                arrays[position] = self._prepared(position, x)
                stays |= isinstance(x, DeviceArray)
        try:
            results = self._run(arrays)
            if self._gpu:
                return results if stays else [result.to_host() for result in results]
            return list(map(DeviceArray.on_host, results)) if stays else results
        except MemoryError as error:
            raise ExecutionError(f"@{self.name} ran out of memory: {error}") from None

    def _prepared(self, position: int, value: Any) -> Array | DeviceArray:
        spec = self.inputs[position]
        if isinstance(value, DeviceArray) and value.device is self._gpu and spec.admits(value):
            return value.memory.array if isinstance(value.memory, HostMemory) else value
        return spec.checked(value, f"argument {position} of @{self.name}")


class Module:
    """Each public function is an attribute, and also `module["name"]`."""

    def __init__(self, artifact: Artifact, device: str) -> None:
        driver, number = device_named(device)
        held = [
            name for name in artifact.targets if device_named(name)[0] == target_for(None, driver)
        ]
        if not held:
            compiled = " and ".join(artifact.targets)
            raise ArtifactError(f"this artifact was compiled for {compiled}, not for {device}")
        if driver in _HOST_DRIVERS:
            gpu, target = None, driver
            runners = import_module(_HOST_DRIVERS[driver]).load(artifact)
        else:
            gpu = open_device(driver, number)
            target = _target_on(gpu, held, device)
            runners = program.load(artifact, target, gpu)
        manifest = artifact.targets[target]
        self._device, self._functions = device, dict[str, Function]()
        self._state = State(manifest["globals"], artifact, lambda _: gpu)
        for name, signature in manifest.get("signatures", artifact.functions).items():
            function = Function(name, signature, self._state.bind(runners[name], signature), gpu)
            if signature.get("is_initializer"):
                function()
            else:
                self._functions[name] = function
        vars(self).update(
            (name, f) for name, f in self._functions.items() if not name.startswith("_")
        )

    def __repr__(self) -> str:
        return f"<refc.Module on {self._device}: {'; '.join(map(repr, self))}>"

    def __iter__(self) -> Iterator[Function]:
        return iter(self._functions.values())

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            raise _NoSuchFunction(
                f"there is no function @{name}; the module has @{', @'.join(self._functions)}"
            )
        return self._functions[name]

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


def _target_on(gpu: Device, held: Sequence[str], name: str) -> str:
    """Of several targets that a device runs, the one that was named, or else the first."""
    for target in sorted(held, key=lambda target: target != name):
        if target in gpu.targets:
            return target
    raise ArtifactError(f"{gpu.name} cannot load {held[0]} code; `refc devices` lists what can")


class _NoSuchFunction(ArgumentError, AttributeError):
    pass


def state_of(module: Module) -> State:
    """The module's mutable globals, to read, set, save and restore."""
    return module._state


def load(artifact: bytes | str | os.PathLike[str], device: str | None = None) -> Module:
    """Loads an artifact, or a file that holds one. The default device is its first target's."""
    opened = Artifact(artifact)
    return Module(opened, device or next(iter(opened.targets)))
