"""This module holds the patterns by which `legalize-ops` replaces IREE's tensor ops."""

from collections.abc import Sequence
from typing import Any

from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import TensorType, type_of
from refc.dialects.iree import tensor_ext, tensors, util
from refc.dialects.linalg.forms import CheckedExtract
from refc.dialects.scalar.expression import captured
from refc.dialects.upstream import tensor
from refc.dialects.upstream.mixed_lists import DYNAMIC
from refc.dialects.upstream.tensor import shapes, slices
from refc.lowering.read.patterns import Patterns
from refc.lowering.rewriting import Inserter


def _build(op: Op, cls: type[Op], **fields: Any) -> Sequence[Value]:
    return Inserter(op).insert(cls.build(*op.result_types, **fields)).results


def _window(starts: Sequence[Value], part: TensorType, sizes: Sequence[Value]) -> dict[str, Any]:
    """Returns the fields of the slice that begins at `starts`, and has the shape of `part`."""
    shape = [1] * (len(starts) - part.rank) + [DYNAMIC if n is None else n for n in part.shape]
    return {
        "offsets": starts,
        "sizes": sizes,
        "static_offsets": [DYNAMIC] * len(starts),
        "static_sizes": shape,
        "static_strides": [1] * len(starts),
    }


def _slice(op: tensors.Slice) -> Sequence[Value]:
    return _build(
        op, slices.ExtractSlice, source=op.source, **_window(op.starts, op.type, op.sizes)
    )


def _update(op: tensors.Update) -> Sequence[Value]:
    window = _window(op.starts, type_of(op.update), op.update_dims)
    return _build(op, slices.InsertSlice, source=op.update, dest=op.target, **window)


def _store(op: tensors.Store) -> Sequence[Value]:
    return _build(op, slices.Insert, scalar=op.element, dest=op.target, indices=op.indices)


def _load(op: tensors.Load) -> Sequence[Value]:
    cls = CheckedExtract if op.indices else tensor.Extract
    return _build(op, cls, tensor=op.source, indices=op.indices)


def _align(op: util.Align) -> Sequence[Value]:
    op.require(
        op.operand_types == (op.result.type,) * 2 and op.element_type.is_integer,
        "it takes two integers",
    )
    value, alignment = captured(op.value), captured(op.alignment)
    return [Inserter(op).emit((value + alignment - 1) & -alignment)]


_IDENTITIES: tuple[type[Op], ...] = (
    tensors.Clone,
    tensors.Encode,
    tensors.SetEncoding,
    tensors.UnsetEncoding,
    tensor_ext.ComputeBarrierStart,
    tensor_ext.ComputeBarrierEnd,
    tensor_ext.WorkloadOrdinal,
)
PATTERNS: Patterns = {
    **dict.fromkeys(_IDENTITIES, lambda op: [op.source]),
    tensors.Empty: lambda op: _build(op, tensor.Empty, sizes=op.sizes),
    tensors.Splat: lambda op: _build(op, shapes.Splat, element=op.element, sizes=op.sizes),
    tensors.Slice: _slice,
    tensors.Update: _update,
    tensors.Load: _load,
    tensors.Store: _store,
    tensors.Trace: lambda op: [],
    util.Align: _align,
}
