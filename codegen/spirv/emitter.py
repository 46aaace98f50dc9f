"""This module walks kernel IR and emits SPIR-V. Subclasses add the entry and global memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from xdsl.ir import Attribute, Block, SSAValue

from refc.codegen.gpu.needs import helpers_of, needs_exact_fma
from refc.dialects import kernel
from refc.dialects.core import op as ir
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.types import INDEX, ElementType, element_of, lanes_of
from refc.dialects.kernel import workgroup
from refc.dialects.upstream import arith, func
from refc.spirv.enums import Op, Scope, Semantics, Storage
from refc.spirv.function import Function, Value, extended
from refc.spirv.module import BOOL, U8, U32, Module, Type
from refc.spirv.primitives import Primitive, convert

Address = TypeVar("Address")  # It is the address of a byte in global memory.

_MOST_LANES = 4  # Vulkan has no longer vector.
_ATOMICS = {  # Each has an instruction for signed integers, and one for unsigned ones.
    "add": (Op.AtomicIAdd, Op.AtomicIAdd),
    "min": (Op.AtomicSMin, Op.AtomicUMin),
    "max": (Op.AtomicSMax, Op.AtomicUMax),
    "and": (Op.AtomicAnd, Op.AtomicAnd),
    "or": (Op.AtomicOr, Op.AtomicOr),
    "xor": (Op.AtomicXor, Op.AtomicXor),
}


class _Shared(NamedTuple):
    array: int


class Emitter(ABC, Generic[Address]):
    primitives: ClassVar[Mapping[str, Primitive]]
    barrier_semantics: ClassVar[int]
    whole_launch: ClassVar[Scope]
    # These are the memory operands of every access.
    access: ClassVar[tuple[int, ...]] = ()
    thread: Value  # A subclass sets it to the running thread's number in its workgroup.

    def __init__(self, entry: kernel.Entry, module: Module, name: str) -> None:
        self.entry, self.module, self.index = entry, module, Type("i", entry.index_bits)
        # A scalar is a `Value`, a vector a list of them, and a pointer an `Address` or `_Shared`.
        self._values: dict[SSAValue, Any] = {}
        self._helpers: dict[str, int] = {}
        for helper in helpers_of(entry):
            self._helper(helper)
        self.f = Function(module, name)

    # What a subclass defines

    @abstractmethod
    def advanced(self, address: Address, count: Value, size: int) -> Address:
        """Returns the address `count` elements of `size` bytes further on."""

    @abstractmethod
    def pointer(self, address: Address, type: Type, lanes: int = 1) -> int:
        """Returns the id of a pointer to a vector at that address."""

    def masked_load(self, address: Address, type: Type, mask: Value) -> Value:
        return self.f.only_if(mask, lambda: self._load_global(address, type, 1)[0], 0)

    def convert(self, x: Value, source: ElementType, to: ElementType) -> Value:
        return convert(x, self.type_of(to))

    def exchange(self, op: workgroup.Exchange, value: Value, distance: Value) -> Value:
        raise op.error("needs subgroups, which this target lacks")

    # What a subclass uses

    def write_entry(self, task: Value, arguments: Sequence[Value | Address]) -> None:
        """Emits the entry's body. An integer argument may be wider than its parameter."""
        for parameter, argument in zip(self.entry.body.args, (task, *arguments), strict=True):
            if isinstance(argument, Value) and not isinstance(parameter.type, kernel.PointerType):
                type = self.type_of(parameter.type)
                argument = argument.to(type if type == BOOL else type.unsigned).bitcast(type)
            self._define(parameter, argument)
        self._block(self.entry.body)
        self.f.finish()

    def type_of(self, element: Attribute) -> Type:
        """Maps a type. Narrow floats and sub-byte integers are only moved about, as their bits."""
        assert isinstance(element, ElementType)
        if element is INDEX:
            return self.index
        if element.kind == "b":
            return BOOL
        is_native = element.bits >= (32 if element.is_float else 8)
        return Type(element.kind if is_native else "u", 8 * element.bytes)

    # Functions and statements

    def _helper(self, helper: func.Function) -> None:
        self.f = Function(self.module, helper.sym_name)
        for parameter in helper.body.args:
            self._define(parameter, self.f.parameter(self.type_of(parameter.type)))
        self.f.finish(*self._block(helper.body))
        self._helpers[helper.sym_name] = self.f.id

    def _define(self, value: SSAValue, emitted: object) -> None:
        self._values[value] = emitted
        if isinstance(emitted, Value):
            self.module.name(emitted.id, value.name_hint)

    def _block(self, block: Block) -> list[Value]:
        """Emits a block, and returns the operands of its terminator."""
        for op in ir.ops_of(block):
            operands = [self._values[operand] for operand in op.operands]
            if isinstance(op, ir.Terminator | func.Return):
                return operands
            if op.results:
                self._define(op.result, self._expression(op, operands))
            else:
                self._statement(op, operands)
        return []

    def _statement(self, op: ir.Op, operands: list[Any]) -> None:
        f = self.f
        match op:
            case kernel.For():
                start, stop, step = operands
                counter = f.variable(start, op.body.args[0].name_hint)
                with f.while_loop(lambda: counter.get() < stop):
                    self._define(op.body.args[0], position := counter.get())
                    self._block(op.body)
                    counter.set(position + step)
            case kernel.While():
                with f.while_loop(lambda: self._block(op.test)[0]):
                    self._block(op.body)
            case kernel.If():
                with f.when(operands[0]):
                    self._block(op.body)
            case kernel.Set():
                operands[0].set(operands[1])
            case kernel.Store() if op.mask:
                with f.when(operands[3]):
                    self._store(op, *operands[:3])
            case kernel.Store():
                self._store(op, *operands)
            case workgroup.Atomic():
                self._atomic(op, *operands)
            case workgroup.Barrier():
                scope = f.constant(Scope.Workgroup).id
                f.do(Op.ControlBarrier, scope, scope, f.constant(self.barrier_semantics).id)
            case kernel.Prefetch():
                pass
            case _:
                raise op.error("cannot be emitted as SPIR-V")

    def _expression(self, op: ir.Op, operands: list[Any]) -> object:
        match op:
            case arith.Constant(value=NumberAttr() as number):
                type, bits = self.type_of(number.element), int.from_bytes(number.data[0], "little")
                return Value(self.f, self.module.constant(type, bits), type)
            case arith.Arithmetic(primitive="convert"):
                return self.convert(operands[0], element_of(op.arguments[0]), op.element_type)
            case arith.Arithmetic(primitive="bitcast"):
                return operands[0].bitcast(self.type_of(op.element_type))
            case arith.Arithmetic(primitive="fma") if not needs_exact_fma(op):
                return extended("fma", *operands)
            case arith.Arithmetic() if op.primitive in self.primitives:
                return self.primitives[op.primitive](*operands)
            case kernel.Call():
                arguments = (self._helpers[op.callee], *(x.id for x in operands))
                return self.f.value(Op.FunctionCall, self.type_of(op.result.type), *arguments)
            case kernel.Variable():
                return self.f.variable(operands[0], op.result.name_hint)
            case kernel.Get():
                return operands[0].get()
            case kernel.Offset():
                return self.advanced(operands[0], operands[1], kernel.pointee(op.pointer).bytes)
            case kernel.Load():
                lanes = [x.to(self.type_of(op.element_type)) for x in self._load(op, *operands)]
                return lanes if len(lanes) > 1 else lanes[0]
            case kernel.Shuffle(lanes=[lane]):
                return [*operands[0], *operands[1]][lane]
            case workgroup.Pack():
                return operands
            case workgroup.Thread():
                return self.thread.to(self.index)
            case workgroup.Exchange():
                return self.exchange(op, *operands)
            case workgroup.Shared():
                element = self.module.scalar(self._stored(kernel.pointee(op.result)))
                array = self.module.type(Op.TypeArray, element, self.f.constant(op.count).id)
                return _Shared(self.module.variable(Storage.Workgroup, array, op.result.name_hint))
        raise op.error("cannot be emitted as SPIR-V")

    # Memory

    def _stored(self, element: ElementType) -> Type:
        type = self.type_of(element)
        return U8 if type == BOOL else type

    def _load(
        self, op: kernel.Load, pointer: Address | _Shared, offset: Value, mask: Value | None = None
    ) -> list[Value]:
        type, count = self._stored(op.element_type), lanes_of(op.result)
        if isinstance(pointer, _Shared):

            def read() -> list[Value]:
                places = self._shared_places(pointer, offset, type, count)
                return [self.f.value(Op.Load, type, at, *self.access) for at in places]

            return read() if mask is None else [self.f.only_if(mask, lambda: read()[0], 0)]
        parts = self._parts(pointer, offset, op.element_type.bytes, count)
        if mask is not None:
            return [self.masked_load(next(parts), type, mask)]
        return [x for part in parts for x in self._load_global(part, type, min(count, _MOST_LANES))]

    def _load_global(self, address: Address, type: Type, lanes: int) -> list[Value]:
        return self.f.load(self.pointer(address, type, lanes), type, lanes, *self.access)

    def _store(
        self, op: kernel.Store, pointer: Address | _Shared, offset: Value, value: Any
    ) -> None:
        element = element_of(op.value)
        type = self._stored(element)
        lanes = [lane.to(type) for lane in ([value] if isinstance(value, Value) else value)]
        if isinstance(pointer, _Shared):
            places = self._shared_places(pointer, offset, type, len(lanes))
            for place, lane in zip(places, lanes, strict=True):
                self.f.do(Op.Store, place, lane.id, *self.access)
            return
        for number, part in enumerate(self._parts(pointer, offset, element.bytes, len(lanes))):
            vector = lanes[number * _MOST_LANES :][:_MOST_LANES]
            self.f.store(self.pointer(part, type, len(vector)), vector, *self.access)

    def _atomic(
        self, op: workgroup.Atomic, pointer: Address | _Shared, offset: Value, value: Value
    ) -> None:
        type = value.type
        op.require(type.bits == 32, "this target's atomics have 32 bits")
        if isinstance(pointer, _Shared):
            scope, [place] = Scope.Workgroup, self._shared_places(pointer, offset, type, 1)
        else:
            scope, place = self.whole_launch, self.pointer(self.advanced(pointer, offset, 4), type)
        order = (self.f.constant(x).id for x in (scope, Semantics.Relaxed))
        self.f.value(_ATOMICS[op.primitive][type.kind == "u"], type, place, *order, value.id)

    def _parts(self, pointer: Address, offset: Value, size: int, lanes: int) -> Iterator[Address]:
        for first in range(0, lanes, _MOST_LANES):
            yield self.advanced(pointer, offset + first if first else offset, size)

    def _shared_places(self, shared: _Shared, offset: Value, type: Type, lanes: int) -> list[int]:
        """Returns a pointer to each lane, as Vulkan cannot cast shared memory to vectors.

        The mask makes the alignment visible, so that a driver can join the accesses again.
        """
        pointer = self.module.pointer(Storage.Workgroup, self.module.scalar(type))
        first = offset.to(U32) & -lanes if lanes > 1 else offset.to(U32)
        indices = [first, *(first + lane for lane in range(1, lanes))]
        return [self.f.result(Op.AccessChain, pointer, shared.array, at.id) for at in indices]
