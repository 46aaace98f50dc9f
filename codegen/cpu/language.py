"""The vocabulary of generated kernels: Numba intrinsics over `Lanes` and pointers.

    @function
    def double(x: pointer(f32)) -> None:
        for j in range(0, 64, 8):
            store(x, j, load(x, j, 8) * 2.0)

An element type such as `f32` annotates and converts; `as_f32` reinterprets bits.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from refc.codegen.cpu.arithmetic import INSTRUCTIONS, convert
from refc.codegen.cpu.emitter import FUNCTION_NAMES, OPERATORS
from refc.codegen.cpu.lanes import (
    Builder,
    Lanes,
    Native,
    Pointer,
    call_llvm,
    coerce,
    common,
    lanes_in,
    lowered,
)
from refc.dialects.core.types import BOOL, ELEMENTS, ElementType
from refc.dialects.scalar.primitives import COMPARISONS, PRIMITIVES

VOCABULARY: dict[str, Any] = {}
REAL_ELEMENTS = [element for element in ELEMENTS.values() if not element.is_complex]
_I32 = cgutils.int32_t


def word(define: Callable[..., Any], name: str = "", arity: int | None = None) -> Any:
    """Adds an intrinsic. `define` maps the operands' types to what `lowered` returns."""

    def typer(context: Any, *operands: Any) -> Any:
        return define(*operands)

    parameters = inspect.signature(define).parameters if arity is None else range(arity)
    names = ["context", *(f"x{n}" for n in range(len(parameters)))]
    positional = [inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in names]
    typer.__signature__ = inspect.Signature(positional)  # type: ignore[attr-defined]
    typer.__name__ = name or define.__name__
    return VOCABULARY.setdefault(typer.__name__, intrinsic(prefer_literal=True)(typer))


# Arithmetic


def _arithmetic(primitive: str) -> Callable[..., tuple[Any, Any]]:
    def define(*operands: Any) -> tuple[Any, Any]:
        type = common(operands)
        result = Lanes(BOOL, type.count) if primitive in COMPARISONS else type

        def write(b: Builder, *xs: Native) -> Native:
            return INSTRUCTIONS[primitive](b, type, *(coerce(b, x, type) for x in xs))

        return lowered(result.numba, operands, write)

    return define


def _overload(function: Callable[..., Any], define: Callable[..., tuple[Any, Any]]) -> None:
    def typer(x: Any, y: Any) -> Any:
        return define(x, y)[0].return_type if isinstance(x, Lanes) or isinstance(y, Lanes) else None

    def generate(context: Any, b: Builder, signature: Any, values: Any) -> Native:
        return define(*signature.args)[1](context, b, signature, values)

    type_callable(function)(lambda context: typer)
    for plain in (Lanes, types.Number, types.Boolean):
        for pair in {(Lanes, plain), (plain, Lanes)}:
            lower_builtin(function, *pair)(generate)


for _name in INSTRUCTIONS:
    if _name in OPERATORS:
        _overload(getattr(operator, f"__{_name}__"), _arithmetic(_name))
    else:
        word(_arithmetic(_name), FUNCTION_NAMES.get(_name, _name), PRIMITIVES[_name].arity)
_overload(operator.truediv, _arithmetic("div"))


@word
def select(condition: Any, x: Any, y: Any) -> Any:
    values = common([x, y])
    type = Lanes(values.element, max(values.count, lanes_in(condition).count))

    def write(b: Builder, chosen: Native, *xs: Native) -> Native:
        return b.select(chosen, *(coerce(b, value, type) for value in xs))

    return lowered(type.numba, [condition, x, y], write)


def _define_casts(element: ElementType) -> None:
    def converted(x: Any) -> Any:
        source = lanes_in(x)
        to = Lanes(element, source.count)
        return lowered(to.numba, [x], lambda b, value: convert(b, source, to, value))

    def reinterpreted(x: Any) -> Any:
        to = Lanes(element, lanes_in(x).count)
        return lowered(to.numba, [x], lambda b, value: b.bitcast(value, to.native))

    word(converted, str(element)).element = element
    word(reinterpreted, f"as_{element}")


for _element in REAL_ELEMENTS:
    _define_casts(_element)


# Vectors


@word
def splat(x: Any, count: Any) -> Any:
    type = Lanes(lanes_in(x).element, count.literal_value)
    return lowered(type, [x, count], lambda b, value, _: coerce(b, value, type))


@word
def lane_numbers(count: Any) -> Any:
    type = Lanes(ELEMENTS["index"], count.literal_value)
    return lowered(type, [count], lambda b, _: ir.Constant(type.native, list(range(type.count))))


@word
def shuffle(x: Any, y: Any, lanes: Any) -> Any:
    """`lanes` is a string of numbers, since Numba keeps strings literal."""
    chosen = list(map(int, lanes.literal_value.split()))

    def write(b: Builder, lhs: Native, rhs: Native, _: Native) -> Native:
        picked = b.shuffle_vector(lhs, rhs, ir.Constant(ir.VectorType(_I32, len(chosen)), chosen))
        return picked if len(chosen) > 1 else b.extract_element(picked, _I32(0))

    return lowered(Lanes(x.element, len(chosen)).numba, [x, y, lanes], write)


# Functions


def vector(element: Any, count: int) -> Lanes:
    return Lanes(element.element, count)


def pointer(element: Any) -> Pointer:
    return Pointer(element.element)


def _annotated(annotation: Any) -> Any:
    if annotation is None or isinstance(annotation, types.Type):
        return annotation or types.void
    return Lanes(annotation.element).numba


class Function:
    """A function to compile, which others call by its symbol."""

    def __init__(self, python: Callable[..., Any], is_inlined: bool) -> None:
        self.python, self.name, self.is_inlined = python, python.__name__, is_inlined
        *self.inputs, self.output = map(_annotated, python.__annotations__.values())

    def caller(self) -> Any:
        def typer(context: Any, *operands: Any) -> Any:
            def write(b: Builder, packed: Native) -> Native:
                result = (
                    ir.VoidType() if self.output is types.void else lanes_in(self.output).native
                )
                return call_llvm(b, self.name, result, *cgutils.unpack_tuple(b, packed))

            return lowered(self.output, [types.StarArgTuple.from_types(self.inputs)], write)

        caller = intrinsic(typer)
        caller.function = self
        return caller


def function(python: Callable[..., Any]) -> Any:
    """A function that is inlined where it is called."""
    return Function(python, is_inlined=True).caller()


def subroutine(python: Callable[..., Any]) -> Any:
    """A function that stays one."""
    return Function(python, is_inlined=False).caller()


VOCABULARY.update(vector=vector, pointer=pointer, function=function, subroutine=subroutine)
