"""This module defines the language of generated kernels: Python, with intrinsics on vectors.

    @function
    def double(x: pointer(f32)) -> None:
        for j in range(0, 64, 8):
            store(x, j, load(x, j, 8) * 2.0)

An element type such as `f32` annotates and converts, and `as_f32` reinterprets bits. A kernel sees
only the names in `NAMESPACE`, to which `memory.py` adds the loads and stores.
"""

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from refc.abi.dots import DOTS
from refc.abi.processors import INSTRUCTION_SETS
from refc.codegen.cpu.arithmetic import INSTRUCTIONS, convert
from refc.codegen.cpu.emitter import FUNCTION_NAMES, OPERATORS
from refc.codegen.cpu.numba_target import BUILTINS, Intrinsic, Overload, native_type
from refc.codegen.cpu.numba_types import (
    Counter,
    IRBuilder,
    IRValue,
    Lanes,
    Pointer,
    call_llvm,
    coerce,
    common,
    lanes_in,
)
from refc.dialects.core.types import BOOL, ELEMENTS, INDEX, ElementType
from refc.dialects.scalar.primitives import COMPARISONS

NAMESPACE: dict[str, Any] = {}
SOURCE = "__source__"  # Generated code has no file, so this global holds the definition that runs.
REAL_ELEMENTS = [element for name, element in ELEMENTS.items() if "complex" not in name]
_I32, _I64 = cgutils.int32_t, ir.IntType(64)


def intrinsic(define: Callable[..., Overload], name: str = "", denotes: Any = None) -> Any:
    """Adds an intrinsic to the language. `define` returns its overload for the operands' types."""
    name = name or define.__name__
    return NAMESPACE.setdefault(name, Intrinsic(name, define, denotes))


def _builtin(builtin: Any) -> Callable[[Callable[..., Overload]], Intrinsic]:
    return lambda define: BUILTINS.setdefault(builtin, Intrinsic(define.__name__, define))


# Arithmetic


def _arithmetic(primitive: str) -> Callable[..., Overload]:
    def define(*operands: Any) -> Overload:
        type = common(operands)
        result = Lanes(BOOL, type.count) if primitive in COMPARISONS else type

        def write(b: IRBuilder, *xs: IRValue) -> IRValue:
            if type.numba is types.int64 and primitive in ("add", "sub", "mul"):
                return getattr(b, primitive)(*xs, flags=["nsw"])  # LLVM needs it to count loops.
            return INSTRUCTIONS[primitive](b, type, *(coerce(b, x, type) for x in xs))

        return result.numba, write

    return define


_METHODS = {name: name for name in OPERATORS} | {
    "div": "truediv",
    "shift_left": "lshift",
    "shift_right_arithmetic": "rshift",
}
for _name in INSTRUCTIONS:
    _intrinsic = intrinsic(_arithmetic(_name), FUNCTION_NAMES.get(_name, _name))
    if hasattr(operator, _method := f"__{_METHODS.get(_name)}__"):
        BUILTINS[getattr(operator, _method)] = _intrinsic


@intrinsic
def select(condition: Any, x: Any, y: Any) -> Overload:
    values = common([x, y])
    type = Lanes(values.element, max(values.count, lanes_in(condition).count))
    return type.numba, lambda b, test, *xs: b.select(test, *(coerce(b, x, type) for x in xs))


def _define_casts(element: ElementType) -> None:
    def converted(x: Any) -> Overload:
        source = lanes_in(x)
        to = Lanes(element, source.count)
        return to.numba, lambda b, value: convert(b, source, to, value)

    def reinterpreted(x: Any) -> Overload:
        to = Lanes(element, lanes_in(x).count)
        return to.numba, lambda b, value: b.bitcast(value, to.native)

    intrinsic(converted, str(element), element)
    intrinsic(reinterpreted, f"as_{element}")


for _element in REAL_ELEMENTS:
    _define_casts(_element)


@_builtin(bool)
def _truth(x: Any) -> Overload:
    source = lanes_in(x)
    return types.boolean, lambda b, value: convert(b, source, Lanes(BOOL), value)


# Vectors


@intrinsic
def splat(x: Any, count: Any) -> Overload:
    type = Lanes(lanes_in(x).element, count.literal_value)
    return type, lambda b, value, _: coerce(b, value, type)


@intrinsic
def lane_numbers(count: Any) -> Overload:
    type = Lanes(INDEX, count.literal_value)
    return type, lambda b, _: ir.Constant(type.native, list(range(type.count)))


@intrinsic
def shuffle(x: Any, y: Any, lanes: Any) -> Overload:
    """Picks lanes of `x` and `y`. `lanes` is a string of numbers, which Numba keeps literal."""
    chosen = list(map(int, lanes.literal_value.split()))

    def write(b: IRBuilder, lhs: IRValue, rhs: IRValue, _: IRValue) -> IRValue:
        picked = _lanes(b, lhs, rhs, chosen)
        return picked if len(chosen) > 1 else b.extract_element(picked, _I32(0))

    return Lanes(x.element, len(chosen)).numba, write


