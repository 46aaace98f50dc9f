"""Compiles and runs a graph of ATen ops that all have rules, as a function of tensors."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

from refc.artifact_cache import cached_artifact
from refc.collector import collecting_seldom
from refc.errors import ArgumentError
from refc.frontends.torch import cuda
from refc.frontends.torch.fingerprints import Fingerprint
from refc.frontends.torch.tensors import as_array, as_tensor, dtype_of
from refc.frontends.torch.trees import picker
from refc.frontends.torch.weights import Snapshot, Views
from refc.options import device_named, flags_from, target_for, targets_for
from refc.runtime.artifact import Artifact
from refc.runtime.gpu.cuda.device import CudaDevice
from refc.runtime.gpu.drivers import cuda_device_of, open_device
from refc.runtime.loading import load
from refc.runtime.module import Function

Updates = Mapping[int, int]  # This maps an output to the input that it overwrites.
# This maps each input that is a weight to the order in which the graph takes its dimensions.
Weights = Mapping[int, Sequence[int] | None]


@dataclass(frozen=True)
class Options:
    target: str | None = None
    device: str | None = None
    extra_args: Sequence[str] = ()
    # This promises that the weights change only in ways that PyTorch's version counters see.
    pack_weights: bool = False

    @property
    def packs_on_cpu(self) -> bool:
        return self.pack_weights and target_for(self.target, self.device) == "cpu"


class CompiledGraph:
    """Takes a value for each of the graph's inputs, and gives one for each of its outputs.

    `weights` are the inputs that seldom change. `pack_weights` makes them parameters, which are
    packed as the artifact loads.
    """

    def __init__(
        self, graph: fx.GraphModule, options: Options, weights: Weights, updates: Updates
    ) -> None:
        outputs = [x.meta["val"] for x in graph.graph.output_node().args[0]]
        self._on_gpu: cuda.Calls | None = None
        if (ordinal := cuda.gpu_of(graph.graph)) is not None:
            options = _for_gpu(options, ordinal)
            device = open_device(*device_named(options.device or "cuda"))
            assert isinstance(device, CudaDevice)
            self._on_gpu = cuda.Calls(device, outputs)
        self._options, self._updates, self._lock = options, updates, threading.Lock()
        self._dtypes = [getattr(x, "dtype", None) for x in outputs]
        self._graph, self._all_weights = graph, weights
        self._compile(options.pack_weights)

    def _compile(self, packs: bool) -> None:
        examples = [x.meta["val"] for x in self._graph.graph.find_nodes(op="placeholder")]
        static = [n for n in self._all_weights if _is_static(examples[n])]
        self._weights = {n: f"input {n}" for n in static if packs}
        self._passed = [n for n in range(len(examples)) if n not in self._weights]
        donations = {self._passed.index(n): result for result, n in self._updates.items()}
        targets = targets_for(self._options.target, self._options.device)
        flags, fingerprint = flags_from(self._options.extra_args), Fingerprint(self._graph)

        def compile() -> bytes:
            from refc.frontends.torch.compiling import (
                artifact_of,  # A warm start needs no compiler.
            )

            return artifact_of(self._graph, self._weights, donations, targets, flags)

        program = fingerprint.digest and f"{fingerprint.digest} {self._weights} {donations}"
        self._artifact = cached_artifact(
            program, targets, flags, compile, may_keep=fingerprint.is_current
        )
        specs = Artifact(self._artifact).functions["main"].arguments
        # A graph with random ops takes a seed after its inputs.
        self._takes_seed = len(specs) > len(self._passed)
        self._passed += [len(examples)] * self._takes_seed
        self._input_dtypes = {n: spec.dtype for n, spec in zip(self._passed, specs, strict=True)}
        tensors = {n: x for n, x in enumerate(examples) if isinstance(x, Tensor)}
        self._input_dtypes |= {n: dtype_of(x) for n, x in tensors.items()}
        viewed = [] if packs or self._on_gpu else static
        self._viewed = viewed
        self._views: Views | None = None
        self._pick_packed, self._pick_viewed = picker(list(self._weights)), picker(viewed)
        self._converted = sorted({*self._passed} - {*viewed})
        places = {n: place for place, n in enumerate([*viewed, *self._converted])}
        self._in_order = picker([places[n] for n in self._passed])
        self._loaded: tuple[Function, Snapshot] | None = None
        self._was_reloaded = False

    def __call__(self, *inputs: Any) -> list[Any]:
        # The seed comes from PyTorch's generator, so that `torch.manual_seed` takes effect.
        if self._takes_seed:
            inputs += (torch.randint(2**63 - 1, (), device="cpu"),)
        with self._lock:
            main = self._main(inputs)
            viewed, _storages = self._views_of(self._pick_viewed(inputs))
            converted = [self._argument(inputs[n], n) for n in self._converted]
            arguments = self._in_order(viewed + converted)
        if self._on_gpu:
            outputs = self._on_gpu(main.results, arguments)
        else:
            outputs = [
                result.item() if dtype is None else as_tensor(result, dtype)
                for result, dtype in zip(main.results(*arguments), self._dtypes, strict=True)
            ]
        for result, position in self._updates.items():
            _overwrite(inputs[position], outputs[result])
        return outputs

    def _views_of(self, weights: Sequence[Tensor]) -> tuple[list[Any], object]:
        """Returns arrays of the weights that are arguments, and what keeps their memory alive."""
        if not weights:
            return [], None
        if self._views and (storages := self._views.hold(weights)):
            return self._views.arrays, storages
        arrays = list(map(self._argument, weights, self._viewed))
        self._views = Views(weights, arrays) if all(map(Views.can_lie_over, weights)) else None
        return arrays, None

    def _argument(self, value: Any, position: int) -> Any:
        if order := self._all_weights.get(position):
            value = value.permute(order)
        if self._on_gpu and getattr(value, "is_cuda", False):
            return value
        dtype = self._input_dtypes[position]
        if value is None:  # In a backward pass, this is the token that orders effects.
            return np.zeros(0, dtype)
        return as_array(value, dtype) if isinstance(value, Tensor) else np.asarray(value, dtype)

    def _main(self, inputs: Sequence[Any]) -> Function:
        """Returns the compiled function, loaded with the weights as they are now."""
        weights = self._pick_packed(inputs)
        if self._loaded and (not weights or self._loaded[1].matches(weights)):
            self._was_reloaded = False
            return self._loaded[0]
        # The weights change from call to call, so packing them does not pay.
        if self._was_reloaded:
            self._compile(packs=False)
            return self._main(inputs)
        return self._load(inputs, weights)

    @collecting_seldom()
    def _load(self, inputs: Sequence[Any], weights: Sequence[Tensor]) -> Function:
        self._was_reloaded, self._loaded = self._loaded is not None, None
        on_host = {n: inputs[n].cpu() if self._on_gpu else inputs[n] for n in self._weights}
        arrays = {name: self._argument(on_host[n], n) for n, name in self._weights.items()}
        main = load(self._artifact, self._options.device, parameters=arrays, copy=False).main
        self._loaded = main, Snapshot(weights, [] if self._on_gpu else list(arrays.values()))
        return main


def _is_static(example: Any) -> bool:
    sizes = example.shape if isinstance(example, Tensor) else [None]
    return all(type(n) is int or (n is not None and n.node.expr.is_Integer) for n in sizes)


def _for_gpu(options: Options, ordinal: int) -> Options:
    """Returns options for the GPU that holds the tensors, or refuses options that name another."""
    device = cuda_device_of(ordinal)
    is_elsewhere = options.device and device_named(options.device) != device_named(device)
    if is_elsewhere or target_for(options.target, device) != "cuda":
        asked = options.device if is_elsewhere else options.target
        raise ArgumentError(f"these tensors are on {device}, so they cannot run on {asked}")
    return replace(options, device=device)


def _overwrite(tensor: Tensor, value: Tensor) -> None:
    if value.data_ptr() != tensor.data_ptr():
        tensor.detach().copy_(value)
    elif not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)
