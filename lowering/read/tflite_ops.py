"""Ops that the converter from TFLite leaves in its TOSA, which has no way to say them."""

from collections.abc import Sequence

from xdsl.ir import Block
from xdsl.rewriter import InsertPoint, Rewriter

from refc.dialects import stablehlo
from refc.dialects.core.kinds import INT, SYMBOL
from refc.dialects.core.op import Operand, Operands, Property, Value
from refc.dialects.core.types import BOOL, tensor_type, type_of
from refc.dialects.stablehlo.common import Return
from refc.dialects.tosa.movement import Slice
from refc.dialects.upstream.func import Call
from refc.lowering.read.names import Names
from refc.lowering.read.retired import Retired


class LeftOver(Retired):
    pass


class DynamicSlice(LeftOver):
    """Its start or size is computed, as where a recurrent layer collects its steps."""

    name = "tfl.slice"
    input = Operand()
    begin = Operand()
    size = Operand()

    def replacement(self, names: Names) -> Sequence[Value]:
        return self.emit(Slice, self.operands, self.result_types)


class TopK(LeftOver):
    name = "tfl.topk_v2"
    result_count = 2
    input = Operand()
    k = Operand()

    def check(self) -> None:
        shape = type_of(self.results[0]).shape
        self.require(shape and shape[-1] is not None, "k is a constant")

    def replacement(self, names: Names) -> Sequence[Value]:
        k = INT.encode(type_of(self.results[0]).shape[-1] or 0)
        return self.emit(names.get_op("chlo.top_k"), [self.input], self.result_types, k=k)


class If(LeftOver):
    name = "tf.If"
    result_count = None
    condition = Operand()
    arguments = Operands()
    then_branch = Property(SYMBOL)
    else_branch = Property(SYMBOL)

    def check(self) -> None:
        type = type_of(self.condition)
        self.require(type.count == 1 and type.element is BOOL, "its condition is one boolean")

    def _calling(self, callee: str) -> Block:
        call = Call.build(*self.result_types, callee=callee, arguments=self.arguments)
        returning = Return.build(values=call.results)
        call.location = returning.location = self.location
        return Block([call, returning])

    def replacement(self, names: Names) -> Sequence[Value]:
        [selector] = self.emit(stablehlo.Reshape, [self.condition], [tensor_type((), BOOL)])
        branching = stablehlo.If.build(
            *self.result_types,
            selector=selector,
            true_branch=self._calling(self.then_branch),
            false_branch=self._calling(self.else_branch),
        )
        branching.location = self.location
        Rewriter.insert_op(branching, InsertPoint.before(self))
        return branching.results
