"""Calls a function of an artifact, and records how long each of its dispatches took."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from refc.elements import Array
from refc.errors import ArgumentError, ArtifactError
from refc.host.comparison import is_inexact
from refc.options import Devices
from refc.runtime.artifact import Source
from refc.runtime.binding import Binding
from refc.runtime.instrumentation import Inspector, InstrumentedArtifact, Run
from refc.runtime.loading import load_opened
from refc.runtime.module import Function, function_of
from refc.runtime.parameters import Sources

# Inputs are the arguments, or a function that makes them once the signature is known.
Inputs = Sequence[Any] | Callable[[Function], list[Any]]


class Call(NamedTuple):
    start: float
    seconds: float
    runs: list[Run]


class Timed:
    """Loads an artifact afresh, and times calls of `function` on `inputs` or on made-up ones."""

    def __init__(
        self,
        artifact: Source,
        inputs: Inputs = (),
        function: str | None = None,
        device: Devices = None,
        parameters: Sources = None,
    ) -> None:
        self.artifact = InstrumentedArtifact(artifact, parameters)
        self.binding = Binding(self.artifact, device)
        if self.binding.default.target == "reference":
            raise ArtifactError("reference runs no dispatches; choose a compiled target")
        # The tuner compares the results of several modules, so all use the same random seed.
        self.function = function_of(load_opened(self.artifact, device, seed=0), function)
        given = inputs(self.function) if callable(inputs) else list(inputs)
        self.inputs, self.has_made_up_inputs = given or made_up_inputs(self.function), not given

    def results(self, inspect: Inspector | None = None) -> Sequence[Any]:
        self.artifact.runs, self.artifact.inspect = [], inspect
        return self.function.results(*self.inputs)

    def call(self) -> Call:
        start = time.perf_counter()
        self.results()
        return Call(start, time.perf_counter() - start, self.artifact.runs)

    def calls(self, seconds: float, fewest: int) -> Iterator[Call]:
        end, count = time.perf_counter() + seconds, 0
        while (count := count + 1) <= fewest or time.perf_counter() < end:
            yield self.call()


def made_up_inputs(function: Function) -> list[Array]:
    """Returns arguments in which floats are random, and integers and booleans are zero."""
    random, inputs = np.random.default_rng(0), []
    for spec in function.inputs:
        shape = [size for size in spec.shape if size is not None]
        if len(shape) < len(spec.shape):
            raise ArgumentError(f"{function} has dynamic sizes; give its arguments with --input")
        values = random.standard_normal(shape) if is_inexact(spec.dtype) else np.zeros(shape)
        inputs.append(values.astype(spec.dtype))
    return inputs
