"""This module builds a SPIR-V function, with Python's operators and `with` for control flow.

An operator is one instruction, with SPIR-V's undefined cases: `primitives.py` has the total ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from refc.spirv.enums import Access, BuiltIn, Decoration, Glsl, Op, OpenCl, Storage
from refc.spirv.module import BOOL, U32, Instruction, Module, Type

_NO_CONTROL, _DONT_FLATTEN = 0, 2
_CONTRACTIBLE = (Op.FAdd, Op.FSub, Op.FMul, Op.FDiv, Op.FConvert)


def _binary(is_comparison: bool = False, **ops: Op) -> Callable[[Value, Operand], Value]:
    """Makes an operator. Each keyword lists the kinds of type that use its instruction."""
    by_kind = {kind: op for kinds, op in ops.items() for kind in kinds}

    def write(x: Value, y: Operand) -> Value:
        type = BOOL if is_comparison else x.type
        return x.f.value(by_kind[x.type.kind], type, x.id, x.like(y).id)

    return write


@dataclass(frozen=True, eq=False)
class Value:
    f: Function
    id: int
    type: Type

    __add__ = _binary(f=Op.FAdd, iu=Op.IAdd)
    __sub__ = _binary(f=Op.FSub, iu=Op.ISub)
    __mul__ = _binary(f=Op.FMul, iu=Op.IMul)
    __truediv__ = _binary(f=Op.FDiv, i=Op.SDiv, u=Op.UDiv)
    __and__ = _binary(b=Op.LogicalAnd, iu=Op.BitwiseAnd)
    __or__ = _binary(b=Op.LogicalOr, iu=Op.BitwiseOr)
    __xor__ = _binary(b=Op.LogicalNotEqual, iu=Op.BitwiseXor)
    __lshift__ = _binary(iu=Op.ShiftLeftLogical)
    __rshift__ = _binary(i=Op.ShiftRightArithmetic, u=Op.ShiftRightLogical)
    eq = _binary(True, b=Op.LogicalEqual, f=Op.FOrdEqual, iu=Op.IEqual)
    ne = _binary(True, b=Op.LogicalNotEqual, f=Op.FUnordNotEqual, iu=Op.INotEqual)
    __lt__ = _binary(True, f=Op.FOrdLessThan, i=Op.SLessThan, u=Op.ULessThan)
    __le__ = _binary(True, f=Op.FOrdLessThanEqual, i=Op.SLessThanEqual, u=Op.ULessThanEqual)

    def __gt__(self, other: Operand) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Value:
        return self.like(other) <= self

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __invert__(self) -> Value:
        return self.f.value(Op.LogicalNot if self.type == BOOL else Op.Not, self.type, self.id)

    # A float's sign is changed as a bit, since float instructions may flush a subnormal.

    def __neg__(self) -> Value:
        if self.type.kind == "f":
            return (self.bits ^ self.sign_bit).bitcast(self.type)
        return 0 - self

    def __abs__(self) -> Value:
        if self.type.kind == "f":
            return self.magnitude.bitcast(self.type)
        return select(self < 0, -self, self)

    def with_sign_of(self, other: Value) -> Value:
        return (self.magnitude | other.sign).bitcast(self.type)

    def __bool__(self) -> bool:
        raise TypeError("a value has no truth until it runs")

    @property
    def bits(self) -> Value:
        return self.bitcast(self.type.unsigned)

    @property
    def signed(self) -> Value:
        return self.bitcast(self.type.signed)

    @property
    def sign_bit(self) -> int:
        return 1 << (self.type.bits - 1)

    @property
    def sign(self) -> Value:
        return self.bits & self.sign_bit

    @property
    def magnitude(self) -> Value:
        """A float's bits without the sign."""
        return self.bits & (self.sign_bit - 1)

    @property
    def is_nan(self) -> Value:
        return self.f.value(Op.IsNan, BOOL, self.id)

    def like(self, other: Operand) -> Value:
        """Returns a Python number as a constant of this value's type."""
        return other if isinstance(other, Value) else self.f.constant(other, self.type)

    def bitcast(self, type: Type) -> Value:
        if (self.type.kind == "f") == (type.kind == "f"):
            return Value(self.f, self.id, type)
        return self.f.value(Op.Bitcast, type, self.id)

    def to(self, type: Type) -> Value:
        """Converts the value. A float that becomes an integer must be in range."""
        old, new = self.type.kind, type.kind
        if self.type == type or (old in "iu" and new in "iu" and self.type.bits == type.bits):
            return self.bitcast(type)
        if new == "b":
            return self.ne(0)
        if old == "b":
            return select(self, self.f.constant(1, type), 0)
        if old == "f":
            op = {"f": Op.FConvert, "i": Op.ConvertFToS, "u": Op.ConvertFToU}[new]
        elif new == "f":
            op = Op.ConvertSToF if old == "i" else Op.ConvertUToF
        else:
            op = Op.SConvert if old == "i" else Op.UConvert
        return self.f.value(op, type, self.id)


