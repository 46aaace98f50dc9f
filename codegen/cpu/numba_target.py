"""This module defines a Numba target that has only refc's intrinsics, and needs no runtime.

Numba's own CPU target loads all that it knows of NumPy, and tries it at every operator. That takes
several times as long as compiling a kernel.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, cached_property, lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import (
    base,
    callconv,
    cgutils,
    compiler,
    funcdesc,
    lowering,
    typeinfer,
    typing,
)
from numba.core import ir as numba_ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.targetconfig import ConfigStack
from numba.extending import models, register_model

from refc.codegen.cpu.numba_ir import function_ir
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
        return _intrinsic_for(value) if callable(value) else super().resolve_value_type(value)

    def resolve_function_type(self, function: Any, operands: Any, keywords: Any) -> Any:
        returns, _ = _intrinsic_for(function).define(*operands)
        return typing.signature(returns, *operands)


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
        if isinstance(type, types.Opaque | types.StringLiteral):
            return self.get_dummy_value()
        return self.get_value_type(type)(value)

    def cast(self, b: IRBuilder, value: IRValue, source: Any, to: Any) -> IRValue:
        if source is to or types.unliteral(source) is to:
            return value
        return super().cast(b, value, source, to)

    def pair_first(self, b: IRBuilder, pair: IRValue, type: Any) -> IRValue:
        return b.extract_value(pair, 0)

    def pair_second(self, b: IRBuilder, pair: IRValue, type: Any) -> IRValue:
        return b.extract_value(pair, 1)


class _Call(NamedTuple):
    """A constraint that types the result of an intrinsic, once its operands have their types."""

    target: str
    callee: str | Intrinsic  # A string names the variable that holds the intrinsic.
    operands: list[str]
    loc: Any

    def __call__(self, inference: Any) -> None:
        variables, callee = inference.typevars, self.callee
        intrinsic = variables[callee].type if isinstance(callee, str) else callee
        operands = [variables[name].type for name in self.operands]
        if intrinsic is not None and all(type is not None for type in operands):
            returns, _ = _intrinsic_for(intrinsic).define(*operands)
            if variables[self.target].type is not returns:
                inference.add_type(self.target, returns, self.loc)


def _call_in(expression: Any) -> tuple[str | Intrinsic, list[str]] | None:
    """Returns the callee and the operands of an expression that an intrinsic computes."""
    match expression.op:
        case "call" if not (expression.kws or expression.vararg):
            return expression.func.name, [x.name for x in expression.args]
        case "binop":
            return _intrinsic_for(expression.fn), [expression.lhs.name, expression.rhs.name]
        case "getiter" | "iternext":
            return BUILTINS[expression.op], [expression.value.name]
    return None


_literal_type = lru_cache(4096, typed=True)(types.literal)


class _Inference(typeinfer.TypeInferer):  # type: ignore[misc]
    def typeof_global(self, statement: Any, target: Any, variable: Any) -> None:
        self.lock_type(target.name, _intrinsic_for(variable.value), statement.loc)

    def typeof_const(self, statement: Any, target: Any, constant: Any) -> None:
        if type(constant) is int and statement.value.use_literal_type:
            self.add_type(target.name, _literal_type(constant), statement.loc)
        else:
            super().typeof_const(statement, target, constant)

    def typeof_expr(self, statement: Any, target: Any, expression: Any) -> None:
        if call := _call_in(expression):
            self.constraints.append(_Call(target.name, *call, statement.loc))
        else:
            super().typeof_expr(statement, target, expression)


class _Lowering(lowering.Lower):  # type: ignore[misc]
    """Lowers as Numba does, but a variable gets a place on the stack only if blocks share it."""

    def init(self) -> None:
        self._known: dict[str, IRValue] = {}  # These are the variables' values in this block.
        self._assigned: dict[str, IRValue] = {}
        self._everywhere: dict[str, IRValue] = {}  # Constants are known in every block.
        self._block_ends: list[tuple[Any, dict[str, IRValue]]] = []

    def emit_environment_object(self) -> None:
        """Emits nothing, since a kernel refers to no Python object."""

    def loadvar(self, name: str) -> IRValue:
        if (constant := self._everywhere.get(name)) is not None:
            return constant
        if name not in self._known:
            if name not in self.varmap:
                type = self.context.get_value_type(self.typeof(name))
                self.varmap[name] = cgutils.alloca_once(self.builder, type)
            self._known[name] = self.builder.load(self.varmap[name])
        return self._known[name]

    def lower_block(self, block: Any) -> None:
        self._known, self._assigned = {}, {}
        for statement in block.body:
            self.loc = statement.loc
            if isinstance(statement, numba_ir.Assign):
                name = statement.target.name
                value = self.lower_assign(self.typeof(name), statement)
                self._known[name] = self._assigned[name] = value
                if isinstance(statement.value, numba_ir.Const | numba_ir.Global):
                    self._everywhere[name] = value
            else:
                self.lower_inst(statement)
        self._block_ends.append((self.builder.block, self._assigned))

    def post_lower(self) -> None:
        """Stores the shared variables, since only now is it known which those are."""
        for block, assigned in self._block_ends:
            self.builder.position_before(block.terminator)
            for name, value in assigned.items():
                if name in self.varmap:
                    self.builder.store(value, self.varmap[name])

    def lower_expr(self, result: Any, expression: Any) -> IRValue:
        if not (call := _call_in(expression)):
            return super().lower_expr(result, expression)
        callee, operands = call
        intrinsic = self.typeof(callee) if isinstance(callee, str) else callee
        returns, write = intrinsic.define(*map(self.typeof, operands))
        value = write(self.builder, *map(self.loadvar, operands))
        if returns is types.void:
            return self.context.get_dummy_value()
        return self.context.cast(self.builder, value, returns, result)


@cache
def _target() -> _Target:
    return _Target(_Typing(), "cpu")


def native_type(type: Any) -> Any:
    with global_compiler_lock:
        return ir.VoidType() if type is types.void else _target().get_value_type(type)


def lower(python: Callable[..., Any], source: str, inputs: Sequence[Any], output: Any) -> Any:
    """Returns an LLVM function in a new module, whose first argument points to its result."""
    with global_compiler_lock, ConfigStack().enter(compiler.Flags()):
        code = function_ir(python, source)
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
