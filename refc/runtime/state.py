"""The globals of a loaded module, which stay on its device between calls."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from refc.elements import DTYPES, Array
from refc.errors import ArgumentError, ExecutionError
from refc.runtime import safetensors
from refc.runtime.arrays import DeviceArray
from refc.runtime.artifact import Artifact
from refc.runtime.gpu.device import Device
from refc.runtime.locks import ForkSafeLock
from refc.runtime.signatures import Runner, TensorSpec


class State(Mapping[str, Array]):
    """The mutable globals by name. Reading one gives a copy."""

    def __init__(
        self,
        described: Mapping[str, Any],
        artifact: Artifact,
        device_of: Callable[[str | None], Device | None],
    ) -> None:
        self._specs = {
            name: TensorSpec.of(entry) for name, entry in described.items() if entry["is_mutable"]
        }
        self._devices = {name: device_of(entry["device"]) for name, entry in described.items()}
        self._lock, self._is_busy = ForkSafeLock("the module's state"), False
        self._held: dict[str, Any] = {}  # NumPy arrays on the host, and else `DeviceArray`s
        for name, entry in described.items():
            elements = artifact.constant(entry["value"]).view(DTYPES[entry["element"]])
            shape = entry["initial_shape"]
            initial = elements.reshape(() if elements.size == 1 else shape)
            self._held[name] = self._placed(name, np.broadcast_to(initial, shape))

    def _placed(self, name: str, array: Array) -> Array | DeviceArray:
        """A copy."""
        dtype, device = array.dtype, self._devices[name]
        try:
            own = np.array(array, dtype, order="C", copy=None if device else True)
            if device is None:
                return own
            with device.lock:
                return DeviceArray(device, device.holding(own), own.shape, dtype)
        except MemoryError as error:
            raise ExecutionError(f"there is no memory for @{name}: {error}") from None

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._lock:
            if self._is_busy:
                raise ExecutionError("a custom call cannot use the state of its own module")
            self._is_busy = True
            try:
                yield
            finally:
                self._is_busy = False

    def bind(self, run: Runner, signature: Mapping[str, Any]) -> Runner:
        """`run` without the globals that are its last arguments and results."""
        takes, gives = (
            [tensor["global"] for tensor in signature[side] if "global" in tensor]
            for side in ("inputs", "outputs")
        )

        def bound(arguments: Sequence[Any]) -> Sequence[Any]:
            results = run([*arguments, *map(self._held.__getitem__, takes)])
            count = len(results) - len(gives)
            self._held.update(zip(gives, results[count:], strict=True))
            return results[:count]

        if not takes:
            return run
        return bound if self._specs.keys().isdisjoint(takes) else self._alone()(bound)

    def __repr__(self) -> str:
        held = ", ".join(f"@{name}: {spec}" for name, spec in self._specs.items())
        return f"<refc.State {held}>"

    def __len__(self) -> int:
        return len(self._specs)

    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    def __contains__(self, name: object) -> bool:
        return name in self._specs

    def __getitem__(self, name: str) -> Array:
        self._spec(name)
        with self._alone():
            return np.array(self._held[name])

    def _spec(self, name: str) -> TensorSpec:
        if name not in self._specs:
            raise _NoSuchGlobal(f"the module has no mutable global @{name}")
        return self._specs[name]

    def snapshot(self) -> dict[str, Array]:
        """Copies of all, with no call in between."""
        with self._alone():
            return {name: np.array(self._held[name]) for name in self._specs}

    def update(self, values: Mapping[str, Any]) -> None:
        """Sets all of these globals, or none."""
        new = {
            name: self._placed(name, self._spec(name).checked(value, f"@{name}"))
            for name, value in values.items()
        }
        with self._alone():
            self._held.update(new)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file, whole or not at all."""
        safetensors.write(Path(path), self.snapshot())

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Reads a safetensors file that holds exactly these globals."""
        file = safetensors.Tensors(path)
        for name in sorted(self._specs.keys() ^ file.entries.keys()):
            cause = "is missing" if name in self else "is not a mutable global of the module"
            raise ArgumentError(f"@{name} {cause}", file.path)
        arrays = {name: file.array(name, x.dtype, f"@{name}") for name, x in self._specs.items()}
        try:
            self.update(arrays)
        except ArgumentError as error:
            raise ArgumentError(error.message, file.path) from None


class _NoSuchGlobal(ArgumentError, KeyError):
    pass