Operand = Value | int | float


def select(condition: Value, x: Operand, y: Operand) -> Value:
    typed = x if isinstance(x, Value) else y
    assert isinstance(typed, Value)
    return condition.f.value(
        Op.Select, typed.type, condition.id, typed.like(x).id, typed.like(y).id
    )


def extended(name: str, *xs: Value) -> Value:
    """Emits an extended instruction, from GLSL's set in a shader, and otherwise from OpenCL's."""
    f = xs[0].f
    instruction_set, numbers = extended_set(f.module)
    operands = (f.module.imported(instruction_set), numbers[name], *(x.id for x in xs))
    return f.value(Op.ExtInst, xs[0].type, *operands)


def extended_set(module: Module) -> tuple[str, type[Glsl | OpenCl]]:
    return ("GLSL.std.450", Glsl) if module.is_shader else ("OpenCL.std", OpenCl)


def fma(x: Value, y: Value, z: Value) -> Value:
    """Emits an fma that rounds once. Without the decoration, a Vulkan driver may split it."""
    result = extended("fma", x, y, z)
    if x.f.module.is_shader:
        x.f.module.decorate(result.id, Decoration.NoContraction)
    return result


@dataclass(frozen=True)
class Variable:
    f: Function
    id: int
    type: Type

    def get(self) -> Value:
        return self.f.value(Op.Load, self.type, self.id)

    def set(self, value: Value) -> None:
        self.f.do(Op.Store, self.id, value.id)


