"""This module defines the scalar expressions in which lowerings, fusion and schedules compute.

An expression is an immutable graph, built with Python's operators. Nodes are interned (hash-
consed), so `is` and `==` compare structure, and common subexpressions are shared for free; use
`.eq()` to compare values. Index arithmetic is kept as a `Linear` sum, so strides can be read off.
`spec/expressions.md` explains it with examples.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from threading import Lock
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np

from refc.dialects.core.op import Value
from refc.dialects.core.types import BOOL, INDEX, ElementType, complex_type, element_of
from refc.dialects.scalar.primitives import COMPARISONS, ON_BOOLEANS, compute
from refc.elements import rounded

# Python folds these as `compute` does, but for wrapping, and many times faster.
_ON_INTEGERS: dict[str, Callable[[int, int], int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", *COMPARISONS)},
    "max": max,
    "min": min,
}


_PLAIN = int, str, bytes, tuple  # These are quick to test for, and `Value`, an ABC, is not.


class _Interned(type):
    """This metaclass makes a constructor return the equal node, if one is alive already."""

    _nodes: ClassVar[WeakValueDictionary[tuple[Any, ...], Any]] = WeakValueDictionary()
    _lock = Lock()

    def __call__(cls, type: ElementType, args: tuple[Any, ...], *rest: Any) -> Any:
        # An op keeps its expressions, so a key that held a value would keep the whole program.
        others = [
            x if isinstance(x, _PLAIN) or not isinstance(x, (Scalar, Value)) else id(x)
            for x in rest
        ]
        key = (cls, type, *others, *map(id, args))
        if (node := cls._nodes.get(key)) is None:
            with cls._lock:
                node = cls._nodes.setdefault(key, super().__call__(type, args, *rest))
        return node


def _operator(primitive: str, reflected: bool = False) -> Callable[[Scalar, Operand], Scalar]:
    return lambda x, y: apply(primitive, y, x) if reflected else apply(primitive, x, y)


@dataclass(frozen=True, eq=False, repr=False)
class Scalar(metaclass=_Interned):
    """A node of an expression, which gives one element of `type` from its `args`."""

    type: ElementType
    args: tuple[Scalar, ...]

    @property
    def known(self) -> int | None:
        """The value of an integer or boolean constant, and None for any other node."""
        return None

    def with_args(self, args: tuple[Scalar, ...]) -> Scalar:
        """Returns the same node over other arguments, simplified."""
        return self

    def to(self, type: ElementType) -> Scalar:
        return cast("convert", self, type)

    def bitcast(self, type: ElementType) -> Scalar:
        return cast("bitcast", self, type)

    @property
    def real(self) -> Scalar:
        return apply("real", self) if self.type.is_complex else self

    @property
    def imag(self) -> Scalar:
        return apply("imag", self) if self.type.is_complex else constant(0, self.type)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __mod__ = _operator("div"), _operator("rem")  # These truncate, as in C.
    __rfloordiv__, __rmod__ = __rtruediv__, _operator("rem", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __lt__, __le__, eq = _operator("lt"), _operator("le"), _operator("eq")
    __gt__, __ge__, ne = _operator("gt"), _operator("ge"), _operator("ne")
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", True)

    def __rshift__(self, count: Operand) -> Scalar:
        signed = self.type.kind == "i"
        return apply("shift_right_arithmetic" if signed else "shift_right_logical", self, count)

    def __neg__(self) -> Scalar:
        return apply("neg", self) if self.type.kind in "fc" else 0 - self

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __abs__(self) -> Scalar:
        return apply("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value until it runs")


Operand = Scalar | int | float
Index = Scalar  # This alias marks an expression whose type is `index`.


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Scalar):
    """A number, held as its bits, so that 0 and -0 differ and a NaN equals itself."""

    bits: bytes

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.type.dtype)[0]

    @cached_property
    def known(self) -> int | None:
        if self.type.kind not in "biu":
            return None
        unsigned = int.from_bytes(self.bits, "little")
        return unsigned - 2**self.type.bits if unsigned > self.type.limits[1] else unsigned


@dataclass(frozen=True, eq=False, repr=False)
class Captured(Scalar):
    """A scalar that the IR has already computed."""

    value: Value


@dataclass(frozen=True, eq=False, repr=False)
class Loop(Scalar):
    """The counter of a loop, from 0 to below `size`."""

    position: int
    size: Index


@dataclass(frozen=True, eq=False, repr=False)
class Accumulator(Scalar):
    """The value that an output of a reduction or a scatter holds so far."""

    position: int


@dataclass(frozen=True, eq=False, repr=False)
class Read(Scalar):
    """The element `tensor[args]`. Out of bounds it is any value, which a select must discard."""

    tensor: Value

    def with_args(self, args: tuple[Scalar, ...]) -> Scalar:
        return Read(self.type, args, self.tensor)


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Scalar):
    """One of the primitives of `primitives.py`, or a cast, applied to `args`."""

    primitive: str

    def with_args(self, args: tuple[Scalar, ...]) -> Scalar:
        if self.primitive in ("convert", "bitcast"):
            return cast(self.primitive, args[0], self.type)
        return apply(self.primitive, *args)


@dataclass(frozen=True, eq=False, repr=False)
class Linear(Scalar):
    """The index `offset + sum(factor * arg)`."""

    factors: tuple[int, ...]
    offset: int

    def with_args(self, args: tuple[Scalar, ...]) -> Scalar:
        return linear(zip(args, self.factors, strict=True), self.offset)


def constant(value: Any, type: ElementType = INDEX) -> Scalar:
    if type.kind in "fc":
        exact = np.asarray(value, np.float64 if isinstance(value, int) else None)
        is_ready = exact.dtype == type.dtype
        return Constant(type, (), (exact if is_ready else rounded(exact, type.dtype)).tobytes())
    return _integer(int(value), type)


@lru_cache(maxsize=4096)
def _integer(value: int, type: ElementType) -> Scalar:
    return Constant(type, (), (value % 2**type.bits).to_bytes(type.bytes, "little"))


def as_scalar(value: Operand, type: ElementType = INDEX) -> Scalar:
    return value if isinstance(value, Scalar) else constant(value, type)


ZERO, ONE = constant(0), constant(1)
FALSE, TRUE = constant(False, BOOL), constant(True, BOOL)


def captured(value: Value) -> Scalar:
    return Captured(element_of(value), (), value)


def loop(position: int, size: Index) -> Index:
    """Returns the counter of the loop at `position`, or the constant 0 if its size is 1."""
    if isinstance(size, Constant):
        return _static_loop(position, size)
    return Loop(INDEX, (), position, size)


@lru_cache(maxsize=4096)  # This keeps the nodes alive, or each nest would make them anew.
def _static_loop(position: int, size: Index) -> Index:
    return ZERO if size is ONE else Loop(INDEX, (), position, size)


def read(tensor: Value, index: Iterable[Index | int]) -> Scalar:
    return Read(element_of(tensor), tuple(map(as_scalar, index)), tensor)


def terms_of(index: Index) -> tuple[dict[Scalar, int], int]:
    """Returns an index as its terms, each with its factor, and a constant offset."""
    if isinstance(index, Linear):
        return dict(zip(index.args, index.factors, strict=True)), index.offset
    return ({index: 1}, 0) if index.known is None else ({}, index.known)


def _wrapped(number: int) -> int:
    """Wraps a number to the 64 bits of an index."""
    return (number + 2**63) % 2**64 - 2**63


def linear(terms: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
    """Returns `offset + sum(factor * term)`, with like terms merged and loops in their order."""
    merged: dict[Scalar, int] = {}
    for term, factor in terms:
        if isinstance(term, Linear):
            offset += factor * term.offset
            for atom, inner_factor in zip(term.args, term.factors, strict=True):
                merged[atom] = merged.get(atom, 0) + factor * inner_factor
        elif (known := term.known) is not None:
            offset += factor * known
        else:
            merged[term] = merged.get(term, 0) + factor
    atoms, offset = [atom for atom, factor in merged.items() if _wrapped(factor)], _wrapped(offset)
    if len(atoms) > 1:
        atoms.sort(key=lambda atom: atom.position if isinstance(atom, Loop) else -1)
    factors = tuple([_wrapped(merged[atom]) for atom in atoms])
    if factors == (1,) and offset == 0:
        return atoms[0]
    return Linear(INDEX, tuple(atoms), factors, offset) if atoms else constant(offset)


def apply(primitive: str, *operands: Operand) -> Scalar:
    """Returns a primitive of the operands, simplified. Python numbers take the others' type."""
    type = INDEX
    for value in operands[1:] if primitive == "select" else operands:
        if isinstance(value, Scalar):
            type = value.type
            break
    args = tuple([x if isinstance(x, Scalar) else constant(x, type) for x in operands])
    if type.is_complex or primitive == "complex":
        return _apply_complex(primitive, args)
    if type is BOOL:
        primitive = ON_BOOLEANS.get(primitive, primitive)
    if not type.is_float or primitive == "select":  # Float arithmetic stays exactly as written.
        simpler = _simplify(primitive, args, type)
        if simpler is not None:
            return simpler
    return Apply(BOOL if primitive in COMPARISONS else type, args, primitive)


