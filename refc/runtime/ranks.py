"""A module that runs on several ranks: threads, or the processes that `mpiexec` started."""

import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from refc.abi.signatures import Signature, bound_arguments
from refc.elements import Array
from refc.errors import ArgumentError, ArtifactError, ExecutionError
from refc.host import collectives, launcher, mpi, peers, threads
from refc.host.rng import RngCounter
from refc.runtime.module import Function, Module
from refc.runtime.state import State

T = TypeVar("T")
Loader = Callable[[RngCounter], Module]  # This loads the module of one rank.


def load_on_ranks(signatures: Mapping[str, Signature], load_one: Loader, rng: RngCounter) -> Module:
    count = max(signature.ranks or 1 for signature in signatures.values())
    per_rank = {name for name, signature in signatures.items() if signature.is_per_rank}
    if launcher.is_launched() and (started := mpi.world().count) != count:
        written = f"{count} rank{'s' * (count > 1)}"
        raise ArtifactError(f"this program is written for {written}, but mpiexec started {started}")
    return load_one(rng) if count == 1 else ModuleOnRanks(count, per_rank, load_one, rng)


def on_each_rank(module: Module, function: Callable[[int, Module], T]) -> list[T]:
    """Calls `function(rank, own)` on all ranks at once, where `own` is that rank's module.

    Returns the results of the ranks in this process: all of them, or one under `mpiexec`.
    """
    if not isinstance(module, Module) or not callable(function):
        raise ArgumentError("on_each_rank takes a loaded module and a function")
    return module._each(function) if isinstance(module, ModuleOnRanks) else [function(0, module)]


class ModuleOnRanks(Module):
    """Holds a plain module for each rank of this process. Its functions call them all."""

    def __init__(
        self, count: int, per_rank: Collection[str], load_one: Loader, rng: RngCounter
    ) -> None:
        def load_own(rank: int) -> tuple[int, Module]:
            # What every rank computes for itself must agree, so all start from rank 0's counter.
            own, first = peers.current(count), [np.array(rng.first)]
            [[shared], *_] = collectives.gather(own, "the load", range(count), first)
            return rank, load_one(RngCounter(int(shared), rank))

        self._count, self._lock = count, threading.Lock()
        self._world = mpi.world() if launcher.is_launched() else None
        self._modules = dict(self._together(load_own))
        first = next(iter(self._modules.values()))
        self._device = f"{count} ranks of {first._device}"
        self._state = _StateOnRanks(self, first._state)
        self._functions = {f.name: _FunctionOnRanks(self, f, f.name in per_rank) for f in first}

    def _together(self, work: Callable[[int], T]) -> list[T]:
        if peers.is_in_session():
            raise ExecutionError("a rank cannot start ranks; it calls the module that it was given")
        with self._lock:
            return [self._world.run(work)] if self._world else threads.run(self._count, work)

    def _each(self, function: Callable[[int, Module], T]) -> list[T]:
        return self._together(lambda rank: function(rank, self._modules[rank]))


class _StateOnRanks(State):
    """Reads the state of this process's first rank, and sets that of all."""

    def __init__(self, module: ModuleOnRanks, first: State) -> None:
        self._each, self._first, self._specs = module._each, first, first._specs

    def __getitem__(self, name: str) -> Array:
        return self._first[name]

    def snapshot(self) -> dict[str, Array]:
        return self._first.snapshot()

    def update(self, values: Mapping[str, Any]) -> None:
        self._each(lambda rank, own: own._state.update(values))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Only rank 0 writes."""
        self._each(lambda rank, own: own._state._require_whole())
        self._each(lambda rank, own: None if rank else own._state.save(path))

    def restore(self, path: str | os.PathLike[str]) -> None:
        self._each(lambda rank, own: own._state.restore(path))


class _FunctionOnRanks(Function):
    """Takes and gives whole arrays. Where ranks have their own, those are stacked."""

    def __init__(self, module: ModuleOnRanks, own: Function, is_per_rank: bool) -> None:
        self._module, self._count, self._is_per_rank = module, module._count, is_per_rank
        stack = (self._count,) * is_per_rank
        self.name, self.input_names, self.output_names = own.name, own.input_names, own.output_names
        self.inputs, self.outputs = (
            [spec._replace(shape=(*stack, *spec.shape)) for spec in specs]
            for specs in (own.inputs, own.outputs)
        )

    def results(self, /, *arguments: Any, **named: Any) -> Sequence[Any]:
        arguments = tuple(bound_arguments(self.input_names, arguments, named.items()))
        everyone = range(self._count)

        def work(rank: int, module: Module) -> Sequence[Any]:
            own, function = peers.current(self._count), module[self.name]
            shares = [self._share(rank, *pair) for pair in enumerate(arguments)]
            if len(shares) == len(function.inputs):
                shares = [function._prepared(*pair) for pair in enumerate(shares)]
                # No rank changes its state unless all accept their arguments.
                own.exchange(everyone, f"the start of @{self.name}", lambda _: ())
            results = function.results(*shares)
            if not self._is_per_rank:
                return results
            arrays = list(map(np.asarray, results))
            return collectives.gather(own, f"the results of @{self.name}", everyone, arrays)

        given = self._module._each(work)[0]
        return list(map(np.stack, zip(*given, strict=True))) if self._is_per_rank else given

    def _share(self, rank: int, position: int, value: Any) -> Any:
        """An argument without the leading dimension goes to every rank."""
        if not self._is_per_rank or position >= len(self.inputs):
            return value
        if getattr(value, "ndim", None) != len(self.inputs[position].shape):
            return value
        if value.shape[0] != self._count:
            cause = f"is stacked for {value.shape[0]} ranks, but the program has {self._count}"
            raise ArgumentError(f"argument {position} of @{self.name} {cause}")
        return np.asarray(value)[rank, ...]
