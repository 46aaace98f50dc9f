"""refc is an ML compiler and runtime in pure Python.

artifact = refc.compile_str(stablehlo_text)
result = refc.load(artifact).main(x)
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# In a checkout, `dialects`, `lowering` and `codegen` stand beside this folder.
if not (Path(__file__).parent / "dialects").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

from refc import clock as _clock  # noqa: F401
from refc.errors import (
    ArgumentError,
    ArtifactError,
    CompileError,
    Error,
    ExecutionError,
    FallbackWarning,
)
from refc.host import launcher as _launcher

if TYPE_CHECKING:
    from refc.frontends import enable_for_jax, export, jit
    from refc.host.calls import register_custom_call
    from refc.host.peers import current_rank
    from refc.inputs import compile_file, compile_str
    from refc.profiling import profile
    from refc.runtime.arrays import asdevicearray
    from refc.runtime.gpu.arrays import DeviceArray
    from refc.runtime.loading import load
    from refc.runtime.module import Module, state_of
    from refc.runtime.ranks import on_each_rank
    from refc.runtime.state import State
    from refc.tuning import tune

__all__ = [
    "ArgumentError",
    "ArtifactError",
    "CompileError",
    "DeviceArray",
    "Error",
    "ExecutionError",
    "FallbackWarning",
    "Module",
    "State",
    "asdevicearray",
    "compile_file",
    "compile_str",
    "current_rank",
    "enable_for_jax",
    "export",
    "jit",
    "load",
    "on_each_rank",
    "profile",
    "register_custom_call",
    "state_of",
    "tune",
]
__version__ = "0.1.0"

_launcher.watch()

# These are imported on first use, so that running an artifact never loads the compiler.
_HOMES = {
    "asdevicearray": "refc.runtime.arrays",
    "DeviceArray": "refc.runtime.gpu.arrays",
    "compile_file": "refc.inputs",
    "compile_str": "refc.inputs",
    "current_rank": "refc.host.peers",
    "on_each_rank": "refc.runtime.ranks",
    "enable_for_jax": "refc.frontends",
    "export": "refc.frontends",
    "jit": "refc.frontends",
    "profile": "refc.profiling",
    "tune": "refc.tuning",
    "Module": "refc.runtime.module",
    "load": "refc.runtime.loading",
    "State": "refc.runtime.state",
    "state_of": "refc.runtime.module",
    "register_custom_call": "refc.host.calls",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'refc' has no attribute '{name}'")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