def _apply_complex(primitive: str, args: tuple[Scalar, ...]) -> Scalar:
    """Expands complex arithmetic into parts. Only `complex`, `real` and `imag` become nodes."""
    x, y = args[0], args[-1]
    match primitive:
        case "complex":
            return complex_of(x, y)
        case "real" | "imag" if isinstance(x, Constant):
            return constant(getattr(x.value, primitive), x.type.part)
        case "real" | "imag" if isinstance(x, Apply):
            real, imag = x.args
            return real if primitive == "real" else imag
        case "real" | "imag":
            return Apply(x.type.part, args, primitive)
        case "add" | "sub" | "neg":
            real = apply(primitive, *(arg.real for arg in args))
            return complex_of(real, apply(primitive, *(arg.imag for arg in args)))
        case "mul":
            return complex_of(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)
        case "eq":
            return x.real.eq(y.real) & x.imag.eq(y.imag)
        case "ne":
            return x.real.ne(y.real) | x.imag.ne(y.imag)
        case "select":
            return complex_of(select(x, args[1].real, y.real), select(x, args[1].imag, y.imag))
    raise TypeError(f"{primitive} is not a primitive on complex numbers")


def complex_of(real: Operand, imag: Operand) -> Scalar:
    """Returns a complex number. At least one part must be an expression, of type f32 or f64."""
    part = next(value.type for value in (real, imag) if isinstance(value, Scalar))
    x, y = as_scalar(real, part), as_scalar(imag, part)
    if isinstance(x, Constant) and isinstance(y, Constant):
        return Constant(complex_type(part), (), x.bits + y.bits)
    if isinstance(x, Apply) and x.primitive == "real" and y is x.args[0].imag:
        return x.args[0]
    return Apply(complex_type(part), (x, y), "complex")


