"""Holds the parameters that a module is given as it loads."""

import os
from typing import Any, NamedTuple

import numpy as np

from refc.iree.runtime.errors import InvalidArgument


class ParameterProvider(NamedTuple):
    scope: str
    sources: list[Any]


class ParameterIndex:
    def __init__(self) -> None:
        self._sources: list[Any] = []

    def load(self, file_path: str | os.PathLike[str], *_: Any, **hints: Any) -> None:
        """Adds a safetensors file."""
        self._sources.append(os.path.abspath(file_path))

    def add_buffer(self, key: str, buffer: Any, **hints: Any) -> None:
        if isinstance(buffer, bytes | bytearray):
            raise InvalidArgument(f"the parameter '{key}' must be an array of its shape and type")
        self._sources.append({key: np.asarray(buffer)})

    def create_provider(self, *, scope: str = "", **hints: Any) -> ParameterProvider:
        return ParameterProvider(scope, self._sources)


class ParametersModule(NamedTuple):
    """Gives a context the parameters for the modules that come after it."""

    sources: list[Any]
    name: str = "io_parameters"


def create_io_parameters_module(
    instance: object, *providers: ParameterProvider
) -> ParametersModule:
    return ParametersModule([{scope: source} for scope, sources in providers for source in sources])
