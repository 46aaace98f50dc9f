"""This module writes kernel IR from scalar expressions, with Python's `with` for control flow.

    with b.loop("j", 0, 64, 8) as j:
        b.store(y, j, b.load(x, j, lanes=8) * 2, lanes=8)

An expression is a vector if any of its leaves is, and scalars beside a vector are splatted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Attribute, Block

from refc.dialects import kernel
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import INDEX, ElementType, element_of, lanes_of, lanes_type
from refc.dialects.kernel import workgroup
from refc.dialects.scalar.expression import (
    TRUE,
    Index,
    Operand,
    Scalar,
    apply,
    as_scalar,
    captured,
    constant,
)
from refc.dialects.upstream import func
from refc.dialects.upstream.expressions import Emitter

# A definition writes a helper's body, from a builder and the helper's parameters. Pointers come as
# values and the rest as expressions. It returns the helper's result, if there is one.
Definition = Callable[..., Scalar | None]
# An expansion returns an op's value in terms of simpler ops, or None if the target has that op.
Expansion = Callable[["KernelBuilder", str, Sequence[Value], ElementType], Scalar | None]
# An idiom recogniser returns a cheaper form of a whole formula, or None if it knows of none.
IdiomRecogniser = Callable[["KernelBuilder", Scalar], Scalar | None]


@dataclass(frozen=True, eq=False, repr=False)
class Lane(Scalar):
    """The vector 0, 1, 2 and so on."""

    lanes: int


@dataclass(frozen=True, eq=False, repr=False)
class Estimated(Scalar):
    """A `kernel.estimate` of its argument."""

    function: str

    def with_args(self, args: tuple[Scalar, ...]) -> Scalar:
        return Estimated(self.type, args, self.function)


def lane_numbers(lanes: int, type: ElementType = INDEX) -> Scalar:
    return Lane(type, (), lanes) if lanes > 1 else constant(0, type)


class KernelModule:
    """The kernels of one program, and the helpers that they share."""

    def __init__(self, expand: Expansion, recognise: IdiomRecogniser | None = None) -> None:
        self.module = ModuleOp([])
        self.expand, self.recognise = expand, recognise
        self.functions: dict[str, func.Function] = {}

    def add(self, function: func.Function) -> None:
        self.functions[function.sym_name] = function
        self.module.body.block.add_op(function)


@dataclass(frozen=True)
class Variable:
    """A local of the kernel that can be assigned, such as a loop's running total."""

    builder: KernelBuilder
    slot: Value
    type: Attribute
    lanes: int

    def get(self) -> Scalar:
        return captured(self.builder.insert(kernel.Get.build(self.type, variable=self.slot)).result)

    def set(self, value: Scalar) -> None:
        spread = self.builder.vector(value, self.lanes)
        self.builder.insert(kernel.Set.build(variable=self.slot, value=spread))


