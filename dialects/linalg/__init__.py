"""This package defines linalg's loops over tensors, and the `Nest` that passes see of an op."""

from refc.dialects.linalg.ext import ExtYield, Scan, Scatter, Sort
from refc.dialects.linalg.fft import Fft
from refc.dialects.linalg.generic import Fill, Generic, Index, Structured, Yield
from refc.dialects.linalg.nest import Nest
from refc.dialects.linalg.routines.op import SmallMatrices

__all__ = [
    "ExtYield",
    "Fft",
    "Fill",
    "Generic",
    "Index",
    "Nest",
    "Scan",
    "Scatter",
    "SmallMatrices",
    "Sort",
    "Structured",
    "Yield",
]
