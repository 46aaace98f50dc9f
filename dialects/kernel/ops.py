"""The kernel ops that every target has: functions, loops, variables, loads, stores and vectors."""

from xdsl.ir import Attribute

from refc.dialects.core.attributes import Holding
from refc.dialects.core.kinds import FLAG, INT, INTS, STRING, SYMBOL
from refc.dialects.core.op import Body, Op, Operand, Operands, Property, Terminator, Value
from refc.dialects.core.traits import (
    ALLOCATES,
    READS_MEMORY,
    RECURSIVE_EFFECTS_NO_TERMINATOR,
    UNKNOWN_EFFECTS,
    WRITES_MEMORY,
)
from refc.dialects.core.types import (
    BOOL,
    I32,
    INDEX,
    ElementType,
    VectorType,
    element_of,
    lanes_of,
    lanes_type,
)
from refc.dialects.upstream.arith import SCALARS
from refc.dialects.upstream.func import Caller, Function


class PointerType(Holding):
    name = "kernel.pointer"


class VariableType(Holding):
    name = "kernel.variable"


def pointee(pointer: Value) -> ElementType:
    assert isinstance(pointer.type, PointerType) and isinstance(pointer.type.data, ElementType)
    return pointer.type.data


class Func(Function):
    """A helper that kernels call. No two pointers that it takes may overlap where it writes."""

    name = "kernel.func"
    inline = Property(FLAG, default=True)
    # If it is not inlined, this compiles it once for all kernels, and not for each one's constants.
    shared = Property(FLAG, default=False)


class Entry(Function):
    """Runs one task of a dispatch, given the task's number, scratch bytes, scalars and buffers.

    `plan` names a function from the scalars to the number of tasks and the bytes of scratch.
    """

    name = "kernel.entry"
    plan = Property(SYMBOL)
    threads = Property(INT, default=1)  # On a GPU, so many threads run one task together.
    resident = Property(INT, default=0)  # So many workgroups must fit a multiprocessor.
    index_bits = Property(INT, default=64)  # It is 32 only if that changes no result.


class Call(Caller):
    name = "kernel.call"
    traits = UNKNOWN_EFFECTS
    result_accepts = SCALARS
    arguments = Operands(Attribute)

    def check(self) -> None:
        self.require(self.operand_types == self.function.inputs, "operands match the callee")
        self.require(self.result_types == self.function.outputs, "results match the callee")


class Statement(Op):
    """An op that gives nothing, and runs for its effect."""

    traits = UNKNOWN_EFFECTS
    result_count = 0


class For(Statement):
    """Runs its body for `start`, `start + step` and so on below `stop`. The step is positive."""

    name = "kernel.for"
    traits = RECURSIVE_EFFECTS_NO_TERMINATOR
    start = Operand(ElementType)
    stop = Operand(ElementType)
    step = Operand(ElementType)
    body = Body()

    def check(self) -> None:
        fits = (*self.operand_types, *self.body.arg_types) == (INDEX,) * 4
        self.require(fits, "it counts indices")


class Condition(Terminator):
    name = "kernel.condition"


class While(Statement):
    name = "kernel.while"
    traits = RECURSIVE_EFFECTS_NO_TERMINATOR
    test = Body()
    body = Body()

    def check(self) -> None:
        last = self.test.last_op
        decides = isinstance(last, Condition) and last.operand_types == (BOOL,)
        self.require(decides, "its test ends with kernel.condition of an i1")


class If(Statement):
    name = "kernel.if"
    traits = RECURSIVE_EFFECTS_NO_TERMINATOR
    condition = Operand(ElementType)
    body = Body()

    def check(self) -> None:
        self.require(self.condition.type is BOOL, "the condition is an i1")


class Variable(Op):
    """Declares a local variable, which can be assigned."""

    name = "kernel.variable"
    traits = ALLOCATES
    result_accepts = VariableType
    initial = Operand(SCALARS)

    def check(self) -> None:
        fits = self.result.type == VariableType(self.initial.type)
        self.require(fits, "it holds its initial type")


