"""The kernel ops that feed tensor cores and run them. `spec/ops/kernels.md` describes each.

They follow NVIDIA's PTX, which fixes what each thread holds. A word is a 32-bit register, a ui32
that packs as many neighbouring factors as fit.
"""

from xdsl.ir import Attribute

from refc.dialects.core.kinds import FLAG, INT, INTS, STRING
from refc.dialects.core.op import Op, Operand, Operands, Property
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.core.types import BOOL, ELEMENTS, F32, I32, ElementType
from refc.dialects.kernel.ops import PointerType, Statement, VariableType

WORD = ELEMENTS["ui32"]
# The keys are factor types.
SUM_TYPES = {"f16": F32, "bf16": F32, "tf32": F32, "i8": I32, "ui8": I32}
WARP_GROUP = 128  # So many consecutive threads run a `kernel.group_mma` together.
LINE_BYTES = 128  # A warp group reads shared memory in lines of this length.
SWIZZLE_BYTES = 8 * LINE_BYTES  # The swizzle repeats after this, so blocks are aligned to it.


class CopyAsync(Statement):
    """Starts to copy aligned bytes into shared memory, or zeros unless `is_inside`."""

    name = "kernel.copy_async"
    target = Operand(PointerType)
    source = Operand(PointerType)
    is_inside = Operand(ElementType)
    bytes = Property(INT, "bytes")

    def check(self) -> None:
        self.require(self.bytes in (4, 8, 16), "it copies 4, 8 or 16 bytes")
        self.require(self.is_inside.type is BOOL, "its condition is an i1")


class CommitCopies(Statement):
    """Makes one batch of the copies that this thread has started since the last commit."""

    name = "kernel.commit_copies"


class AwaitCopies(Statement):
    """Waits for all but the last `pending` of this thread's batches."""

    name = "kernel.await_copies"
    pending = Property(INT, "pending")


class LoadMatrices(Op):
    """A warp loads four matrices of 8 by 8 half words, whose 32 lines its threads point to."""

    name = "kernel.load_matrices"
    traits = UNKNOWN_EFFECTS
    result_count = 4
    result_accepts = ElementType
    line = Operand(PointerType)
    is_transposed = Property(FLAG, default=False)

    def check(self) -> None:
        self.require(self.result_types == (WORD,) * 4, "it gives four ui32")


class Mma(Op):
    """A warp computes a * b + c, for 16 rows, 8 columns and 8 words of depth."""

    name = "kernel.mma"
    traits = UNKNOWN_EFFECTS  # The whole warp must run it.
    result_count = 4
    result_accepts = ElementType
    a = Operands(ElementType)
    b = Operands(ElementType)
    c = Operands(ElementType)
    factors = Property(STRING, "factors")

    def check(self) -> None:
        self.require(self.factors in SUM_TYPES, f"its factors are one of {', '.join(SUM_TYPES)}")
        types, total = (*self.operand_types, *self.result_types), SUM_TYPES[self.factors]
        fits = self.group_sizes() == (4, 2, 4) and types == (WORD,) * 6 + (total,) * 8
        self.require(fits, f"it takes six ui32 and four {total}, and gives four {total}")


class WarpGroup(Op):
    """Gives the number of this thread's warp group, in a form that a warp is known to share."""

    name = "kernel.warp_group"
    traits = UNKNOWN_EFFECTS  # The whole warp must run it.
    result_accepts = ElementType

    def check(self) -> None:
        self.require(self.result.type is I32, "it gives an i32")


class GroupMma(Statement):
    """A warp group starts to add a * b to `sums`, for 64 rows and 8 words of depth.

    `b` is in shared memory, and `a` is there too or is four words. For each of the two that is
    there, `skipped` bytes are added to its pointer, and `panels` is 0 if its lines run along the
    depth, or else the bytes from one panel of lines to the next.
    """

    name = "kernel.group_mma"
    a = Operands(Attribute)
    b = Operand(PointerType)
    skipped = Operands(ElementType)
    sums = Operands(VariableType)
    factors = Property(STRING, "factors")
    panels = Property(INTS, "panels")
    overwrites = Property(FLAG, default=False)  # It sets the sums, and does not add to them.

    def check(self) -> None:
        self.require(self.factors in SUM_TYPES, f"its factors are one of {', '.join(SUM_TYPES)}")
        pointers = sum(isinstance(type, PointerType) for type in self.operand_types)
        fits = (len(self.a), pointers) in ((1, 2), (4, 1))
        self.require(fits, "`a` is a pointer or four words")
        self.require(len(self.skipped) == len(self.panels) == pointers, "each pointer is described")
        self.require(len(self.sums) in range(4, 129, 4), "it has 8 to 256 columns, in eights")


class ShareWithTensorCores(Statement):
    """Lets a `kernel.group_mma` after the next barrier see what this thread has stored."""

    name = "kernel.share_with_tensor_cores"


class BeginProducts(Statement):
    """Hands these variables over to the `kernel.group_mma`s that follow."""

    name = "kernel.begin_products"
    variables = Operands(VariableType)


class CommitProducts(Statement):
    """Makes one batch of the `kernel.group_mma`s since the last commit."""

    name = "kernel.commit_products"


class AwaitProducts(Statement):
    """Waits for all but the last `pending` batches, and takes these variables back."""

    name = "kernel.await_products"
    variables = Operands(VariableType)
    pending = Property(INT, "pending")


class PickBytes(Op):
    """Gives a word of four `bytes`, which are counted through `low` and then `high`."""

    name = "kernel.pick_bytes"
    result_accepts = ElementType
    low = Operand(ElementType)
    high = Operand(ElementType)
    bytes = Property(INTS, "bytes")

    def check(self) -> None:
        self.require((*self.operand_types, *self.result_types) == (WORD,) * 3, "all three are ui32")
        self.require(len(self.bytes) == 4 and set(self.bytes) <= set(range(8)), "it picks 4 of 8")


class RoundPair(Op):
    """Rounds two f32 to `factors`, and packs them into a word with `low` first."""

    name = "kernel.round_pair"
    result_accepts = ElementType
    low = Operand(ElementType)
    high = Operand(ElementType)
    factors = Property(STRING, "factors")

    def check(self) -> None:
        self.require(self.factors in ("f16", "bf16"), "its factors are f16 or bf16")
        types = (*self.operand_types, *self.result_types)
        self.require(types == (F32, F32, WORD), "it takes two f32, and gives a ui32")