@intrinsic
def dot(sums: Any, x: Any, y: Any, name: Any) -> Overload:
    """Applies one of `DOTS` to each register of the vectors, whose number is a power of two."""
    found = DOTS[name.literal_value]
    lanes = INSTRUCTION_SETS[found.instruction_set].vector_bytes // 4

    def write(b: IRBuilder, *operands: IRValue) -> IRValue:
        total, *factors = operands[:3]
        if (count := total.type.count) > lanes:
            halves = range(count // 2), range(count // 2, count)
            low, high = (write(b, *(_lanes(b, v, v, own) for v in operands[:3])) for own in halves)
            return _lanes(b, low, high, range(count))
        if found.left == "i16":  # This one has no operand for the sums.
            pairs = (b.bitcast(v, ir.VectorType(ir.IntType(16), 2 * lanes)) for v in factors)
            return b.add(total, call_llvm(b, f"llvm.{found.intrinsic}", total.type, *pairs))
        if found.instruction_set == "neon":
            factors = [b.bitcast(v, ir.VectorType(ir.IntType(8), 16)) for v in factors]
        return call_llvm(b, f"llvm.{found.intrinsic}", total.type, total, *factors)

    return sums, write


def _lanes(b: IRBuilder, x: IRValue, y: IRValue, chosen: Sequence[int]) -> IRValue:
    return b.shuffle_vector(x, y, ir.Constant(ir.VectorType(_I32, len(chosen)), list(chosen)))


# Loops


@_builtin(range)
def _range(*bounds: Any) -> Overload:
    def write(b: IRBuilder, *values: IRValue) -> IRValue:
        start, stop = values[:2] if len(values) > 1 else (_I64(0), values[0])
        step = values[2] if len(values) > 2 else _I64(1)
        following = cgutils.alloca_once(b, _I64)
        b.store(start, following)
        return cgutils.make_anonymous_struct(b, [following, stop, step])

    return Counter(), write


@_builtin("getiter")
def _iterate(counter: Counter) -> Overload:
    return counter, lambda b, value: value


@_builtin("iternext")
def _count(counter: Counter) -> Overload:
    """Returns the next index, and whether it is in range."""

    def write(b: IRBuilder, value: IRValue) -> IRValue:
        following, stop, step = cgutils.unpack_tuple(b, value, 3)
        index, is_rising = b.load(following), b.icmp_signed(">", step, _I64(0))
        b.store(b.add(index, step, flags=["nsw"]), following)
        is_below, is_above = (b.icmp_signed(order, index, stop) for order in "<>")
        return cgutils.make_anonymous_struct(b, [index, b.select(is_rising, is_below, is_above)])

    return types.Pair(types.int64, types.boolean), write


# Functions


def vector(element: Intrinsic, count: int) -> Lanes:
    return Lanes(element.denotes, count)


def pointer(element: Intrinsic) -> Pointer:
    return Pointer(element.denotes)


def _annotated(annotation: Any) -> Any:
    if isinstance(annotation, Intrinsic):
        return Lanes(annotation.denotes).numba
    return annotation or types.void


@dataclass(frozen=True)
class Function:
    """A function to compile, which others call by its symbol. Equal ones compile alike."""

    python: Callable[..., Any] = field(compare=False)
    source: str = field(compare=False)
    code: CodeType
    inputs: tuple[Any, ...]
    output: Any
    callees: tuple["Function", ...]
    is_inlined: bool

    @property
    def name(self) -> str:
        return self.code.co_name

    def call(self, *operands: Any) -> Overload:
        if tuple(map(types.unliteral, operands)) != self.inputs:
            raise TypeError(f"{self.name} takes {self.inputs}, not {operands}")
        return self.output, lambda b, *xs: call_llvm(b, self.name, native_type(self.output), *xs)


def _define(python: Callable[..., Any], is_inlined: bool) -> Intrinsic:
    """Makes a Python function callable from kernels. Its own callees must be defined already."""
    code = python.__code__.replace(co_firstlineno=1)
    source = python.__globals__.get(SOURCE) or inspect.getsource(python)
    *inputs, output = map(_annotated, python.__annotations__.values())
    named = (getattr(python.__globals__.get(name), "denotes", None) for name in code.co_names)
    callees = tuple(denotes for denotes in named if isinstance(denotes, Function))
    defined = Function(python, source, code, tuple(inputs), output, callees, is_inlined)
    return Intrinsic(defined.name, defined.call, defined)


def function(python: Callable[..., Any]) -> Any:
    """Defines a function that is inlined wherever it is called."""
    return _define(python, is_inlined=True)


def subroutine(python: Callable[..., Any]) -> Any:
    """Defines a function that is never inlined."""
    return _define(python, is_inlined=False)


NAMESPACE.update(vector=vector, pointer=pointer, function=function, subroutine=subroutine)
NAMESPACE["shared"] = subroutine  # `building` compiles such a one once, for all its callers.
