"""The kernel ops that only a GPU has. `spec/kernel.md` gives the rules of GPU kernels."""

from refc.dialects.core.kinds import INT, STRING
from refc.dialects.core.op import Op, Operand, Operands, Property
from refc.dialects.core.traits import ALLOCATES, UNKNOWN_EFFECTS, WRITES_MEMORY
from refc.dialects.core.types import F32, I32, INDEX, ElementType, VectorType, lanes_type
from refc.dialects.kernel.ops import Entry, PointerType, Statement, pointee

WARP = 32  # So many consecutive threads run a `kernel.mma` together.
ATOMICS = ("add", "min", "max", "and", "or", "xor")
ESTIMATES = {"exp2": 2, "reciprocal": 1}  # Each may be off by so many ULP.


class Thread(Op):
    """Gives the number of this thread within its workgroup."""

    name = "kernel.thread"
    result_accepts = ElementType

    def check(self) -> None:
        self.require(self.result.type is INDEX, "it gives an index")


class Shared(Op):
    """Allocates `count` elements that the threads of a workgroup share. They start undefined."""

    name = "kernel.shared"
    traits = ALLOCATES
    result_accepts = PointerType
    count = Property(INT, "count")
    alignment = Property(INT, default=16)  # It is in bytes.

    @property
    def bytes(self) -> int:
        """Returns its size, rounded up to whole vectors of 16 bytes."""
        return -(-self.count * pointee(self.result).bytes // 16) * 16

    def check(self) -> None:
        self.require(isinstance(self.parent_op(), Entry), "it stands at the top of an entry")
        self.require(self.count > 0, "it has elements")


class Barrier(Statement):
    """Every thread of the workgroup waits here, and then sees what the others have stored."""

    name = "kernel.barrier"


class Pack(Op):
    """Makes a vector of these elements, for one wide store."""

    name = "kernel.pack"
    result_accepts = VectorType
    elements = Operands(ElementType)

    def check(self) -> None:
        wanted = lanes_type(len(self.elements), self.element_type)
        fits = self.result.type == wanted and set(self.operand_types) == {self.element_type}
        self.require(fits, "it takes one element for each lane")


class Exchange(Op):
    """Gives `value` of the thread in this subgroup whose number is this one's xor `distance`."""

    name = "kernel.exchange"
    traits = UNKNOWN_EFFECTS  # The whole subgroup must run it.
    result_accepts = ElementType
    value = Operand(ElementType)
    distance = Operand(ElementType)

    def check(self) -> None:
        fits = self.result.type == self.value.type and self.element_type.bits == 32
        self.require(fits, "it takes and gives one type of 32 bits")
        self.require(self.distance.type is I32, "the distance is an i32")


class Atomic(Op):
    """Combines a value into an integer in memory, as one step. It orders no other access."""

    name = "kernel.atomic"
    traits = WRITES_MEMORY
    result_count = 0
    pointer = Operand(PointerType)
    offset = Operand(ElementType)
    value = Operand(ElementType)
    primitive = Property(STRING, "primitive")

    def check(self) -> None:
        element = pointee(self.pointer)
        self.require(self.primitive in ATOMICS, f"it is one of {', '.join(ATOMICS)}")
        self.require(element.is_integer and element.bits >= 32, "it is on a wide integer")
        self.require(self.operand_types[1:] == (INDEX, element), "it takes an index and an element")


class Estimate(Op):
    """Approximates 2^x or 1/x. A subnormal operand or result counts as zero."""

    name = "kernel.estimate"
    result_accepts = ElementType
    value = Operand(ElementType)
    function = Property(STRING, "function")

    def check(self) -> None:
        self.require(self.function in ESTIMATES, f"it is {' or '.join(ESTIMATES)}")
        self.require(self.value.type is F32 and self.result.type is F32, "it is on an f32")
