"""From Python functions to a freestanding object file: Numba types and lowers, LLVM optimises."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from refc.abi import commands
from refc.abi.processors import Processor
from refc.codegen.cpu import objects, replay
from refc.codegen.cpu.lanes import Pointer
from refc.codegen.cpu.language import VOCABULARY, Function
from refc.codegen.cpu.numba_target import lower, native_type
from refc.dialects.core.types import INDEX

_I64 = ir.IntType(64)


class _Piece(NamedTuple):
    """LLVM text, by symbol."""

    defined: dict[str, str]
    declared: dict[str, str]


def _relax(intrinsic: str, parameter: str = "", argument: str = "") -> _Piece:
    body = f"call void @{intrinsic}({parameter} {argument}) ret void"
    return _Piece(
        {"refc_relax": f"define internal void @refc_relax() {{ {body} }}"},
        {intrinsic: f"declare void @{intrinsic}({parameter})"},
    )


_RELAX = {
    "x86_64": _relax("llvm.x86.sse2.pause"),
    "aarch64": _relax("llvm.aarch64.hint", "i32", "1"),
}


class _Attributes(ir.values.FunctionAttributes):  # type: ignore[misc]
    # Without no-builtins, LLVM turns loops into calls of memcpy and memset.
    _known = frozenset({*ir.values.FunctionAttributes._known, '"no-builtins"'})


class Toolchain:
    """`kernel` and `replay` give LLVM text. Another thread can compile that meanwhile."""

    def __init__(self, processor: Processor) -> None:
        self._processor, self._machine = processor, processor.target_machine()
        self._header = (
            f'target triple = "{self._machine.triple}"\n'
            f'target datalayout = "{self._machine.target_data}"'
        )

    def kernel(self, source: str, symbol: str) -> str:
        """The function `kernel` of generated source."""
        namespace = dict(VOCABULARY)
        with global_compiler_lock:
            exec(compile(source, "<kernel>", "exec"), namespace)
            return self._module({symbol: namespace["kernel"].subject}, {})

    def replay(self) -> str:
        plain = {
            commands.REPLAY_SYMBOL: replay.replay.subject,
            commands.WORK_SYMBOL: replay.work.subject,
        }
        with global_compiler_lock:
            return self._module({commands.COPY_SYMBOL: replay.copy.subject}, plain)

    def _module(self, kernels: Mapping[str, Function], plain: Mapping[str, Function]) -> str:
        """It exports these symbols. A kernel's takes its arguments from an array."""
        pieces = [_exported(f, symbol, is_kernel=True) for symbol, f in kernels.items()]
        pieces += [_exported(f, symbol, is_kernel=False) for symbol, f in plain.items()]
        pieces += map(_helper, _helpers([*kernels.values(), *plain.values()]))
        pieces.append(_RELAX[self._processor.architecture])
        texts = {symbol: text for piece in pieces for symbol, text in piece.declared.items()}
        texts |= {symbol: text for piece in pieces for symbol, text in piece.defined.items()}
        return "\n".join([self._header, *texts.values()])

    def compile(self, text: str) -> bytes:
        module = llvm.parse_assembly(text, llvm.create_context())
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False  # the schedule has done that
        passes = llvm.create_pass_builder(self._machine, options)
        manager = passes.getModulePassManager()
        manager.run(module, passes)
        # llvmlite never frees a pass manager, since another base class hides the method for that.
        llvm.newpassmanagers.NewPassManager._dispose(manager)
        manager.detach()
        return objects.emit(module, self._processor)


def _helpers(callers: Sequence[Function]) -> Iterator[Function]:
    for caller in callers:
        yield from caller.callees
        yield from _helpers(caller.callees)


@lru_cache(maxsize=256)  # many kernels share one
def _helper(function: Function) -> _Piece:
    outer = _lower(function, function.name, is_kernel=False)
    outer.linkage = "internal"
    outer.attributes.add("alwaysinline" if function.is_inlined else "noinline")
    return _piece(outer.module)


def _exported(function: Function, symbol: str, is_kernel: bool) -> _Piece:
    return _piece(_lower(function, symbol, is_kernel).module)


def _piece(module: Any) -> _Piece:
    piece = _Piece({}, {})
    for function in module.functions:
        texts = piece.declared if function.is_declaration else piece.defined
        texts[function.name] = str(function)
    return piece


def _lower(function: Function, symbol: str, is_kernel: bool) -> Any:
    """An LLVM function named `symbol`, with C's calling convention."""
    inputs, output = function.inputs, function.output
    inner = lower(function.python, inputs, output)
    inner.linkage = "internal"
    for argument, type in zip(inner.args[1:], inputs, strict=True):
        # Buffers never overlap where they are written. Words are what threads share.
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


def _unpacked(b: Any, arguments: Any, natives: list[Any]) -> Iterator[Any]:
    task, scratch, rest = arguments
    array = b.inttoptr(rest, _I64.as_pointer())
    words = [task, scratch, *(b.load(b.gep(array, [_I64(n)])) for n in range(len(natives) - 2))]
    for word, native in zip(words, natives, strict=True):
        yield (
            b.inttoptr(word, native)
            if isinstance(native, ir.PointerType)
            else b.trunc(word, native)
        )
