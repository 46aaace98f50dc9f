"""The kernel ops that only a GPU has. `spec/kernel.md` gives the rules of GPU kernels."""

from refc.dialects.core.kinds import INT, STRING
from refc.dialects.core.op import Op, Operands, Property
from refc.dialects.core.types import ELEMENTS, F32, INDEX, ElementType, VectorType, lanes_type
from refc.dialects.kernel import Entry, PointerType

WARP = 32  # threads with consecutive numbers, which run a `kernel.mma` together


class Thread(Op):
    """The number of this thread within its workgroup."""

    name = "kernel.thread"
    result_accepts = ElementType

    def check(self) -> None:
        self.require(self.result.type is INDEX, "it gives an index")


class Shared(Op):
    """`count` elements that the threads of a workgroup share. They start undefined."""

    name = "kernel.shared"
    is_pure = False
    result_accepts = PointerType
    count = Property(INT, "count")

    def check(self) -> None:
        self.require(isinstance(self.parent_op(), Entry), "it stands at the top of an entry")
        self.require(self.count > 0, "it has elements")


class Barrier(Op):
    """Every thread of the workgroup waits here, and then sees what the others have stored."""

    name = "kernel.barrier"
    is_pure = False
    result_count = 0


class Pack(Op):
    """A vector of these elements, for one wide store."""

    name = "kernel.pack"
    result_accepts = VectorType
    elements = Operands(ElementType)

    def check(self) -> None:
        wanted = lanes_type(len(self.elements), self.element_type)
        fits = self.result.type == wanted and set(self.operand_types) == {self.element_type}
        self.require(fits, "it takes one element for each lane")


class Mma(Op):
    """A warp computes a[16, 16] * b[16, 8] + c[16, 8] on tensor cores, summing in f32.

    Each thread holds the fragments that PTX gives it for `mma.sync.aligned.m16n8k16.row.col`: four
    pairs of a and two of b, each pair of `factors` packed in a ui32, and four elements of c.
    """

    name = "kernel.mma"
    is_pure = False  # the whole warp must run it
    result_count = 4
    result_accepts = ElementType
    a = Operands(ElementType)
    b = Operands(ElementType)
    c = Operands(ElementType)
    factors = Property(STRING, "factors")

    def check(self) -> None:
        self.require(self.factors in ("f16", "bf16"), "its factors are f16 or bf16")
        types = (*self.operand_types, *self.result_types)
        fits = self.group_sizes() == (4, 2, 4) and types == (ELEMENTS["ui32"],) * 6 + (F32,) * 8
        self.require(fits, "it takes six ui32 and four f32, and gives four f32")
