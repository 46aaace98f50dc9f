"""Commands that check a call's arrays and find their bytes, ten times sooner than Python would.

They run before the function's own, and read the objects as a C extension does: a tuple as
`PyTuple_GET_ITEM`, and an array as `PyArray_DATA` and its kin. NumPy keeps that layout stable.
"""

import math
from typing import Any

import numpy as np

from refc.abi.commands import ADD, AND, EQ, LOAD, AskUnless
from refc.abi.encoder import Encoder
from refc.abi.plan import Plan
from refc.abi.requests import Hook
from refc.abi.signatures import TensorSpec
from refc.runtime.runner import Unprepared

_WORD, _INT = 8, 4
_TYPE = object.__basicsize__ - _WORD  # The header of every object ends with its type.
ITEMS = tuple.__basicsize__
DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = (
    object.__basicsize__ + _WORD * field for field in range(7)
)
_CONTIGUOUS = 0x0001


def _refuse(registers: Any) -> None:
    raise Unprepared


class Prologue(Encoder):
    """Appends itself to a plan. A call sets the register `arrays`, and begins at `start`."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.start, self.arrays, self.preallocated = self.position, self.register(), set[int]()
        self._spare = self.register()

    def _apply(self, opcode: int, register: int, number: int) -> int:
        return self.compute(opcode, register, self.constant(number), into=self._spare)

    def _load(self, result: int, base: int, offset: int, width: int = _WORD) -> int:
        address = self._apply(ADD, base, offset) if offset else base
        return self.compute(LOAD, address, self.constant(width), into=result)


class ArrayPrologue(Prologue):
    """`arrays` holds the `id` of a tuple of the call's inputs and outputs.

    Of the outputs, only those at the positions `preallocated` are read.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._array, self._shape = self.register(), self.register()
        self._refusal, arguments = self.add_request(Hook(_refuse)), plan.signature.arguments
        for position, place in enumerate(plan.inputs):
            self._select(position)
            if position < len(arguments):  # Globals and a region's inputs need no check.
                self._check(arguments[position])
            self._load(place.address, self._array, DATA)
            for dimension, register in place.sizes:
                self._load(self._shape, self._array, _SHAPE)
                self._load(register, self._shape, _WORD * dimension)
        for position, (shape, dtype) in enumerate(plan.signature.outputs):
            request = plan.allocation_of(plan.outputs[position])
            # Even with a static shape, the size may be computed, and checked only later.
            size = math.prod(n or 0 for n in shape) * dtype.itemsize
            if 0 < size == plan.registers[request.size] and request.donor is None:
                self._select(len(plan.inputs) + position)
                self._load(request.address, self._array, DATA)
                plan.registers[request.is_served] = 1
                self.preallocated.add(position)
        self.jump(0)

    def _select(self, position: int) -> None:
        self._load(self._array, self.arrays, ITEMS + _WORD * position)

    def _check(self, spec: TensorSpec) -> None:
        """Refuses the selected array unless kernels can take it as it is."""
        array, spare = self._array, self._spare
        self._require(self._load(spare, array, _TYPE), id(np.ndarray))
        self._require(self._load(spare, array, _DTYPE), id(spec.dtype))
        self._require(self._load(spare, array, _RANK, _INT), len(spec.shape))
        flags = self._load(spare, array, _FLAGS, _INT)
        self._require(self._apply(AND, flags, _CONTIGUOUS), _CONTIGUOUS)
        self._load(self._shape, array, _SHAPE)
        for dimension, size in enumerate(spec.shape):
            if size is not None:
                self._require(self._load(spare, self._shape, _WORD * dimension), size)

    def _require(self, register: int, number: int) -> None:
        self.emit(AskUnless(self._apply(EQ, register, number), self._refusal))


class TablePrologue(Prologue):
    """`arrays` holds the address of a call's `Tables`, whose buffers need no check."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        inputs, outputs, offset = (
            self._load(self.register(), self.arrays, _WORD * field) for field in range(3)
        )
        results = list(map(plan.allocation_of, plan.outputs))
        addresses = [x.address for x in plan.inputs], [x.address for x in results]
        for table, registers in zip((inputs, outputs), addresses, strict=True):
            for position, register in enumerate(registers):
                self._load(self._spare, table, _WORD * position)
                self.compute(ADD, self._spare, offset, into=self._spare)
                self._load(register, self._spare, 0)
        for request in results:
            plan.registers[request.is_served] = 1
        self.jump(0)