def _simplify(primitive: str, args: tuple[Scalar, ...], type: ElementType) -> Scalar | None:
    """Returns a simpler equivalent of a primitive of integers or booleans, or else None."""
    if primitive == "select":
        condition, if_true, if_false = args
        if condition.known is not None:
            return if_true if condition.known else if_false
        return if_true if if_true is if_false else None
    x, y, result = args[0], args[-1], BOOL if primitive in COMPARISONS else type
    if primitive in _ON_INTEGERS and x.known is not None and y.known is not None:
        return _integer(int(_ON_INTEGERS[primitive](x.known, y.known)), result)
    # Python's division rounds down, which is truncation if neither operand is negative.
    if primitive in ("div", "rem") and x.known and y.known and min(x.known, y.known) > 0:
        return _integer(divmod(x.known, y.known)[primitive == "rem"], result)
    if type is INDEX and primitive in ("add", "sub"):
        return linear([(x, 1), (y, 1 if primitive == "add" else -1)])
    for variable, fixed in ((x, y), (y, x)):
        if fixed.known is not None and type is INDEX and primitive == "mul":
            return linear([(variable, fixed.known)])
        if fixed.known is not None and type is BOOL and primitive in ("and", "or"):
            identity = TRUE if primitive == "and" else FALSE
            return variable if fixed is identity else fixed
    constants = [arg.value for arg in args if isinstance(arg, Constant)]
    if len(constants) == len(args):
        return constant(compute(primitive, constants, result), result)
    if x is y and primitive in COMPARISONS:
        return constant(primitive in ("eq", "le", "ge"), BOOL)
    if (primitive, y.known) in (("div", 1), ("mul", 1), ("add", 0), ("sub", 0)):
        return x
    return constant(0, type) if (primitive, y.known) == ("rem", 1) else None


