"""From Python functions to a freestanding object file: Numba types and lowers, LLVM optimises."""

from collections.abc import Iterator, Mapping
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target

from refc.codegen import abi
from refc.codegen.cpu import processors, replay
from refc.codegen.cpu.lanes import Pointer
from refc.codegen.cpu.language import VOCABULARY, Function
from refc.dialects.core.types import INDEX

_I64 = ir.IntType(64)
_RELAX = {
    "x86_64": "declare void @llvm.x86.sse2.pause()\n"
    "define void @refc_relax() { call void @llvm.x86.sse2.pause() ret void }",
    "aarch64": "declare void @llvm.aarch64.hint(i32)\n"
    "define void @refc_relax() { call void @llvm.aarch64.hint(i32 1) ret void }",
}


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """Keeps what Numba lowers, which it would otherwise optimise and load for the host."""

    def add_ir_module(self, module: Any) -> None:
        self.lowered = module


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Kernels have no arrays, closures or variables that change type, so few passes are needed."""

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("refc")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            typed_passes.NopythonTypeInference,
            typed_passes.NativeLowering,
        ):
            manager.add_pass(step)
        manager.finalize()
        return [manager]


class _Attributes(ir.values.FunctionAttributes):  # type: ignore[misc]
    # Without no-builtins, LLVM turns loops into calls of memcpy and memset.
    _known = frozenset({*ir.values.FunctionAttributes._known, '"no-builtins"'})


class Toolchain:
    def __init__(self, instruction_set: str) -> None:
        self._architecture = processors.INSTRUCTION_SETS[instruction_set].architecture
        self._machine = processors.target_machine(instruction_set)
        self._helpers: dict[str, str] = {}  # LLVM text by name, since many kernels share them

    def kernel(self, source: str, symbol: str) -> bytes:
        """Compiles the function `kernel` of generated source."""
        namespace = dict(VOCABULARY)
        exec(compile(source, "<kernel>", "exec"), namespace)
        return self._build({symbol: namespace["kernel"].function}, {})

    def replay(self) -> bytes:
        plain = {abi.REPLAY_SYMBOL: replay.replay.function, abi.WORK_SYMBOL: replay.work.function}
        return self._build({abi.COPY_SYMBOL: replay.copy.function}, plain)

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
            return self._emit([*texts, _RELAX[self._architecture]], {*kernels, *plain})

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
        return bytes(self._machine.emit_object(module))


def _callees(function: Function) -> Iterator[Function]:
    python = function.python
    for name in python.__code__.co_names:
        if callee := getattr(python.__globals__.get(name), "function", None):
            yield callee
            yield from _callees(callee)


def _lower(function: Function, symbol: str, is_kernel: bool = False) -> str:
    """LLVM text that defines `symbol`, with C's calling convention."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.nrt = "numpy", False
    target = cpu_target.target_context
    library = _Library(target.codegen(), function.name)
    inputs, output = tuple(function.inputs), function.output
    result = compiler.compile_extra(
        cpu_target.typing_context,
        target,
        function.python,
        inputs,
        output,
        flags,
        {},
        library,
        _Pipeline,
    )
    module = library.lowered
    inner = module.get_global(result.fndesc.mangled_name)
    inner.linkage = "internal"
    inner.attributes.add("alwaysinline")
    for argument, type in zip(inner.args[-len(inputs) :], inputs, strict=True):
        # Buffers never overlap where they are written. Words are what threads share.
        if isinstance(type, Pointer) and type.element is not INDEX:
            argument.add_attribute("noalias")

    natives = [target.get_value_type(type) for type in inputs]
    returns = ir.VoidType() if output is types.void else target.get_value_type(output)
    outer = ir.Function(
        module, ir.FunctionType(returns, [_I64] * 3 if is_kernel else natives), symbol
    )
    outer.attributes = _Attributes(["nounwind", '"no-builtins"'])
    if symbol == function.name:
        outer.attributes.add("alwaysinline" if function.is_inlined else "noinline")
    b = ir.IRBuilder(outer.append_basic_block())
    values = list(_unpacked(b, outer.args, natives)) if is_kernel else outer.args
    _, value = target.call_conv.call_function(b, inner, output, inputs, values)
    b.ret_void() if output is types.void else b.ret(value)
    return str(module)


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
