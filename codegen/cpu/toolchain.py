"""From Python functions to a freestanding object file: Numba types and lowers, LLVM optimises."""

from collections.abc import Iterator, Mapping
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from refc.codegen import abi
from refc.codegen.cpu import objects, replay
from refc.codegen.cpu.lanes import Pointer
from refc.codegen.cpu.language import VOCABULARY, Function
from refc.codegen.cpu.numba_target import lower, native_type
from refc.codegen.cpu.processors import Processor
from refc.dialects.core.types import INDEX

_I64 = ir.IntType(64)
_RELAX = {
    "x86_64": "declare void @llvm.x86.sse2.pause()\n"
    "define void @refc_relax() { call void @llvm.x86.sse2.pause() ret void }",
    "aarch64": "declare void @llvm.aarch64.hint(i32)\n"
    "define void @refc_relax() { call void @llvm.aarch64.hint(i32 1) ret void }",
}


class _Attributes(ir.values.FunctionAttributes):  # type: ignore[misc]
    # Without no-builtins, LLVM turns loops into calls of memcpy and memset.
    _known = frozenset({*ir.values.FunctionAttributes._known, '"no-builtins"'})


class Toolchain:
    def __init__(self, processor: Processor) -> None:
        self._processor, self._machine = processor, processor.target_machine()
        self._helpers: dict[str, str] = {}  # LLVM text by name, since many kernels share them

    def kernel(self, source: str, symbol: str) -> bytes:
        """Compiles the function `kernel` of generated source."""
        return self._build({symbol: _kernel_in(source)}, {})

    def replay(self) -> bytes:
        plain = {abi.REPLAY_SYMBOL: replay.replay.subject, abi.WORK_SYMBOL: replay.work.subject}
        return self._build({abi.COPY_SYMBOL: replay.copy.subject}, plain)

    def _build(self, kernels: Mapping[str, Function], plain: Mapping[str, Function]) -> bytes:
        """An object file with these symbols. A kernel's takes its arguments from an array."""
        with global_compiler_lock:
            texts = [_lower(f, symbol, is_kernel=True) for symbol, f in kernels.items()]
            texts += [_lower(f, symbol) for symbol, f in plain.items()]
            for helper in {
                f.name: f for root in (*kernels.values(), *plain.values()) for f in _callees(root)
            }.values():
                if helper.name not in self._helpers:
                    self._helpers[helper.name] = _lower(helper, helper.name)
                texts.append(self._helpers[helper.name])
            return self._emit([*texts, _RELAX[self._processor.architecture]], {*kernels, *plain})

    def _emit(self, texts: list[str], exported: set[str]) -> bytes:
        context = llvm.create_context()
        module, *others = parts = [llvm.parse_assembly(text, context) for text in texts]
        for part in parts:
            part.triple, part.data_layout = self._machine.triple, str(self._machine.target_data)
        for other in others:
            module.link_in(other)
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration and value.name not in exported:
                value.linkage = llvm.Linkage.internal
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False  # the schedule has done that
        passes = llvm.create_pass_builder(self._machine, options)
        passes.getModulePassManager().run(module, passes)
        return objects.emit(module, self._processor)


def _kernel_in(source: str) -> Any:
    namespace = dict(VOCABULARY)
    with global_compiler_lock:  # Numba keeps its types in one table
        exec(compile(source, "<kernel>", "exec"), namespace)
    return namespace["kernel"].subject


def _callees(function: Function) -> Iterator[Function]:
    python = function.python
    for name in python.__code__.co_names:
        if isinstance(callee := getattr(python.__globals__.get(name), "subject", None), Function):
            yield callee
            yield from _callees(callee)


def _lower(function: Function, symbol: str, is_kernel: bool = False) -> str:
    """LLVM text that defines `symbol`, with C's calling convention."""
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
    if symbol == function.name:
        outer.attributes.add("alwaysinline" if function.is_inlined else "noinline")
    b = ir.IRBuilder(outer.append_basic_block())
    values = list(_unpacked(b, outer.args, natives)) if is_kernel else outer.args
    slot, *parameters = inner.args
    result = cgutils.alloca_once(b, slot.type.pointee)
    # Numba passes a boolean as a byte.
    b.call(inner, [result, *(b.zext(x, to.type) for x, to in zip(values, parameters, strict=True))])
    b.ret_void() if output is types.void else b.ret(b.trunc(b.load(result), signature.return_type))
    return str(inner.module)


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
