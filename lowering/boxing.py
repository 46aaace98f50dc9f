"""This module boxes scalars as tensors of rank 0, where only tensors may pass.

StableHLO's control flow carries only tensors, and so does a call from outside the program.
"""

from collections.abc import Sequence

from xdsl.ir import Attribute, Block

from refc.dialects.core.op import Op, Value, last_op, ops_of
from refc.dialects.core.types import ElementType, tensor_type
from refc.dialects.iree import hal
from refc.dialects.stablehlo.common import Return
from refc.dialects.upstream import tensor
from refc.lowering.rewriting import Inserter, erase


def boxed_type(type: Attribute) -> Attribute:
    return tensor_type((), type) if isinstance(type, ElementType) else type


class Boxer(Inserter):
    """This inserter also boxes and unboxes values. It leaves tensors as they are."""

    @classmethod
    def in_new_block(cls, source: Op, arg_types: Sequence[Attribute] = ()) -> tuple[Block, "Boxer"]:
        """Returns a block that `finish` completes, and whose ops have the location of `source`."""
        block = Block([Return.build()], arg_types=arg_types)
        last_op(block).location = source.location
        return block, cls(last_op(block))

    def box(self, value: Value) -> Value:
        if not isinstance(value.type, ElementType):
            return value
        op = tensor.FromElements.build(boxed_type(value.type), elements=[value])
        return self.insert(op).result

    def unbox(self, value: Value, type: Attribute) -> Value:
        if not isinstance(type, ElementType):
            return value
        return self.insert(tensor.Extract.build(type, tensor=value)).result

    def finish(self, values: Sequence[Value]) -> None:
        """Replaces the anchor, which is a terminator, by a `stablehlo.return` of boxed values."""
        self.insert(Return.build(values=list(map(self.box, values))))
        erase(self.anchor)

    def insert_boxed_form(self, new: Op) -> list[Value]:
        """Inserts `new` to do the anchor's work, and returns values for the anchor's results.

        They are the last results of `new`, unboxed.
        """
        hal.pin(new, hal.device_of(self.anchor))
        types, results = self.anchor.result_types, self.insert(new).results
        return list(map(self.unbox, results[len(results) - len(types) :], types))


def box_arguments(block: Block) -> list[Value]:
    """Makes a block take tensors in place of scalars, and returns each argument unboxed."""
    boxer, values = Boxer(ops_of(block)[0]), []
    for old in block.args:
        new = block.insert_arg(boxed_type(old.type), len(block.args))
        new.name_hint = old.name_hint
        values.append(boxer.unbox(new, old.type))
        old.replace_all_uses_with(values[-1])
        block.erase_arg(old)
    return values
