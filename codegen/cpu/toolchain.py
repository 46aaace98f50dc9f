"""This module has Numba lower Python functions to freestanding LLVM IR, as text."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from types import CodeType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from refc.abi import commands
from refc.abi.processors import Processor
from refc.codegen.cpu import lapack, replay
from refc.codegen.cpu.language import NAMESPACE, SOURCE, Function
from refc.codegen.cpu.numba_target import lower, native_type
from refc.codegen.cpu.numba_types import Pointer
from refc.dialects.core.types import INDEX

_I64 = ir.IntType(64)

# Each architecture has its own way to spin. Most AArch64 cores take `yield` for a no-op, while
# `isb` holds them up for about as long as x86's `pause`.
_RELAX = {
    "x86_64": "declare void @llvm.x86.sse2.pause()\n"
    "define internal void @refc_relax() { call void @llvm.x86.sse2.pause() ret void }",
    "aarch64": "declare void @llvm.aarch64.isb(i32)\n"
    "define internal void @refc_relax() { call void @llvm.aarch64.isb(i32 15) ret void }",
}


class _Attributes(ir.values.FunctionAttributes):  # type: ignore[misc]
    # Without no-builtins, LLVM turns loops into calls of memcpy and memset.
    _known = frozenset({*ir.values.FunctionAttributes._known, '"no-builtins"'})


def llvm_text(
    processor: Processor, source: str, symbol: str, imports: Mapping[str, str] = {}
) -> str:
    """Lowers the last function of generated source, and exports it as `symbol`.

    `imports` has the symbol of each subroutine that another object file defines. In the place of
    source, `REPLAY_SYMBOL` stands for the native loop that runs the kernels.
    """
    with global_compiler_lock:
        if source == commands.REPLAY_SYMBOL:
            return _replay(processor)
        namespace: dict[str, Any] = {SOURCE: ""} | NAMESPACE
        for definition in re.split(r"^(?=@)", source, flags=re.MULTILINE):
            namespace[SOURCE] = definition
            exec(_compiled(definition), namespace)
        last = {symbol: next(reversed(namespace.values())).denotes}
        kernels, plain = (last, {}) if "kernel" in namespace else ({}, last)
        return _module(processor, kernels, plain, imports)


@lru_cache(maxsize=256)  # Many kernels repeat a helper's source.
def _compiled(definition: str) -> CodeType:
    return compile(definition, "<kernel>", "exec")


def _replay(processor: Processor) -> str:
    plain = {
        commands.REPLAY_SYMBOL: replay.replay.denotes,
        commands.WORK_SYMBOL: replay.work.denotes,
        commands.LAPACK_SYMBOL: lapack.call_lapack.denotes,
    }
    return _module(processor, {commands.COPY_SYMBOL: replay.copy.denotes}, plain, {})


def _module(
    processor: Processor,
    kernels: Mapping[str, Function],
    plain: Mapping[str, Function],
    imports: Mapping[str, str],
) -> str:
    """Links functions with their helpers. The `kernels` take their arguments from an array."""
    modules = [_lower(f, symbol, is_kernel=True).module for symbol, f in kernels.items()]
    modules += [_lower(f, symbol, is_kernel=False).module for symbol, f in plain.items()]
    helpers = list(_helpers([*kernels.values(), *plain.values()], imports))
    own = [helper for helper in helpers if helper.name not in imports]
    stubs = {x.name: _stub(x, imports[x.name]) for x in helpers if x.name in imports}
    texts = {"refc_relax": _RELAX[processor.architecture]}
    for functions in (*map(_texts, modules), *map(_helper_texts, own), stubs):
        for symbol, text in functions.items():
            # One module declares a function that another defines.
            if symbol not in texts or text.startswith("define"):
                texts[symbol] = text
    return "\n".join([_header(processor), *texts.values()])


@cache
def _header(processor: Processor) -> str:
    machine = processor.target_machine()
    return f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"'


def _helpers(callers: Sequence[Function], imported: Container[str]) -> Iterator[Function]:
    for caller in callers:
        yield from caller.callees
        yield from _helpers([x for x in caller.callees if x.name not in imported], imported)


def _stub(function: Function, symbol: str) -> str:
    """Returns a function that calls `symbol` by its address, since it may be loaded far away."""
    output, address = native_type(function.output), f'@"{function.name}.address"'
    arguments = ", ".join(f"{native_type(type)} %x{n}" for n, type in enumerate(function.inputs))
    assign, result = ("", "") if function.output is types.void else ("%y = ", "%y")
    return f"""define internal {output} @"{function.name}"({arguments}) alwaysinline {{
      %callee = load ptr, ptr {address}, !invariant.load !{{}}
      {assign}call {output} %callee({arguments}) nounwind
      ret {output} {result}
    }}
    declare {output} @{symbol}({arguments})
    {address} = internal externally_initialized global ptr @{symbol}"""


@lru_cache(maxsize=256)  # Many kernels share a helper, so it is lowered only once.
def _helper_texts(function: Function) -> dict[str, str]:
    outer = _lower(function, function.name, is_kernel=False)
    outer.linkage = "internal"
    outer.attributes.add("alwaysinline" if function.is_inlined else "noinline")
    return _texts(outer.module)


def _texts(module: Any) -> dict[str, str]:
    """Returns the LLVM text of each function that a module defines or declares, by symbol."""
    return {function.name: str(function) for function in module.functions}


def _lower(function: Function, symbol: str, is_kernel: bool) -> Any:
    """Returns an LLVM function named `symbol`, which wraps Numba's in C's calling convention."""
    inputs, output = function.inputs, function.output
    inner = lower(function.python, function.source, inputs, output)
    inner.linkage = "internal"
    for argument, type in zip(inner.args[1:], inputs, strict=True):
        # Buffers never overlap where they are written. Threads do share arrays of `index`.
        if isinstance(type, Pointer) and type.element is not INDEX:
            argument.add_attribute("noalias")

    natives = list(map(native_type, inputs))
    signature = ir.FunctionType(native_type(output), [_I64] * 3 if is_kernel else natives)
    outer = ir.Function(inner.module, signature, symbol)
    outer.attributes = _Attributes(["nounwind", '"no-builtins"'])
    b = ir.IRBuilder(outer.append_basic_block())
    values = list(_unpacked(b, outer.args, natives)) if is_kernel else outer.args
    slot, *parameters = inner.args
    result = cgutils.alloca_once(b, slot.type.pointee)
    # Numba passes a boolean as a byte.
    b.call(inner, [result, *(b.zext(x, to.type) for x, to in zip(values, parameters, strict=True))])
    b.ret_void() if output is types.void else b.ret(b.trunc(b.load(result), signature.return_type))
    return outer


def _unpacked(b: Any, arguments: Any, types: list[Any]) -> Iterator[Any]:
    """Yields a kernel's arguments. All but the task and the scratch come in an array of i64."""
    task, scratch, rest = arguments
    array = b.inttoptr(rest, _I64.as_pointer())
    values = [task, scratch, *(b.load(b.gep(array, [_I64(n)])) for n in range(len(types) - 2))]
    for value, type in zip(values, types, strict=True):
        yield b.inttoptr(value, type) if isinstance(type, ir.PointerType) else b.trunc(value, type)
