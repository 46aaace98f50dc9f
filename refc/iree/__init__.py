"""IREE's spellings, of today and of 2022, as a layer over refc's own. See `docs/from-iree.md`.

from refc.iree import compiler, runtime
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from refc.iree import compiler, runtime

__all__ = ["compiler", "runtime"]

if not TYPE_CHECKING:  # imported on first use, since the tables of flags need neither

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return import_module(f"{__name__}.{name}")
