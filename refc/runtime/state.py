"""The globals of a loaded module, which stay on its device between calls."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refc.abi.signatures import Signature, TensorSpec
from refc.elements import DTYPES, Array
from refc.errors import ArgumentError, ExecutionError
from refc.host.rng import RNG_COUNTER, RngCounter
from refc.runtime import safetensors
from refc.runtime.arrays import copy_to
from refc.runtime.artifact import Artifact
from refc.runtime.binding import Binding
from refc.runtime.checkpoints import Checkpoint
from refc.runtime.gpu.arrays import DeviceArray
from refc.runtime.locks import ForkSafeLock
from refc.runtime.runner import Runner, Stage, Unprepared, take_stage

_NOTHING = frozenset[str]()


class State(Mapping[str, Array]):
    """Maps names to the mutable globals. Reading one gives a copy."""

    def __init__(
        self, described: Mapping[str, Any], artifact: Artifact, binding: Binding, rng: RngCounter
    ) -> None:
        self._specs = {
            name: TensorSpec.of(entry) for name, entry in described.items() if entry["is_mutable"]
        }
        self._devices = {name: binding.gpu_of(entry["device"]) for name, entry in described.items()}
        self._devices[RNG_COUNTER], self._rng = None, rng
        self._notes_every_stop = binding.default.target == "cpu" and not binding.is_multi_device
        self._damaged = _NOTHING
        self._lock, self._is_busy = ForkSafeLock("the module's state"), False
        self._held: dict[str, Any] = {}  # The host holds NumPy arrays, and a GPU `DeviceArray`s.
        for name, entry in described.items():
            elements = artifact.constant(entry["value"]).view(DTYPES[entry["element"]])
            shape = entry["initial_shape"]
            initial = elements.reshape(() if elements.size == 1 else shape)
            self._held[name] = self._placed(name, np.broadcast_to(initial, shape))
        if RNG_COUNTER in self._held:
            self._held[RNG_COUNTER] = np.array(rng.first, np.int64)

    def _placed(self, name: str, array: Array) -> Array | DeviceArray:
        """Returns a copy on the global's device."""
        try:
            if device := self._devices[name]:
                return copy_to(device, array, array.dtype)
            return np.array(array, order="C")
        except MemoryError as error:
            raise ExecutionError(f"there is no memory for @{name}: {error}") from None

    def _require_idle(self) -> None:
        if self._is_busy:
            raise ExecutionError("a custom call cannot use the state of its own module")

    def _require_whole(self) -> None:
        self._require_idle()
        if self._damaged:
            names = ", ".join(f"@{name}" for name in sorted(self._damaged))
            cause = f"a call stopped midway, and may have left {names:.200} half written"
            raise ExecutionError(f"the state is damaged: {cause}; restore or update it to go on")

    def bind(self, run: Runner, signature: Signature, written_inputs: Collection[int]) -> Runner:
        """Returns `run` without the globals that are its last inputs and outputs."""
        takes, gives = signature.taken_globals, signature.given_globals

        def bound(arguments: Sequence[Any]) -> Sequence[Any]:
            results = run([*arguments, *map(self._held.__getitem__, takes)])
            count = len(results) - len(gives)
            self._held.update(zip(gives, results[count:], strict=True))
            return results[:count]

        if self._specs.keys().isdisjoint(takes):
            return bound if takes else run
        if RNG_COUNTER in takes:
            offset = self._rng.offset if signature.is_per_rank else 0
            run = self._counting(run, takes.index(RNG_COUNTER) - len(takes), offset)
        by_position = enumerate(takes, len(signature.arguments))
        written = [name for n, name in by_position if n in written_inputs and name in self._specs]
        return self._guarded(bound, frozenset(written and [*written, *gives]), bool(gives))

    def _counting(self, run: Runner, position: int, offset: int) -> Runner:
        """Advances the RNG counter with each call, even a failed one, so a retry draws anew."""

        def counting(arguments: Any) -> Sequence[Any]:
            count = self._held[RNG_COUNTER]
            arguments[position] = np.asarray(np.add(count, offset))
            self._held[RNG_COUNTER] = np.asarray(np.add(count, 1))
            try:
                return run(arguments)
            except Unprepared:  # The same call comes again at once.
                self._held[RNG_COUNTER] = count
                raise

        return counting

    def _guarded(self, run: Runner, written: frozenset[str], gives_more: bool) -> Runner:
        """Admits one call at a time. A failure damages `written`, unless its stage says not."""
        whole: set[Stage | None] = {"before"}
        if not gives_more:  # A call hands such globals over only after its commands have finished.
            whole |= {"after", None} if self._notes_every_stop else {"after"}

        def guarded(arguments: Sequence[Any]) -> Sequence[Any]:
            with self._lock:
                if self._is_busy or self._damaged:
                    self._require_whole()
                try:
                    self._is_busy, self._damaged = True, written
                    results = run(arguments)
                    self._damaged = _NOTHING
                    return results
                except BaseException as error:
                    if take_stage(error) in whole:
                        self._damaged = _NOTHING
                    raise
                finally:
                    self._is_busy = False

        return guarded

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
        with self._lock:
            (self._require_whole if name in self._damaged else self._require_idle)()
            return np.array(self._held[name])

    def _spec(self, name: str) -> TensorSpec:
        if name not in self._specs:
            raise _NoSuchGlobal(f"the module has no mutable global @{name}")
        return self._specs[name]

    def snapshot(self) -> dict[str, Array]:
        """Returns copies of all the globals, with no call in between."""
        with self._lock:
            self._require_whole()
            return {name: np.array(self._held[name]) for name in self._specs}

    def update(self, values: Mapping[str, Any]) -> None:
        """Sets all of these globals, or none."""
        new = {}
        for name, value in values.items():
            new[name] = self._placed(name, self._spec(name).checked(value, f"@{name}"))
        with self._lock:
            self._require_idle()
            self._held.update(new)
            self._damaged = self._damaged.difference(new)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file, whole or not at all."""
        safetensors.write(Path(path), self.snapshot())

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Reads a checkpoint that holds exactly these globals."""
        stored = Checkpoint(path)
        # A file may lack the RNG counter, which then goes on from where it is.
        optional = {RNG_COUNTER}.difference(stored.files)
        for name in sorted((self._specs.keys() ^ stored.files.keys()) - optional):
            cause = "is missing" if name in self else "is not a mutable global of the module"
            raise ArgumentError(f"@{name} {cause}", stored.path)
        dtypes = {name: spec.dtype for name, spec in self._specs.items() if name not in optional}
        arrays = {name: stored.files[name].array(name, x, f"@{name}") for name, x in dtypes.items()}
        try:
            self.update(arrays)
        except ArgumentError as error:
            raise ArgumentError(error.message, stored.path) from None


class _NoSuchGlobal(ArgumentError, KeyError):
    """This is a `KeyError` too, so that the methods of `Mapping` work."""
