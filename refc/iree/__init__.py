"""This package offers IREE's interfaces, of today and of 2022, as a layer over refc's own.

`from refc.iree import compiler, runtime` stands in for IREE's Python packages. The other modules
give the command line the flags and formats of IREE's tools. See `docs/from-iree.md`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from refc.iree import compiler, runtime

__all__ = ["compiler", "runtime"]

if not TYPE_CHECKING:  # Both are imported on first use, since the command line needs neither.

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return import_module(f"{__name__}.{name}")