class Function:
    def __init__(self, module: Module, name: str | None) -> None:
        self.module, self.id = module, module.new_id()
        module.name(self.id, name)
        self._parameters: list[Instruction] = []
        self.block = module.new_id()
        self._start: list[Instruction] = [(Op.Label, self.block)]  # Variables must come first.
        self.body: list[Instruction] = []

    def finish(self, result: Value | None = None) -> None:
        module = self.module
        returned = module.type(Op.TypeVoid) if result is None else module.scalar(result.type)
        type = module.type(Op.TypeFunction, returned, *(type for _, type, _ in self._parameters))
        module.code += [(Op.Function, returned, self.id, _NO_CONTROL, type), *self._parameters]
        module.code += [*self._start, *self.body]
        module.code.append((Op.Return,) if result is None else (Op.ReturnValue, result.id))
        module.code.append((Op.FunctionEnd,))

    # Instructions

    def do(self, op: Op, *operands: int) -> None:
        self.body.append((op, *operands))

    def result(self, op: Op, type: int, *operands: int) -> int:
        self.do(op, type, id := self.module.new_id(), *operands)
        if self.module.is_shader and op in _CONTRACTIBLE:
            self.module.decorate(id, Decoration.NoContraction)
        return id

    def value(self, op: Op, type: Type, *operands: int) -> Value:
        return Value(self, self.result(op, self.module.scalar(type), *operands), type)

    def constant(self, number: float, type: Type = U32) -> Value:
        if type.kind == "f":
            number = np.array(number, type.dtype).view(type.unsigned.dtype).item()
        return Value(self, self.module.constant(type, int(number)), type)

    def lanes(self, vector: int, type: Type, count: int) -> list[Value]:
        if count == 1:
            return [Value(self, vector, type)]
        return [self.value(Op.CompositeExtract, type, vector, lane) for lane in range(count)]

    def packed(self, lanes: Sequence[Value]) -> int:
        if len(lanes) == 1:
            return lanes[0].id
        type = self.module.vector(lanes[0].type, len(lanes))
        return self.result(Op.CompositeConstruct, type, *(lane.id for lane in lanes))

    def load(self, pointer: int, type: Type, lanes: int, access: int = 0) -> list[Value]:
        """Loads a vector that is aligned to its size. `access` adds memory operands."""
        vector, alignment = self.module.vector(type, lanes), lanes * type.bits // 8
        loaded = self.result(Op.Load, vector, pointer, Access.Aligned | access, alignment)
        return self.lanes(loaded, type, lanes)

    def store(self, pointer: int, lanes: Sequence[Value], access: int = 0) -> None:
        alignment = len(lanes) * lanes[0].type.bits // 8
        self.do(Op.Store, pointer, self.packed(lanes), Access.Aligned | access, alignment)

    def raw_parameter(self, type: int) -> int:
        self._parameters.append((Op.FunctionParameter, type, id := self.module.new_id()))
        return id

    def parameter(self, type: Type) -> Value:
        return Value(self, self.raw_parameter(self.module.scalar(type)), type)

    def variable(self, initial: Value, name: str | None = None) -> Variable:
        pointer = self.module.pointer(Storage.Function, self.module.scalar(initial.type))
        variable = Variable(self, self.module.new_id(), initial.type)
        self._start.append((Op.Variable, pointer, variable.id, Storage.Function))
        self.module.name(variable.id, name)
        variable.set(initial)
        return variable

    def built_in(self, which: BuiltIn, type: Type, lanes: int = 3) -> Value:
        """Loads a built-in variable of the launch, or its x if it is a vector."""
        vector = self.module.vector(type, lanes)
        variable = self.module.variable(Storage.Input, vector, which.name)
        self.module.decorate(variable, Decoration.BuiltIn, which)
        loaded = Value(self, self.result(Op.Load, vector, variable), type)
        return self.value(Op.CompositeExtract, type, loaded.id, 0) if lanes > 1 else loaded

    # Control

    def _label(self, block: int) -> None:
        self.do(Op.Label, block)
        self.block = block

    def _continue_at(self, block: int) -> None:
        self.do(Op.Branch, block)
        self._label(block)

    @contextmanager
    def when(self, condition: Value, is_rare: bool = False) -> Iterator[None]:
        """Opens a branch. A driver is asked to keep a rare one, and not to compute both sides."""
        inside, after = self.module.new_id(), self.module.new_id()
        self.do(Op.SelectionMerge, after, _DONT_FLATTEN if is_rare else _NO_CONTROL)
        self.do(Op.BranchConditional, condition.id, inside, after)
        self._label(inside)
        yield
        self._continue_at(after)

    def only_if(
        self,
        condition: Value,
        compute: Callable[[], Value],
        otherwise: Operand,
        is_rare: bool = False,
    ) -> Value:
        """Selects between two values, and runs `compute` only if its value is chosen."""
        before = self.block
        with self.when(condition, is_rare):
            value = compute()
            inside = self.block
        return self.value(Op.Phi, value.type, value.id, inside, value.like(otherwise).id, before)

    @contextmanager
    def while_loop(self, test: Callable[[], Value]) -> Iterator[None]:
        header, testing, body, again, after = (self.module.new_id() for _ in range(5))
        self._continue_at(header)
        self.do(Op.LoopMerge, after, again, _NO_CONTROL)
        self._continue_at(testing)
        self.do(Op.BranchConditional, test().id, body, after)
        self._label(body)
        yield
        self._continue_at(again)
        self.do(Op.Branch, header)
        self._label(after)


def define(module: Module, name: str, routine: Callable[..., Value], *types: Type) -> int:
    """Adds a function that applies `routine` to parameters of these types, and returns its id."""
    f = Function(module, name)
    f.finish(routine(*map(f.parameter, types)))
    return f.id
