"""The converter from TFLite leaves these ops in its TOSA, and `legalize-ops` replaces them."""

from refc.dialects.core.kinds import SYMBOL
from refc.dialects.core.op import Op, Operand, Operands, Property
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.core.types import BOOL, type_of


class Slice(Op):
    """Slices at a computed start or size, as where a recurrent layer collects its steps."""

    name = "tfl.slice"
    input = Operand()
    begin = Operand()
    size = Operand()


class TopK(Op):
    name = "tfl.topk_v2"
    result_count = 2
    input = Operand()
    k = Operand()

    def check(self) -> None:
        shape = type_of(self.results[0]).shape
        self.require(shape and shape[-1] is not None, "k is a constant")


class If(Op):
    name = "tf.If"
    traits = UNKNOWN_EFFECTS
    result_count = None
    condition = Operand()
    arguments = Operands()
    then_branch = Property(SYMBOL)
    else_branch = Property(SYMBOL)

    def check(self) -> None:
        type = type_of(self.condition)
        self.require(type.count == 1 and type.element is BOOL, "its condition is one boolean")