class Get(Op):
    name = "kernel.get"
    traits = READS_MEMORY
    result_accepts = SCALARS
    variable = Operand(VariableType)

    def check(self) -> None:
        self.require(self.variable.type == VariableType(self.result.type), "it gives what is held")


class Set(Statement):
    name = "kernel.set"
    traits = WRITES_MEMORY
    variable = Operand(VariableType)
    value = Operand(SCALARS)

    def check(self) -> None:
        self.require(self.variable.type == VariableType(self.value.type), "it takes what is held")


class Offset(Op):
    """Advances a pointer by some elements. The result may point to another element type."""

    name = "kernel.offset"
    result_accepts = PointerType
    pointer = Operand(PointerType)
    offset = Operand(ElementType)


class Address(Op):
    """Returns a pointer's address as an index, so that it can be computed with and stored."""

    name = "kernel.address"
    result_accepts = ElementType
    pointer = Operand(PointerType)

    def check(self) -> None:
        self.require(self.result.type is INDEX, "an address is an index")


class Pointer(Op):
    """Returns a pointer to an address that comes from `kernel.address`."""

    name = "kernel.pointer_to"
    result_accepts = PointerType
    address = Operand(ElementType)

    def check(self) -> None:
        self.require(self.address.type is INDEX, "an address is an index")


class _Access(Op):
    """A load or a store. A scalar offset makes it contiguous, and a vector a gather or scatter.

    Lanes that are false in the optional mask touch no memory, and load as zero.
    """

    traits = READS_MEMORY
    pointer = Operand(PointerType)
    offset = Operand(SCALARS)

    def check_access(self, value: Value) -> None:
        lanes, masks = lanes_of(value), [mask.type for mask in self.group("mask")]
        self.require(self.pointer.type == PointerType(element_of(value)), "the element types match")
        fits = self.offset.type in (INDEX, lanes_type(lanes, INDEX))
        self.require(fits, "the offset is an index")
        self.require(masks in ([], [lanes_type(lanes, BOOL)]), "the mask has an i1 for each lane")


class Load(_Access):
    name = "kernel.load"
    result_accepts = SCALARS
    mask = Operands(SCALARS)

    def check(self) -> None:
        self.check_access(self.result)


class Store(_Access):
    name = "kernel.store"
    traits = WRITES_MEMORY
    result_count = 0
    value = Operand(SCALARS)
    mask = Operands(SCALARS)

    def check(self) -> None:
        self.check_access(self.value)


class Prefetch(Statement):
    """Hints that an element will be read. The offset may be out of range."""

    name = "kernel.prefetch"
    pointer = Operand(PointerType)
    offset = Operand(ElementType)


class Splat(Op):
    name = "kernel.splat"
    result_accepts = VectorType
    value = Operand(ElementType)

    def check(self) -> None:
        self.require(self.value.type is self.element_type, "each lane is the value")


class LaneNumbers(Op):
    """Gives the vector 0, 1, 2 and so on."""

    name = "kernel.lane_numbers"
    result_accepts = VectorType


class Shuffle(Op):
    """Picks lanes by their number, counted through `lhs` and then `rhs`."""

    name = "kernel.shuffle"
    result_accepts = SCALARS
    lhs = Operand(VectorType)
    rhs = Operand(VectorType)
    lanes = Property(INTS, "lanes")

    def check(self) -> None:
        self.require(self.lhs.type == self.rhs.type, "its operands have the same type")
        self.require(all(0 <= n < 2 * lanes_of(self.lhs) for n in self.lanes), "the lanes exist")
        gives = lanes_type(len(self.lanes), element_of(self.lhs))
        self.require(self.result.type == gives, f"it gives {gives}")


class Dot(Op):
    """Adds to each lane of `sums` the products of the narrow numbers in that lane of two others."""

    name = "kernel.dot"
    result_accepts = VectorType
    sums = Operand(VectorType)
    lhs = Operand(VectorType)
    rhs = Operand(VectorType)
    instruction = Property(STRING, "instruction")

    def check(self) -> None:
        words = lanes_type(lanes_of(self.sums), I32)
        self.require(self.lhs.type == self.rhs.type == words, "the factors are an i32 for each sum")
        self.require(self.result.type == self.sums.type, "it gives the type of the sums")
