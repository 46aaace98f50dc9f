"""Tells an input's ops from refc's own, which have the same names and a narrower meaning."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.ir.affine import AffineMap
from xdsl.rewriter import Rewriter

from refc.dialects import linalg
from refc.dialects.core.attributes import IntsAttr
from refc.dialects.core.declaration import SEGMENT_SIZES
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op, walk
from refc.dialects.core.types import I32, INDEX, ElementType, TensorType
from refc.dialects.flow import views
from refc.dialects.linalg.bodies import Guarded, Point, Unrolled
from refc.dialects.linalg.loops import Loops, projection
from refc.dialects.linalg.machine import Formulated
from refc.dialects.linalg.named import Named
from refc.dialects.scalar.expression import Scalar
from refc.dialects.upstream import scf, tensor
from refc.dialects.upstream.expressions import expression_of
from refc.dialects.upstream.scf_inputs import For, If, Switch, While
from refc.dialects.upstream.tensor_shapes import Bitcast


class CheckedExtract(tensor.Extract):
    """An input's `tensor.extract`, for which an index out of range is an error."""

    name = "linalg_ext.extract"

    def evaluate(self, env: Interpreter) -> Any:
        for i, size in zip(env.ints(self.indices), env[self.tensor].shape, strict=True):
            if not 0 <= i < size:
                raise ValueError(f"the index {i} is out of range in a size of {size}")
        return super().evaluate(env)


class CastingFill(Named):
    """A `linalg.fill` whose value is not of the elements' type."""

    name = "linalg_ext.fill"
    arity = 1

    @property
    def maps(self) -> Sequence[AffineMap]:
        return [projection(self.type.rank, []), AffineMap.identity(self.type.rank)]

    def step(self, point: Point, xs: Sequence[Scalar]) -> Sequence[Scalar]:
        return [self.converted(xs[0])]


_ANYWHERE: dict[type[Op], type[Op]] = {
    linalg.Generic: Loops,
    views.Bitcast: Bitcast,
    scf.While: While,
    scf.IndexSwitch: Switch,
}
_IN_A_BODY: dict[type[Op], type[Op]] = {If: Guarded, For: Unrolled}


def read_input_forms(module: ModuleOp) -> None:
    """Runs before the verifier, so it leaves alone whatever it does not recognise."""
    if "refc.last_pass" in module.attributes:
        return
    for op in walk(module):
        if type(op) not in (*_ANYWHERE, *_IN_A_BODY, tensor.Extract, linalg.Fill):
            continue
        owners = _owners(op)
        if any(owner.dialect_name() in ("flow", "stream", "kernel") for owner in owners):
            continue
        is_in_body = any(
            isinstance(owner, Formulated | linalg.Structured | linalg.Sort) for owner in owners
        )
        if form := _ANYWHERE.get(type(op)) or (is_in_body and _IN_A_BODY.get(type(op))):
            op.properties.pop("iterator_types", None)
            _become(op, form)
        elif isinstance(op, linalg.Fill) and _converts(op):
            op.properties[SEGMENT_SIZES] = IntsAttr.of([1, 1], I32)
            _become(op, CastingFill)
        elif isinstance(op, tensor.Extract) and not is_in_body and not _is_in_range(op):
            _become(op, CheckedExtract)


def _owners(op: Operation) -> list[Operation]:
    parent = op.parent_op()
    return [] if parent is None else [parent, *_owners(parent)]


def _converts(fill: Op) -> bool:
    match fill.operand_types:
        case (ElementType() as value, TensorType() as out):
            return value is not out.element
    return False


def _is_in_range(op: tensor.Extract) -> bool:
    if not op.operands or not isinstance(type := op.operands[0].type, TensorType):
        return True
    pairs = zip(op.operands[1:], type.shape, strict=False)
    return all(i.type is INDEX and _is_below(expression_of(i).known, size) for i, size in pairs)


def _is_below(index: int | None, size: int | None) -> bool:
    return index is not None and size is not None and 0 <= index < size


def _become(op: Op, cls: type[Op]) -> None:
    new = cls.create(
        operands=op.operands,
        result_types=op.result_types,
        properties=op.properties,
        attributes=op.attributes,
        location=op.location,
        regions=[op.detach_region(region) for region in op.regions],
    )
    Rewriter.replace_op(op, new)
