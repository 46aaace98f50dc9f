"""Gives a program the sizes that its arguments have, so that the ops that compute sizes can go.

%n = get_dimension_size %x : tensor<?xf32>
%s = reshape %n                               ->    %y = iota : tensor<5xf32>
%y = dynamic_iota %s : tensor<?xf32>
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Block
from xdsl.rewriter import Rewriter

from refc.conformance.faults.program import Program, StepLimited, size_operands
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.core.types import TensorType, tensor_type, type_of
from refc.dialects.stablehlo import movement
from refc.lowering import rewriting
from refc.lowering.cleanup import remove_dead_code
from refc.lowering.traversal import host_ops

_STATIC_TWINS: dict[type[Op], type[Op]] = {
    movement.DynamicBroadcastInDim: movement.BroadcastInDim,
    movement.DynamicIota: movement.Iota,
    movement.DynamicReshape: movement.Reshape,
}


class _Measuring(StepLimited):
    """Records each shape that a value has while the program runs."""

    def __init__(self, most_steps: float) -> None:
        super().__init__(most_steps)
        self.shapes: dict[Value, set[tuple[int, ...]]] = defaultdict(set)

    def run(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        self._measure(block.args, arguments)
        return super().run(block, arguments)

    def step(self, op: Op) -> None:
        super().step(op)
        self._measure(op.results, self.all(op.results))

    def _measure(self, values: Sequence[Value], held: Sequence[Any]) -> None:
        for value, x in zip(values, held, strict=True):
            if _is_dynamic(value):
                self.shapes[value].add(np.shape(x))


def _is_dynamic(value: Value) -> bool:
    return isinstance(value.type, TensorType) and None in value.type.shape


def with_static_sizes(program: Program) -> Program | None:
    """Returns None if a value changes its shape, or never runs and has no size to go by."""
    copy = program.variant(program.module.clone(), program.arguments)
    env, body = _Measuring(program.ample_steps), copy.main.body
    env.run(body, program.arguments)
    if any(len(shapes) > 1 for shapes in env.shapes.values()):
        return None
    sizes = {
        size
        for value, [shape] in env.shapes.items()
        for size, stated in zip(shape, type_of(value).shape, strict=True)
        if stated is None
    }
    values = [
        x for op in walk(copy.main) for x in (*op.results, *(a for b in op.blocks for a in b.args))
    ]
    for value in filter(_is_dynamic, values):
        type = type_of(value)
        if value not in env.shapes and len(sizes) != 1:
            return None
        [shape] = env.shapes.get(value) or [
            tuple(min(sizes) if n is None else n for n in type.shape)
        ]
        Rewriter.replace_value_with_new_type(value, tensor_type(shape, type.element))
    copy.main.update_signature()
    for op in host_ops(body):
        if twin := _STATIC_TWINS.get(op.__class__):
            operands = op.operands[: len(op.operands) - len(size_operands(op))]
            op.properties = {k: x for k, x in op.properties.items() if not k.startswith("known_")}
            rewriting.replace(op, rewriting.rebuild(op, operands, op.result_types, twin).results)
    remove_dead_code(body)
    return copy.part(copy.ops, copy.results)
