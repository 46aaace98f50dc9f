"""Chooses how XLA's stub reaches a compiled program.

On `cpu` the program works in XLA's own buffers, and the native handler calls it. A program with
callbacks is called by XLA's callback for buffers instead. XLA then knows that it is inside a
callback, and runs at once whatever JAX computes there, which would else wait for the program.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from refc.frontends.jax import handler
from refc.frontends.jax.callbacks import Callbacks
from refc.runtime.artifact import Artifact
from refc.runtime.cpu import destinations
from refc.runtime.loading import load_opened

_BUFFER_CALLBACK = "xla_buffer_python_cpu_callback"


class Program:
    """XLA holds this as the executable's one host callback, so the two are freed together."""

    def __init__(
        self, artifact: bytes, callbacks: Callbacks, device: str, donations: Mapping[int, int]
    ) -> None:
        opened, self._callbacks = Artifact(artifact), callbacks
        self._in_place = destinations.load(opened, "main", donations) if device == "cpu" else None
        self._main = None if self._in_place else load_opened(opened, None).main
        # This maps the position of an argument to that of the result which overwrites it.
        self.aliases: Mapping[int, int] = self._in_place.aliases if self._in_place else {}
        self.target, self.attributes = _BUFFER_CALLBACK, {"index": 0}
        if self._in_place and not callbacks.functions:
            self._native = handler.NativeProgram(self._in_place)
            self.target = handler.registered_target()
            self.attributes = {"entry": self._native.address}

    def __call__(self, context: Any, *buffers: Any) -> tuple[()]:
        """Runs the program on XLA's buffers, which are its arguments and then its results."""
        arrays = tuple(map(np.asarray, buffers))
        if self._in_place:
            self._in_place.run_on(arrays)
        elif main := self._main:
            # The stub holds elements of less than a byte as bytes.
            arguments = [x.view(spec.dtype) for x, spec in zip(arrays, main.inputs, strict=False)]
            results = main.results(*arguments)
            for buffer, result in zip(arrays[len(arguments) :], results, strict=True):
                buffer.view(result.dtype)[...] = result
        return ()
