"""This module defines a Numba target that has only refc's intrinsics, and needs no runtime.

Numba's own CPU target loads all that it knows of NumPy, and tries it at every operator. That takes
several times as long as compiling a kernel.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, cached_property, lru_cache
from types import ModuleType, SimpleNamespace
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import base, bytecode, callconv, compiler, funcdesc, lowering, typeinfer, typing
from numba.core import ir as numba_ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.interpreter import Interpreter
from numba.core.targetconfig import ConfigStack
from numba.extending import models, register_model

from refc.codegen.cpu.numba_types import IRBuilder, IRValue

# An overload is the type of a result, and a function that emits it from a builder and the operands.
Overload = tuple[Any, Callable[..., IRValue]]


class Intrinsic(types.Opaque):  # type: ignore[misc]
    """A function that kernels call, which is its own Numba type.

    As with Numba's `@intrinsic`, `define` takes the operands' types and returns an `Overload`. An
    intrinsic such as `f32`, or a compiled function, also `denotes` that element type or function.
    """

    def __init__(self, name: str, define: Callable[..., Overload], denotes: Any = None) -> None:
        self.define, self.denotes = lru_cache(4096)(define), denotes
        super().__init__(name)

    @property
    def key(self) -> Any:
        return self.define


register_model(Intrinsic)(models.OpaqueModel)

# This maps Python's operators, `range` and the steps of a `for` to the intrinsics behind them.
BUILTINS: dict[Any, Intrinsic] = {}


def _intrinsic_for(function: Any) -> Intrinsic:
    if isinstance(function, Intrinsic):
        return function
    if function not in BUILTINS:
        raise TypeError(f"the kernel language has no {function}")
    return BUILTINS[function]


class _Typing(typing.BaseContext):  # type: ignore[misc]
    def resolve_value_type(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return types.Module(value)
        return _intrinsic_for(value) if callable(value) else super().resolve_value_type(value)

    def resolve_function_type(self, function: Any, operands: Any, keywords: Any) -> Any:
        returns, _ = _intrinsic_for(function).define(*operands)
        return typing.signature(returns, *operands)

    def resolve_static_getitem(self, value: Any, index: int) -> Any:
        return typing.signature(value[index], value, types.int64)


class _Target(base.BaseContext):  # type: ignore[misc]
    @cached_property
    def call_conv(self) -> Any:
        return callconv.MinimalCallConv(self)

    def codegen(self) -> None:
        """Returns no code generator, since the toolchain generates the code."""

    def get_abi_sizeof(self, type: Any) -> int:
        """Returns 0, since only debug information uses this size, and there is none."""
        return 0

    def get_constant_generic(self, b: IRBuilder, type: Any, value: Any) -> IRValue:
        if isinstance(type, types.Opaque | types.StringLiteral | types.Module):
            return self.get_dummy_value()
        if isinstance(type, types.BaseTuple):
            items = [self.get_constant_generic(b, *pair) for pair in zip(type, value, strict=True)]
            return self.make_tuple(b, type, items)
        return self.get_value_type(type)(value)

    def cast(self, b: IRBuilder, value: IRValue, source: Any, to: Any) -> IRValue:
        if source is to or types.unliteral(source) is to:
            return value
        return super().cast(b, value, source, to)

    def pair_first(self, b: IRBuilder, pair: IRValue, type: Any) -> IRValue:
        return b.extract_value(pair, 0)

    def pair_second(self, b: IRBuilder, pair: IRValue, type: Any) -> IRValue:
        return b.extract_value(pair, 1)


class _Interpreter(Interpreter):  # type: ignore[misc]
    def post_process(self, peepholes: Any, code: Any) -> Any:
        """Skips the peephole rewrites, which are for lists, dicts and `with`."""
        return code


class _Inference(typeinfer.TypeInferer):  # type: ignore[misc]
    def typeof_global(self, statement: Any, target: Any, variable: Any) -> None:
        if callable(variable.value):
            self.lock_type(target.name, _intrinsic_for(variable.value), statement.loc)
        else:
            super().typeof_global(statement, target, variable)


class _Lowering(lowering.Lower):  # type: ignore[misc]
    def emit_environment_object(self) -> None:
        """Emits nothing, since a kernel refers to no Python object."""

    def lower_block(self, block: Any) -> None:
        """Lowers a block as Numba does, but does not format each statement in case it fails."""
        for statement in block.body:
            self.loc = statement.loc
            if isinstance(statement, numba_ir.Assign):
                name = statement.target.name
                self.storevar(self.lower_assign(self.typeof(name), statement), name)
            else:
                self.lower_inst(statement)

    def lower_expr(self, result: Any, expression: Any) -> IRValue:
        match expression.op:
            case "call":
                intrinsic, operands = self.typeof(expression.func.name), expression.args
            case "binop" | "inplace_binop":
                intrinsic, operands = BUILTINS[expression.fn], [expression.lhs, expression.rhs]
            case "getiter" | "iternext":
                intrinsic, operands = BUILTINS[expression.op], [expression.value]
            case "static_getitem":
                items = self.loadvar(expression.value.name)
                return self.builder.extract_value(items, expression.index)
            case _:
                return super().lower_expr(result, expression)
        returns, write = intrinsic.define(*(self.typeof(x.name) for x in operands))
        value = write(self.builder, *(self.loadvar(x.name) for x in operands))
        if returns is types.void:
            return self.context.get_dummy_value()
        return self.context.cast(self.builder, value, returns, result)


@cache
def _target() -> _Target:
    return _Target(_Typing(), "cpu")


def native_type(type: Any) -> Any:
    with global_compiler_lock:
        return ir.VoidType() if type is types.void else _target().get_value_type(type)


def lower(python: Callable[..., Any], inputs: Sequence[Any], output: Any) -> Any:
    """Returns an LLVM function in a new module, whose first argument points to its result."""
    with global_compiler_lock, ConfigStack().enter(compiler.Flags()):
        identity = bytecode.FunctionIdentity.from_function(python)
        code = _Interpreter(identity).interpret(bytecode.ByteCode(identity))
        descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            code,
            *_infer(code, inputs, output),
            mangler=lambda *_, **__: f"{python.__name__}.body",
            inline=True,
            noalias=False,
            abi_tags=(),
        )
        library = SimpleNamespace(create_ir_module=ir.Module, add_ir_module=lambda module: None)
        lowered = _Lowering(_target(), library, descriptor, code)
        lowered.lower()
        return lowered.function


def _infer(code: Any, inputs: Sequence[Any], output: Any) -> Any:
    """Infers the types of the variables, of the result and of the calls."""
    target = _target()
    no_warnings = SimpleNamespace(catch_warnings=lambda filename, lineno: nullcontext())
    inference = _Inference(target.typing_context, code, no_warnings)
    with target.typing_context.callstack.register(target.target, inference, code.func_id, inputs):
        for position, (name, type) in enumerate(zip(code.arg_names, inputs, strict=True)):
            inference.seed_argument(name, position, type)
        inference.seed_return(output)
        inference.build_constraint()
        inference.propagate()
        return inference.unify()
