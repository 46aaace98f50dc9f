"""This module makes OpenCL C exact on a device that flushes f32 subnormals or divides loosely.

For each f32 primitive, the source names both C's own operation and a software routine. This module
selects the routines and defines them: they are the ones in `exact/`, printed as C.
"""

import re
from functools import cache, partial

from refc.abi.gpu import F32_MACRO
from refc.runtime.gpu.exact.legalize import Floats, fit
from refc.runtime.gpu.opencl.spirv_to_c import functions_in_c
from refc.spirv.function import define
from refc.spirv.module import F32, F64, Module
from refc.spirv.primitives import FOR_OPENCL, convert

_ROUTINE_CALL = re.compile(rf"{F32_MACRO}\(.*, soft_(\w+)\((.*)\)\);")
_CONVERSIONS = {"f64_from_f32": (F32, F64), "f32_from_f64": (F64, F32)}


def with_routines(source: str, flushes: bool) -> str:
    """Returns source that calls the routines. Raises `ValueError` if it has no place for them."""
    if flushes and F32_MACRO not in source and "typedef float" in source:
        raise ValueError("an older refc compiled it, so compile it again")
    routines = _definitions(tuple(sorted(_ROUTINE_CALL.findall(source))), flushes)
    return f"#define {F32_MACRO}(plain, routine) (routine)\n{routines}#line 1\n{source}"


@cache
def _definitions(calls: tuple[tuple[str, str], ...], flushes: bool) -> str:
    """Defines the routines of `calls`, each of which is a name and its list of arguments."""
    module = Module((1, 0))
    for name, arguments in calls:
        if name in _CONVERSIONS:
            source, result = _CONVERSIONS[name]
            define(module, f"soft_{name}", partial(convert, type=result), source)
        else:
            types = [F32 for _ in arguments.split(",")]
            define(module, f"soft_{name}", FOR_OPENCL[name.removesuffix("_f32")], *types)
    fit(module, Floats(flushed=[F32] * flushes))
    pragmas = "#pragma OPENCL FP_CONTRACT OFF\n"
    if F64 in module.scalars.values():
        pragmas += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
    return pragmas + functions_in_c(module)
