"""Carries Ctrl-C from Python code that XLA has called to the code that has called XLA.

XLA would turn `KeyboardInterrupt` into an error of its own, which a script does not expect. So the
exception is held back, XLA returns as if all were well, and a pending call raises it in the caller
before any result is seen. Python raises it even on entry to a function, where no `try` can catch
it, so the wrapper that holds it back is native code.
"""

import ctypes
import functools
import re
import threading
from collections.abc import Callable
from ctypes import c_void_p, py_object
from typing import Any

from llvmlite import binding as llvm

from refc.abi.processors import Processor, host_instruction_sets, host_platform
from refc.runtime.cpu.native import NativeCode

_SOURCE = """
@type = internal global ptr null
@value = internal global ptr null
@traceback = internal global ptr null

define ptr @wrapper(ptr %self, ptr %arguments) {{
  %function = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %result = call ptr @PyObject_CallObject(ptr %function, ptr %arguments)
  %has_raised = icmp eq ptr %result, null
  br i1 %has_raised, label %raised, label %return

raised:
  %passing = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %passes = call i32 @PyErr_ExceptionMatches(ptr %passing)
  %is_held = icmp eq i32 %passes, 0
  %thread = call i{ident_bits} @PyThread_get_thread_ident()
  %is_main = icmp eq i{ident_bits} %thread, {main_thread}
  %is_deferred = and i1 %is_held, %is_main
  br i1 %is_deferred, label %defer, label %return

defer:
  call void @PyErr_Fetch(ptr @type, ptr @value, ptr @traceback)
  call i32 @Py_AddPendingCall(ptr @raise, ptr null)
  %nothing = call ptr @PyTuple_New(i64 0)
  ret ptr %nothing

return:
  ret ptr %result
}}

define internal i32 @raise(ptr %unused) {{
  %type = load ptr, ptr @type
  %value = load ptr, ptr @value
  %traceback = load ptr, ptr @traceback
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  ret i32 -1
}}
"""
_METH_VARARGS = 1


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def assemble(source: str) -> NativeCode:
    """Compiles LLVM text for this process. The text may call Python's C API, undeclared."""

    def by_address(name: re.Match[str]) -> str:
        address = ctypes.cast(getattr(ctypes.pythonapi, name[1]), c_void_p).value
        return f"inttoptr (i64 {address} to ptr)"

    module = llvm.parse_assembly(re.sub(r"@(Py\w+)", by_address, source))
    instruction_set = host_instruction_sets()[0]
    machine = Processor(instruction_set, host_platform().system).target_machine()
    return NativeCode(instruction_set, [machine.emit_object(module)])


@functools.cache
def _wrapper() -> tuple[_MethodDefinition, NativeCode]:
    bits, main = 8 * ctypes.sizeof(ctypes.c_ulong), threading.main_thread().ident
    code = assemble(_SOURCE.format(ident_bits=bits, main_thread=main))
    return _MethodDefinition(b"refc", code.address("wrapper"), _METH_VARARGS), code


def deferring(function: Callable[..., Any], *passing: type[BaseException]) -> Callable[..., Any]:
    """Wraps `function`. On the main thread, it defers any exception but those of `passing`."""
    signature = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)
    new_builtin = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    wrapped: Callable[..., Any] = new_builtin(ctypes.byref(_wrapper()[0]), (function, passing), 0)
    return wrapped
