"""The one interpreter loop. What an op computes is in its own `evaluate`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Block

from refc.dialects.core.grid import Process
from refc.dialects.core.op import Op, Value, captures, ops_of
from refc.dialects.core.types import ElementType, TensorType, compatible
from refc.elements import Array, describe
from refc.errors import ExecutionError


class Interpreter:
    """Holds the values of one call. Tensors and scalars are NumPy arrays."""

    # This makes an error of what an op leaves undefined, where it otherwise has a harmless result.
    refuses_undefined = False

    def __init__(self, process: Process | None = None) -> None:
        self.process = process  # This is its place in a grid, if it is one of several calls.
        self.globals: dict[Op, Any] = {}  # These are the globals that it has stored.
        self._values: dict[Value, Any] = {}
        self._plans: dict[Block, list[tuple[Op, list[Value]]]] = {}
        self._checks_shapes = True

    def __getitem__(self, value: Value) -> Any:
        return self._values[value]

    def __setitem__(self, value: Value, held: Any) -> None:
        self._values[value] = held

    def all(self, values: Iterable[Value]) -> list[Any]:
        return [self._values[value] for value in values]

    def ints(self, values: Iterable[Value]) -> list[int]:
        return [int(self._values[value]) for value in values]

    def require_equal(self, op: Op, *shapes: object) -> None:
        """Checks what dynamic dimensions hid from the verifier, where NumPy would broadcast."""
        if self._checks_shapes and len(set(shapes)) > 1:
            found = " and ".join(map(str, dict.fromkeys(shapes)))
            raise op.runtime_error(f"needs equal sizes, but has {found}")

    def run(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        """Runs a block, and returns what its terminator yields."""
        self._values.update(zip(block.args, arguments, strict=True))
        if block not in self._plans:
            self._plans[block] = _plan(block)
        with np.errstate(all="ignore"):
            for op, dying in self._plans[block]:
                if op.is_terminator:
                    return self.all(op.operands)
                self.step(op)
                for value in dying:
                    del self._values[value]
        return []

    def run_elementwise(self, block: Block, arguments: Sequence[Array]) -> list[Array]:
        """Runs a block that is written for scalars on whole arrays, position by position."""
        arguments = np.broadcast_arrays(*arguments)
        shape = arguments[0].shape
        if not all(op.is_terminator or op.is_elementwise for op in ops_of(block)):
            results = [np.empty(shape, t.element.dtype) for t in _yielded_types(block)]
            for index in np.ndindex(shape):
                values = self.run(block, [argument[(*index, ...)] for argument in arguments])
                for result, value in zip(results, values, strict=True):
                    result[index] = value
            return results
        outer, self._checks_shapes = self._checks_shapes, False
        try:
            return [np.broadcast_to(result, shape) for result in self.run(block, arguments)]
        finally:
            self._checks_shapes = outer

    def count_steps(self, count: int) -> None:
        """Reports the steps of a body that ran as one formula, for subclasses that count steps."""

    def step(self, op: Op) -> None:
        try:
            results = op.evaluate(self)
        except (ValueError, IndexError) as error:  # NumPy raises these if dynamic sizes do not fit.
            raise op.runtime_error(f"failed: {error}") from error
        if op.result_count == 1:
            results = [results]
        for result, value in zip(op.results, results or (), strict=True):
            if isinstance(type := result.type, TensorType):
                value = np.asarray(value)
                assert value.dtype == type.element.dtype, (op.name, value.dtype)
                if self._checks_shapes and not compatible(value.shape, type.shape):
                    found = describe(value.shape, value.dtype)
                    raise op.runtime_error(f"gives {found}, not {type}")
                if self._checks_shapes and type.bounds:
                    require_within_bounds(value, type, op.name, op.where)
            self._values[result] = value


def require_within_bounds(array: Array, type: TensorType, what: str, where: str | None) -> None:
    for size, bound in zip(array.shape, type.bounds, strict=False):
        if bound is not None and size > bound:
            raise ExecutionError(f"{what} has a size of {size}, past its bound of {bound}", where)


def _yielded_types(block: Block) -> list[TensorType]:
    return [t for t in ops_of(block)[-1].operand_types if isinstance(t, TensorType)]


def _plan(block: Block) -> list[tuple[Op, list[Value]]]:
    """Pairs each op with the values that it is the last to use, so that they can be freed."""
    ops = ops_of(block)
    last_user: dict[Value, Op] = {}
    for op in ops:
        used = (*op.operands, *(captures(op) if op.regions else ()))
        last_user.update((value, op) for value in used if value in last_user)
        # Scalars stay, since one may be the size of a tensor that lives on.
        last_user.update((r, op) for r in op.results if not isinstance(r.type, ElementType))
    dying: dict[Op, list[Value]] = {op: [] for op in ops}
    for value, op in last_user.items():
        dying[op].append(value)
    return list(dying.items())
