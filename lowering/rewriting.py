"""The edits that passes make to the IR: insert, erase, replace and move.

An inserted op takes the source location, the device and the hints of the op beside it.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from xdsl.dialects.builtin import FileLineColLoc
from xdsl.ir import Attribute, Block, Operation

from refc.dialects import stablehlo
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Op, Value, ops_of, walk
from refc.dialects.core.types import ElementType
from refc.dialects.iree import hal
from refc.dialects.iree.hints import HIGHEST_PRECISION, HINT, hint_of
from refc.dialects.upstream.expressions import Emitter


class Inserter(Emitter):
    """Inserts ops, and scalar expressions, before `anchor` and with its location and device.

    The anchor may move forward within a block, or into a nested one under `scope`.
    """

    def __init__(self, anchor: Operation) -> None:
        super().__init__(self._place)
        self.anchor = anchor

    def _place(self, op: Op) -> None:
        assert self.anchor.parent
        for new in walk(op):
            if not isinstance(new.location, FileLineColLoc):
                new.location = self.anchor.location
        if hal.PIN in self.anchor.attributes and can_be_pinned(op):
            op.attributes.setdefault(hal.PIN, self.anchor.attributes[hal.PIN])
        if HINT in self.anchor.attributes:
            pass_on_hint(self.anchor, op)
        if HIGHEST_PRECISION in self.anchor.attributes and _reduces(op):
            op.attributes[HIGHEST_PRECISION] = self.anchor.attributes[HIGHEST_PRECISION]
        self.anchor.parent.insert_op_before(op, self.anchor)

    @contextmanager
    def nested(self) -> Iterator[None]:
        outer = self.anchor
        with self.scope():
            yield
        self.anchor = outer


def insert_constant(inserter: Inserter, number: int, element: ElementType) -> Value:
    """Inserts a `stablehlo.constant` of rank 0."""
    value = DenseAttr.of(np.array(number), element)
    return inserter.insert(stablehlo.Constant.build(value.type, value=value)).result


def can_be_pinned(op: Op) -> bool:
    """Returns whether `op` can have a device. Scalars and stream ops get none from their anchor."""
    gives_tensors = not all(isinstance(type, ElementType) for type in op.result_types)
    return gives_tensors and op.dialect_name() != "stream"


def is_used(op: Operation) -> bool:
    if len(results := op.results) == 1:
        return results[0].first_use is not None
    return any(result.first_use for result in results)


def erase(op: Operation) -> None:
    op.detach()
    op.drop_all_references()
    assert not is_used(op), op.name


def replace(op: Operation, values: Sequence[Value]) -> None:
    for old, new in zip(op.results, values, strict=True):
        old.name_hint = None
        old.replace_all_uses_with(new)
    erase(op)


def move_to_end(ops: Iterable[Operation], block: Block) -> None:
    for op in ops:
        op.detach()
        block.add_op(op)


def move_before(ops: Iterable[Operation], anchor: Operation) -> None:
    assert anchor.parent
    for op in ops:
        op.detach()
        anchor.parent.insert_op_before(op, anchor)


def move_body(body: Block, arguments: Sequence[Value], anchor: Operation) -> Sequence[Value]:
    """Moves the ops of `body` before `anchor`, to run on `arguments`. Returns what it yields."""
    for parameter, argument in zip(body.args, arguments, strict=True):
        parameter.replace_all_uses_with(argument)
    *ops, end = ops_of(body)
    move_before(ops, anchor)
    return list(end.operands)


def copy_body(body: Block, arguments: Sequence[Value], anchor: Operation) -> Sequence[Value]:
    """Copies the ops of `body` before `anchor`, to run on `arguments`. Returns what it yields."""
    copies: dict[Value, Value] = dict(zip(body.args, arguments, strict=True))
    *ops, end = ops_of(body)
    inserter = Inserter(anchor)
    for op in ops:
        inserter.insert(op.clone(copies))
    return [copies.get(value, value) for value in end.operands]


def rebuild(
    op: Op, operands: Sequence[Value], types: Sequence[Attribute], cls: type[Op] | None = None
) -> Op:
    """Inserts before `op` one with its attributes and regions, but these operands and results."""
    new = (cls or type(op)).create(
        operands=operands,
        result_types=types,
        properties=op.properties,
        attributes=op.attributes,
        regions=[op.detach_region(region) for region in op.regions],
    )
    return Inserter(op).insert(new)


def _reduces(op: Operation) -> bool:
    return op.name == "linalg.generic" and "reduction" in str(op.properties["iterator_types"])


def pass_on_hint(old: Operation, new: Operation) -> None:
    """Gives `new` the hint of `old`, if it takes over the work that the hint is about."""
    if (hint := hint_of(old)) is None:
        return
    if new.name == "linalg.generic":
        is_about = bool(hint.reduces) == _reduces(new)
    else:
        is_about = new.name in (
            old.name,
            "linalg_ext.scatter",
            "iree_linalg_ext.sort",
            "linalg_ext.scan",
        )
    if is_about:
        new.attributes.setdefault(HINT, old.attributes[HINT])
