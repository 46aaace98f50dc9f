"""Cuts one dispatch out as a program of its own, with the operands that it had in a real call.

The search compiles and times many candidates, and doing so for one dispatch is much quicker than
for the whole program.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import flow, stream
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.op import Op, Value, ops_of, walk, yielded
from refc.dialects.core.types import (
    INDEX,
    ElementType,
    TensorType,
    element_of,
    tensor_type,
    type_of,
)
from refc.dialects.iree import parameters
from refc.dialects.scalar.expression import captured, constant, substitute
from refc.dialects.upstream import arith, func
from refc.dialects.upstream.tensor import sizes_of
from refc.elements import Array
from refc.lowering.pipeline import PIPELINE
from refc.lowering.stream.pack_weights import encoded_arguments
from refc.profiling.timing import Timed
from refc.runtime.gpu.device import Address
from refc.runtime.instrumentation import Run, as_address


class Isolated(NamedTuple):
    module: ModuleOp  # The module holds stream IR.
    inputs: list[Array]
    # These are the sizes in bytes of the results that the dispatch writes from scratch. The list is
    # empty if it updates its results in place.
    result_bytes: list[int]


class _Sizes:
    """Computes the static sizes of an executable's tensors from the values of its scalars."""

    def __init__(self, executable: flow.Executable, scalars: Sequence[int]) -> None:
        arguments, ops = executable.body.args, ops_of(executable.body)
        self._tied = {op.source: op.result for op in ops if isinstance(op, flow.TieShape)}
        self._known = {
            captured(argument): constant(value, element_of(argument))
            for argument, value in zip(arguments, scalars, strict=False)
        }

    def type_of(self, value: Value) -> TensorType:
        sizes = substitute(sizes_of(self._tied.get(value, value)), self._known)
        return tensor_type((size.known for size in sizes), element_of(value))

    def bytes_of(self, value: Value) -> int:
        return math.prod(self.type_of(value).static_shape) * element_of(value).bytes


def isolate(module: ModuleOp, executable: flow.Executable, program: Timed) -> Isolated | None:
    """Isolates the largest run of `executable` in the next call of `program`, which runs `module`.

    Returns None if that call never reaches the dispatch.
    """
    name, arguments = executable.sym_name, executable.body.args
    dispatches = (op for op in walk(module) if isinstance(op, stream.CmdDispatch))
    dispatch = next(op for op in dispatches if op.callee == name)
    # Weights stay constants, since how they are packed is part of the schedule.
    weights = {n: dispatch.operands[n].owner for n in encoded_arguments(module)[name]}
    largest, arrays = list[Run](), dict[int, Array]()

    def capture(run: Run, buffers: list[Address | int]) -> None:
        if run.name == name and all(run.bytes > other.bytes for other in largest):
            largest[:], sizes = [run], _Sizes(executable, run.scalars)
            for n, buffer in zip(range(len(run.scalars), len(arguments)), buffers, strict=False):
                if n not in weights:
                    type, size = sizes.type_of(arguments[n]), sizes.bytes_of(arguments[n])
                    arrays[n] = as_address(buffer, size).read(type.static_shape, type.element.dtype)

    program.results(capture)
    if not largest:
        return None
    sizes = _Sizes(executable, largest[0].scalars)
    main = _MainBuilder(executable, sizes, [sizes.type_of(arguments[n]) for n in arrays])
    given = dict[int, Value](zip(arrays, main.block.args, strict=True))
    for n, weight in weights.items():
        assert isinstance(weight, stream.Constant)
        given[n] = main.add(parameters.Constant.of(weight.value))
    alone = main.finish(largest[0].scalars, [given[n] for n in sorted(given)], dispatch)
    results = [] if dispatch.updates else yielded(executable.body)
    return Isolated(alone, list(arrays.values()), list(map(sizes.bytes_of, results)))


class _MainBuilder:
    """Builds a function of flow IR that holds a single dispatch."""

    def __init__(
        self, executable: flow.Executable, sizes: _Sizes, inputs: list[TensorType]
    ) -> None:
        self._executable, self._sizes, self.block = executable, sizes, Block(arg_types=inputs)

    def add(self, op: Op) -> Value:
        op.location = self._executable.location
        self.block.add_op(op)
        return op.result

    def _scalar(self, value: int, type: ElementType) -> Value:
        return self.add(arith.Constant.of(NumberAttr.of(value, type)))

    def _dynamic_sizes(self, inside: Value) -> list[Value]:
        pairs = zip(self._sizes.type_of(inside).static_shape, type_of(inside).shape, strict=True)
        return [self._scalar(size, INDEX) for size, declared in pairs if declared is None]

    def finish(
        self, scalars: Sequence[int], tensors: list[Value], like: stream.CmdDispatch
    ) -> ModuleOp:
        executable, count = self._executable, len(scalars)
        arguments, results = executable.body.args, yielded(executable.body)
        operands = [
            self.add(flow.Reshape.build(x.type, source=tensor, sizes=self._dynamic_sizes(x)))
            for x, tensor in zip(arguments[count:], tensors, strict=True)
        ]
        dispatch = flow.Dispatch.build(
            *executable.outputs,
            callee=executable.sym_name,
            scalars=list(map(self._scalar, scalars, map(element_of, arguments))),
            ins=operands[: len(like.ins)],
            outs=operands[len(like.ins) :],
            sizes=[size for result in results for size in self._dynamic_sizes(result)],
        )
        self.add(dispatch)
        self.block.add_op(func.Return.build(values=dispatch.results))
        main = func.Func.define(f"{executable.sym_name}_alone", self.block)
        module = ModuleOp([executable.clone(), main])
        for step in PIPELINE:
            if step.phase == "stream":
                step.function(module)
        return module