class KernelBuilder(Emitter):
    """Writes one function. A pure expression is emitted when it is first used, and only once."""

    def __init__(self, module: KernelModule, location: LocationAttr) -> None:
        super().__init__(self._append)
        self.module, self.location = module, location
        self.body = self._block = Block()

    def _append(self, op: Op) -> None:
        op.location = self.location
        self._block.add_op(op)

    def argument(self, type: Attribute, name: str | None = None) -> Value:
        value = self.body.insert_arg(type, len(self.body.args))
        value.name_hint = name
        return value

    def finish(
        self, cls: type[func.Function], name: str, results: Sequence[Scalar] = (), **fields: object
    ) -> None:
        """Returns `results` from the function, and adds it to the module as an op of `cls`."""
        self.insert(func.Return.build(values=list(map(self.emit, results))))
        function = cls.define(name, self.body, **fields)
        function.location = self.location
        self.module.add(function)

    # Values

    def has_value(self, node: Scalar) -> bool:
        """An idiom gets its value before its parts are visited, so that they are never emitted."""
        if node in self.values:
            return True
        if (cheaper := self.module.recognise and self.module.recognise(self, node)) is not None:
            self.values[node] = self.emit(cheaper)
        return cheaper is not None

    def emit_node(self, node: Scalar) -> Value:
        if isinstance(node, Lane):
            return self.insert(kernel.LaneNumbers.build(lanes_type(node.lanes, node.type))).result
        if isinstance(node, Estimated):
            op = workgroup.Estimate.build(
                node.type, value=self.values[node.args[0]], function=node.function
            )
            return self.insert(op).result
        return super().emit_node(node)

    def arithmetic(self, primitive: str, args: list[Value], type: ElementType) -> Value:
        lanes = max(map(lanes_of, args))
        args = [self._splat(arg, lanes) for arg in args]
        expanded = self.module.expand(self, primitive, args, type)
        if expanded is None:
            return super().arithmetic(primitive, args, type)
        return self.emit(expanded)

    def _splat(self, value: Value, lanes: int) -> Value:
        if lanes_of(value) == lanes:
            return value
        type = lanes_type(lanes, element_of(value))
        return self.insert(kernel.Splat.build(type, value=value)).result

    def vector(self, value: Operand, lanes: int) -> Value:
        """Emits `value`, and splats it if it is a scalar."""
        return self._splat(self.emit(as_scalar(value)), lanes)

    def lanes(self, value: Scalar) -> int:
        return lanes_of(self.emit(value))

    def named(self, value: Scalar, name: str) -> Scalar:
        """Computes `value` here, under a name for the reader of the generated code."""
        if value.args:
            self.emit(value).name_hint = name
            return captured(self.emit(value))
        return value

    def variable(self, initial: Operand, name: str, lanes: int = 1) -> Variable:
        value = self.vector(initial, lanes)
        op = kernel.Variable.build(kernel.VariableType(value.type), initial=value)
        slot = self.insert(op).result
        slot.name_hint = name
        return Variable(self, slot, value.type, lanes)

    def shuffle(self, lhs: Scalar, rhs: Scalar, lanes: Sequence[int]) -> Scalar:
        type = lanes_type(len(lanes), lhs.type)
        op = kernel.Shuffle.build(type, lhs=self.emit(lhs), rhs=self.emit(rhs), lanes=tuple(lanes))
        return captured(self.insert(op).result)

    def dot(self, instruction: str, sums: Scalar, lhs: Scalar, rhs: Scalar) -> Scalar:
        """Applies a `DotInstruction` to whole registers of sums. A factor may be a single word."""
        total, lanes = self.emit(sums), self.lanes(sums)
        x, y = self.vector(lhs, lanes), self.vector(rhs, lanes)
        op = kernel.Dot.build(total.type, sums=total, lhs=x, rhs=y, instruction=instruction)
        return captured(self.insert(op).result)

    def across_lanes(self, primitive: str, x: Scalar, kept: int = 1) -> Scalar:
        """Reduces a vector horizontally, to a scalar or by halving to `kept` lanes."""
        lanes = self.lanes(x)
        if lanes <= kept:
            return x
        half = lanes // 2
        low, high = self.shuffle(x, x, range(half)), self.shuffle(x, x, range(half, 2 * half))
        total = self.across_lanes(primitive, apply(primitive, low, high), kept)
        return apply(primitive, total, self.shuffle(x, x, [lanes - 1])) if lanes % 2 else total

    # Memory

    def offset(
        self,
        pointer: Value,
        by: Index | int,
        element: ElementType | None = None,
        name: str | None = None,
    ) -> Value:
        """Advances a pointer by so many elements, and then casts it if `element` is given."""
        type = kernel.PointerType(element) if element else pointer.type
        op = kernel.Offset.build(type, pointer=pointer, offset=self.vector(by, 1))
        result = self.insert(op).result
        result.name_hint = name
        return result

    def address_of(self, pointer: Value) -> Index:
        return captured(self.insert(kernel.Address.build(INDEX, pointer=pointer)).result)

    def pointer_to(self, address: Index, element: ElementType) -> Value:
        op = kernel.Pointer.build(kernel.PointerType(element), address=self.emit(address))
        return self.insert(op).result

    def load(
        self, pointer: Value, offset: Index | int, lanes: int = 1, mask: Scalar = TRUE
    ) -> Scalar:
        type, at = lanes_type(lanes, kernel.pointee(pointer)), self.emit(as_scalar(offset))
        op = kernel.Load.build(type, pointer=pointer, offset=at, mask=self._mask(mask, lanes))
        return captured(self.insert(op).result)

    def store(
        self,
        pointer: Value,
        offset: Index | int,
        value: Scalar,
        lanes: int = 1,
        mask: Scalar = TRUE,
    ) -> None:
        at, spread = self.emit(as_scalar(offset)), self.vector(value, lanes)
        masks = self._mask(mask, lanes)
        self.insert(kernel.Store.build(pointer=pointer, offset=at, value=spread, mask=masks))

    def _mask(self, mask: Scalar, lanes: int) -> list[Value]:
        return [] if mask is TRUE else [self.vector(mask, lanes)]

    def prefetch(self, pointer: Value, offset: Index | int) -> None:
        self.insert(kernel.Prefetch.build(pointer=pointer, offset=self.vector(offset, 1)))

    # Control

    @contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        outer, self._block = self._block, block
        with self.scope():
            yield
        self._block = outer

    @contextmanager
    def loop(
        self, name: str, start: Index | int, stop: Index | int, step: Index | int = 1
    ) -> Iterator[Index]:
        """Opens a counted loop. One that is known to run once becomes just its body."""
        start, stop, step = map(as_scalar, (start, stop, step))
        if 0 < ((stop - start).known or 0) <= (step.known or 0):
            yield start
            return
        body = Block(arg_types=[INDEX])
        body.args[0].name_hint = name
        first, end, stride = map(self.emit, (start, stop, step))
        self.insert(kernel.For.build(start=first, stop=end, step=stride, body=body))
        with self._inside(body):
            yield captured(body.args[0])

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        if condition is TRUE:
            yield
            return
        op = self.insert(kernel.If.build(condition=self.emit(condition), body=Block()))
        with self._inside(op.body):
            yield

    @contextmanager
    def while_loop(self, test: Callable[[], Scalar]) -> Iterator[None]:
        op = self.insert(kernel.While.build(test=Block(), body=Block()))
        with self._inside(op.test):
            self.insert(kernel.Condition.build(values=[self.emit(test())]))
        with self._inside(op.body):
            yield

    def call(
        self,
        name: str,
        arguments: Sequence[Value | Operand],
        define: Definition,
        names: Sequence[str] = (),
        inline: bool = True,
        shared: bool = False,
    ) -> Scalar | None:
        """Calls the helper `name`, which `define` writes if it is not yet in the module.

        `names` are for its parameters, in the generated code. `kernel.Func` explains the rest.
        """
        values = [x if isinstance(x, Value) else self.emit(as_scalar(x)) for x in arguments]
        if name not in self.module.functions:
            helper = KernelBuilder(self.module, self.location)
            parameters = [helper.argument(value.type) for value in values]
            for parameter, hint in zip(parameters, names, strict=False):
                parameter.name_hint = hint
            result = define(helper, *map(_as_operand, parameters))
            results = [] if result is None else [result]
            options = {"inline": inline} | ({"shared": True} if shared else {})
            helper.finish(kernel.Func, name, results, sym_visibility="private", **options)
        op = kernel.Call.build(*self.module.functions[name].outputs, callee=name, arguments=values)
        self.insert(op)
        return captured(op.result) if op.results else None


def _as_operand(value: Value) -> Value | Scalar:
    return value if isinstance(value.type, kernel.PointerType) else captured(value)
