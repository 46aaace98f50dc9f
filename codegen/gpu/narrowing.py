"""This module finds the kernels whose indices can have 32 bits, which a GPU computes faster.

Sums and products may wrap, since an address that is used is right in the end. An index must fit
where its true value matters: where it is compared, divided, converted or bounds a loop. So must
an address, unless every buffer is known to be small.
"""

import math
import operator
from collections.abc import Callable, Sequence

from refc.codegen.gpu.needs import helpers_of
from refc.dialects import flow, kernel
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.op import Op, Value, walk, yielded
from refc.dialects.core.types import I32, INDEX, TensorType, element_of
from refc.dialects.kernel import workgroup
from refc.dialects.upstream import arith
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.func import Function

Range = tuple[float, float]
_UNKNOWN = -math.inf, math.inf
_WRAPPING = ("add", "sub", "mul", "select", "and", "or", "xor")


def fits_32_bits(
    executable: flow.Executable, entry: kernel.Entry, plan: Function, trusts_unknown: bool
) -> bool:
    """Returns whether 32-bit indices change no result.

    With `trusts_unknown`, what depends on dynamic sizes or on i32 data is taken to fit.
    """
    if kernel.PointerType(INDEX) in entry.body.arg_types:  # In a tensor, an index has 64 bits.
        return False
    ranges = _Ranges(trusts_unknown)
    tasks, scratch, rounds = (expression_of(value).known for value in yielded(plan.body))
    tensors = [*executable.body.args, *yielded(executable.body)]
    counts = [scratch, *(x.type.count for x in tensors if isinstance(x.type, TensorType))]
    is_small = all(count is not None and count <= I32.limits[1] for count in counts)
    ranges.known[entry.body.args[0]] = 0, (tasks or math.inf) - 1
    ranges.known[entry.body.args[2]] = 0, (rounds or math.inf) - 1
    for op in (op for function in (entry, *helpers_of(entry)) for op in walk(function)):
        ranges.learn(op, entry.threads)
        if not all(ranges.fits(x) for x in _observed(op, is_small) if x.type is INDEX):
            return False
    return True


def _observed(op: Op, has_small_buffers: bool) -> Sequence[Value]:
    match op:
        case kernel.Load() | kernel.Store() | workgroup.Atomic() if has_small_buffers:
            return op.operands[2:]  # These follow the pointer and the offset.
        case arith.Arithmetic() if op.primitive in _WRAPPING:
            return ()
        case arith.Arithmetic(primitive="convert") if op.element_type.is_integer:
            return op.operands if op.element_type.bits > 32 else ()
        case kernel.For():
            return *op.operands, *op.body.args
        case kernel.Variable() | kernel.Set():
            return ()
    return op.operands


class _Ranges:
    def __init__(self, trusts_unknown: bool) -> None:
        self.known: dict[Value, Range] = {}
        self._trusts_unknown = trusts_unknown

    def fits(self, value: Value) -> bool:
        least, greatest = I32.limits
        return all(
            least <= bound <= greatest or (self._trusts_unknown and math.isinf(bound))
            for bound in self.known.get(value, _UNKNOWN)
        )

    def learn(self, op: Op, threads: int) -> None:
        operands = [self.known.get(value, _UNKNOWN) for value in op.operands]
        match op:
            case arith.Constant(value=NumberAttr() as number) if number.element.is_integer:
                self.known[op.result] = int(number.value), int(number.value)
            case workgroup.Thread():
                self.known[op.result] = 0, threads - 1
            case kernel.For():  # The counter passes its end by a step.
                self.known[op.body.args[0]] = operands[0][0], operands[1][1] + operands[2][1]
            case arith.Arithmetic(primitive="convert") if op.result.type is INDEX:
                source = element_of(op.operands[0])
                is_trusted = self._trusts_unknown and source is I32
                limits = INDEX.limits if source.is_float else source.limits
                self.known[op.result] = _UNKNOWN if is_trusted else limits
            case arith.Arithmetic() if op.result.type is INDEX:
                self.known[op.result] = _range_of(op.primitive, *operands[-2:])


def _corners(combine: Callable[[float, float], float], x: Range, y: Range) -> Range:
    values = [combine(a, b) for a in x for b in y]
    return _UNKNOWN if any(map(math.isnan, values)) else (min(values), max(values))


def _range_of(primitive: str, x: Range, y: Range = _UNKNOWN) -> Range:
    match primitive:
        case "add" | "sub" | "mul":
            return _corners(getattr(operator, primitive), x, y)
        case "min" | "max":
            return _corners(min if primitive == "min" else max, x, y)
        case "select":
            return min(x[0], y[0]), max(x[1], y[1])
        case "div" if y[0] > 0:
            return min(x[0] / y[0], 0), max(x[1] / y[0], 0)
        case "rem" if y[0] > 0:
            return 0 if x[0] >= 0 else 1 - y[1], y[1] - 1
        case "and" | "or" | "xor" if min(x[0], y[0]) >= 0:
            return 0, 2 * max(x[1], y[1])
    return _UNKNOWN
