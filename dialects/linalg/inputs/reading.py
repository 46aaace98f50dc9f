"""Tells an input's ops from refc's own, which have the same names and a narrower meaning."""

from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from refc.dialects import linalg, tensor, views
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op, walk
from refc.dialects.core.types import INDEX, TensorType
from refc.dialects.linalg.inputs.bodies import Guarded
from refc.dialects.linalg.inputs.control import If
from refc.dialects.linalg.inputs.loops import Loops
from refc.dialects.linalg.inputs.machine import Formulated
from refc.dialects.linalg.inputs.making import Bitcast
from refc.dialects.scalar.conversion import expression_of


class CheckedExtract(tensor.Extract):
    """An input's `tensor.extract`, for which an index out of range is an error."""

    name = "linalg_ext.extract"

    def evaluate(self, env: Interpreter) -> Any:
        for i, size in zip(env.ints(self.indices), env[self.tensor].shape, strict=True):
            if not 0 <= i < size:
                raise ValueError(f"the index {i} is out of range in a size of {size}")
        return super().evaluate(env)


def read_input_forms(module: ModuleOp) -> None:
    """Runs before the verifier, so it leaves alone whatever it does not recognise."""
    if "refc.last_pass" in module.attributes:
        return
    for op in walk(module):
        if type(op) not in (linalg.Generic, tensor.Extract, If, views.Bitcast):
            continue
        owners = _owners(op)
        if any(owner.dialect_name() in ("flow", "stream", "kernel") for owner in owners):
            continue
        is_in_body = any(
            isinstance(owner, Formulated | linalg.Structured | linalg.Sort) for owner in owners
        )
        if isinstance(op, linalg.Generic):
            op.properties.pop("iterator_types", None)
            _become(op, Loops)
        elif isinstance(op, views.Bitcast):
            _become(op, Bitcast)
        elif isinstance(op, If) and is_in_body:
            _become(op, Guarded)
        elif isinstance(op, tensor.Extract) and not is_in_body and not _is_in_range(op):
            _become(op, CheckedExtract)


def _owners(op: Operation) -> list[Operation]:
    parent = op.parent_op()
    return [] if parent is None else [parent, *_owners(parent)]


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
        regions=[op.detach_region(region) for region in op.regions],
    )
    new.location = op.location
    Rewriter.replace_op(op, new)