def cast(primitive: str, x: Scalar, type: ElementType) -> Scalar:
    """Returns `x` as another type, where `primitive` is `convert` or `bitcast`."""
    if x.type is type:
        return x
    if x.type.is_complex or type.is_complex:
        return _cast_complex(primitive, x, type)
    if isinstance(x, Constant):
        return constant(compute(primitive, [x.value], type), type)
    if x.type.is_integer and type.is_integer and x.type.bits == type.bits:
        primitive = "convert"
    return Apply(type, (x,), primitive)


def _cast_complex(primitive: str, x: Scalar, type: ElementType) -> Scalar:
    assert primitive == "convert", "a complex number is bitcast part by part"
    if not type.is_complex:
        return x.real.to(type)
    return complex_of(x.real.to(type.part), x.imag.to(type.part) if x.type.is_complex else 0)


def select(condition: Scalar, if_true: Operand, if_false: Operand) -> Scalar:
    return apply("select", condition, if_true, if_false)


def maximum(x: Operand, y: Operand) -> Scalar:
    return apply("max", x, y)


def minimum(x: Operand, y: Operand) -> Scalar:
    return apply("min", x, y)


def clamp(x: Operand, least: Operand, greatest: Operand) -> Scalar:
    return minimum(maximum(x, least), greatest)


def fma(x: Operand, y: Operand, z: Operand) -> Scalar:
    """Returns `x * y + z`, rounded once."""
    type = next(value.type for value in (x, y, z) if isinstance(value, Scalar))
    return apply("fma", x, y, z) if type.is_float else apply("mul", x, y) + z


def ceil_div(x: Index | int, y: Index | int) -> Index:
    return (as_scalar(x) + y - 1) // y


def product(factors: Iterable[Index | int]) -> Index:
    return reduce(operator.mul, factors, ONE)


def all_of(conditions: Iterable[Scalar]) -> Scalar:
    return reduce(operator.and_, conditions, TRUE)


def nodes(roots: Iterable[Scalar], skip: Callable[[Scalar], bool] | None = None) -> list[Scalar]:
    """Returns every node once, after its arguments, and leaves out what is under a `skip`.

    It does not recurse, since chains can be long.
    """
    order: dict[Scalar, None] = {}
    stack: list[tuple[Scalar | None, Iterator[Scalar]]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node in order or (skip and skip(node)):
                continue
            if node.args:
                stack.append((node, iter(node.args)))
                break
            order[node] = None
        else:
            if (finished := stack.pop()[0]) is not None:
                order[finished] = None
    return list(order)


def rewrite(
    roots: Iterable[Scalar],
    change: Callable[[Scalar], Scalar] | None = None,
    replacements: Mapping[Scalar, Scalar] | None = None,
) -> list[Scalar]:
    """Rebuilds expressions bottom-up. It puts in `replacements`, and `change`s all other nodes."""
    roots = list(roots)
    new = dict(replacements or {})
    for node in nodes(roots, new.__contains__):
        args = tuple([new[arg] for arg in node.args])
        rebuilt = node if args == node.args else node.with_args(args)
        new[node] = change(rebuilt) if change else rebuilt
    return [new[root] for root in roots]


def substitute(roots: Iterable[Scalar], replacements: Mapping[Scalar, Scalar]) -> list[Scalar]:
    return rewrite(roots, None, replacements)


def loops_in(*roots: Scalar) -> set[int]:
    """Returns the positions of the loops that the expressions depend on."""
    return {node.position for node in nodes(roots) if isinstance(node, Loop)}


def reads_in(*roots: Scalar) -> list[Read]:
    return [node for node in nodes(roots) if isinstance(node, Read)]
