"""This module implements `refc.enable_for_jax`, which puts refc in the place of XLA's compiler.

JAX hands every module to `compile_or_get_cached`. The hook that replaces it compiles the module
with refc, and has XLA compile a stub that calls the result. XLA's runtime still owns the arrays, so
all that JAX does around a call stays as it is.

The options are part of the key of JAX's caches in memory. So a function that was compiled outside
a `with` block is compiled again inside it, and afterwards finds its old executable. A stub means
nothing to another process, and so bypasses JAX's persistent cache.
"""

import atexit
import functools
import inspect
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from refc.errors import CompileError, FallbackWarning
from refc.frontends.jax.callbacks import Callbacks
from refc.frontends.jax.compiling import artifact_of
from refc.frontends.jax.eager import is_compiling_small_op
from refc.frontends.jax.internals import private, private_function, replace_private, unsupported_jax
from refc.frontends.jax.interrupts import deferring
from refc.frontends.jax.programs import Program
from refc.frontends.jax.stubs import donations_of, stub_for
from refc.options import flags_from, target_for

_HOOKED = "compile_or_get_cached"
_HOOKED_PARAMETERS = ["backend", "computation", "devices", "compile_options", "host_callbacks"]
_HOOKED_PARAMETERS += ["executable_devices"]
_UNCACHED = "backend_compile_and_load"
_UNCACHED_PARAMETERS = ["backend", "module", "executable_devices", "options", "host_callbacks"]


class Placement(NamedTuple):
    """Says which compiler has compiled a program, and for XLA why refc has not."""

    name: str
    compiler: str  # This is "refc" or "xla".
    reason: str = ""


@dataclass(eq=False)
class _Options:
    target: str
    extra_args: tuple[str, ...]
    placements: dict[Placement, None] = field(default_factory=dict)  # This is an ordered set.


_interned_options = functools.cache(_Options)  # Equal options find each other's executables.
_current = jax.make_user_context()  # Its value is the options in force, or None.
_lock = threading.RLock()
_enabled: list["Enabled"] = []


class Enabled:
    """refc compiles for JAX until `disable` is called, or until a `with` block on this ends."""

    def __init__(self, target: str | None, extra_args: Sequence[str]) -> None:
        words = tuple(extra_args.split() if isinstance(extra_args, str) else extra_args)
        flags_from(words)  # A wrong flag is an error now, and not a reason to fall back later.
        self._options = _interned_options(target_for(target, None), words)
        with _lock:
            _install_hook()
            _enabled.append(self)
            _current.set_global(self._options)

    @property
    def programs(self) -> list[Placement]:
        """Lists what JAX has compiled under these options, in order and without repeats."""
        return list(self._options.placements)

    def disable(self) -> None:
        """Goes back to the options that were enabled before these, or else to XLA."""
        with _lock:
            if self in _enabled:
                _enabled.remove(self)
            _current.set_global(_enabled[-1]._options if _enabled else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.disable()


class _Hook:
    """Stands in for JAX's `compile_or_get_cached`, which it calls while refc is disabled."""

    def __init__(self) -> None:
        self._original = private_function("compiler", _HOOKED, _HOOKED_PARAMETERS)
        self._compile_uncached = private_function("compiler", _UNCACHED, _UNCACHED_PARAMETERS)
        self.has_been_called = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.has_been_called = True
        if (options := _current.value) is not None:
            given = inspect.signature(self._original).bind(*args, **kwargs).args
            backend, module, devices, settings, callbacks, places, *_ = given
            if program := _compile(module, devices, callbacks, options):
                stub = stub_for(module, program)
                _await_at_exit(*places)
                callback = deferring(program, Exception)
                return self._compile_uncached(backend, stub, places, settings, [callback])
        return self._original(*args, **kwargs)


def _install_hook() -> None:
    if not isinstance(hook := private("compiler", _HOOKED), _Hook):
        replace_private("compiler", _HOOKED, hook := _Hook())
    if not hook.has_been_called:  # Without this trial, XLA might take everything unnoticed.
        jax.jit(lambda x: x).lower(np.float32(0)).compile()
    if not hook.has_been_called:
        raise unsupported_jax(f"it no longer compiles through {_HOOKED}")


def _compile(module: Any, devices: Any, functions: Any, options: _Options) -> Program | None:
    """Returns the compiled program, or None if the module is left to XLA."""
    name = module.operation.attributes["sym_name"].value
    if is_compiling_small_op():
        options.placements[Placement(name, "xla", "it is a small eager op")] = None
        return None
    try:
        _check_devices(devices)
        text, callbacks = module.operation.get_asm(enable_debug_info=True), Callbacks(functions)
        artifact = artifact_of(text, callbacks, options.target, options.extra_args)
    except CompileError as error:
        options.placements[Placement(name, "xla", str(error))] = None
        message = f"XLA runs {name}, since refc cannot: {error.message}"
        warnings.warn(FallbackWarning(message, error.location), stacklevel=1)
        return None
    program = Program(artifact, callbacks, options.target, donations_of(module))
    options.placements[Placement(name, "refc")] = None
    return program


@functools.cache
def _await_at_exit(device: Any) -> None:
    """Calls that XLA has queued need Python, so they must end before Python does."""

    @atexit.register
    def wait() -> None:
        # XLA queues an op of this size behind all others. It would run a smaller one at once.
        x = jax.device_put(np.zeros(1 << 12, np.float32), device)
        jax.lax.add(x, x).block_until_ready()


def _check_devices(devices: Any) -> None:
    if devices.size > 1:
        raise CompileError(f"it is spread over {devices.size} of JAX's devices")
    if (platform := devices.item().platform) != "cpu":
        raise CompileError(f"JAX keeps its arrays on a {platform}, and not on the CPU")
