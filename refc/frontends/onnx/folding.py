"""Computes small tensors while the model is read, so that rules can use them as shapes.

ONNX has no type for sizes. An exporter computes them with tensor ops, and passes the result to an
op such as Reshape. Here the StableHLO of such a chain is evaluated on numbers and symbolic sizes:

    %s = Shape %x                            %n = tensor.dim %x, 0
    %n = Gather %s, [0]                ->    %y = dynamic_reshape %x, [%n, 12, 32]
    %y = Reshape %x, Concat(%n, [12, 32])

So no op needs a second rule for shapes. What depends on a tensor's data stays on the device, and
the host waits for it only if it is used as a size.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

import numpy as np
from xdsl.ir import Block

from refc.dialects import stablehlo
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op, Value, captures, ops_of
from refc.dialects.core.types import BOOL, I32, I64, INDEX, TensorType, element_of
from refc.dialects.scalar import expression
from refc.dialects.scalar.expression import Index, Scalar
from refc.dialects.upstream import tensor
from refc.elements import Array as Elements
from refc.errors import ExecutionError
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.arrays.core import make
from refc.frontends.arrays.sizes import index_of, size_of
from refc.frontends.onnx.algebra import Algebra
from refc.frontends.onnx.broadcasting import Broadcasting
from refc.lowering.analysis.constants import can_move

_MAX_ELEMENTS = 256  # A larger tensor is no shape. The compiler evaluates it later, if it can.
# The host computes in these types. It holds both kinds of integer as indices.
_ON_HOST = {BOOL: BOOL, I32: INDEX, I64: INDEX}
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "remainder", "maximum", "minimum", "negate")
_LOGIC = ("compare", "select", "and", "or", "xor", "not")
# Each of these only moves the elements of its first few operands. None stands for all of them.
_MOVED = {"concatenate": None, "pad": 2} | dict.fromkeys(
    ("reshape", "slice", "gather", "broadcast_in_dim", "transpose", "reverse"), 1
)


class FoldingProgram(xp.Program):
    """This is a program that knows the elements of its small tensors, where no data decide them.

    Known elements are an array of numbers, or an array of expressions if some are symbolic.
    """

    def __init__(self) -> None:
        super().__init__()
        self.algebra = Algebra()
        self._broadcasting = Broadcasting(self.algebra)
        self._expressions: dict[Value, Scalar] = {}
        self._elements: dict[Value, Elements | None] = {}

    def common_size(self, x: Index, y: Index) -> Index:
        return self._broadcasting.common_size(x, y)

    def may_stretch(self, size: Index, target: Index) -> bool:
        return self._broadcasting.may_stretch(size, target)

    @contextmanager
    def nested(self) -> Iterator[Block]:
        with self.algebra.scope(), super().nested() as block:
            yield block

    def emit(self, root: Scalar) -> Value:
        return super().emit(self.algebra.simplify(root))

    def emit_node(self, node: Scalar) -> Value:
        value = super().emit_node(node)
        self._expressions[value] = node
        return value

    def elements_of(self, value: Value) -> Elements | None:
        if isinstance(value.owner, stablehlo.Constant):
            return value.owner.value.array
        if value not in self._elements:
            self._elements[value] = self._evaluate(value) if _is_small(value) else None
        return self._elements[value]

    def _evaluate(self, value: Value) -> Elements | None:
        op = value.owner
        if isinstance(op, tensor.FromElements):
            listed = [self._as_index(self._expressions[x]) for x in op.operands]
            return _settled(np.array(listed, object), value)
        if not isinstance(op, Op) or not can_move(op) or captures(op):
            return None
        operands = []
        for operand in op.operands:
            if (elements := self.elements_of(operand)) is None:
                return None
            operands.append(elements)
        if all(x.dtype != object for x in operands):
            return _interpreted(op, operands, value)
        if element_of(value) not in _ON_HOST:
            return None
        scalars = self._on_expressions(op, operands)
        return None if scalars is None else _settled(scalars, value)

    def _as_index(self, x: Scalar) -> Scalar:
        """Undoes the conversion of a size to the element of a tensor."""
        is_converted = isinstance(x, expression.Apply) and x.primitive == "convert"
        return (
            x.args[0]
            if is_converted and x.args[0].type is INDEX
            else x.to(_ON_HOST.get(x.type, INDEX))
        )

    def _on_expressions(self, op: Op, operands: Sequence[Elements]) -> Elements | None:
        name = op.name.removeprefix("stablehlo.")
        if name in _MOVED:
            return _moved(op, operands, _MOVED[name])
        scalars = list(map(_as_expressions, operands, op.operands))
        if name == "convert":
            return _mapped(lambda x: _converted(x, op), scalars)
        if name in (*_ARITHMETIC, *_LOGIC) and isinstance(op, stablehlo.Elementwise):
            if name in ("and", "or", "xor", "not") and op.element_type is not BOOL:
                return None
            return _mapped(lambda *xs: self.algebra.simplify(op.formula(*xs)), scalars)
        if isinstance(op, stablehlo.Reduce) and op.type.count == 1 and len(operands) == 2:
            combine, *rest = ops_of(op.body)
            if isinstance(combine, stablehlo.Elementwise) and len(rest) == 1:
                total = reduce(combine.formula, scalars[0].flat, scalars[1].item())
                return np.array([self.algebra.simplify(total)], object)
        return None


def _is_small(value: Value) -> bool:
    type = value.type
    return isinstance(type, TensorType) and type.count is not None and type.count <= _MAX_ELEMENTS


def _interpreted(op: Op, operands: Sequence[Elements], result: Value) -> Elements | None:
    """Returns None for an op that fails, since a call may never reach it."""
    interpreter = Interpreter()
    for operand, elements in zip(op.operands, operands, strict=True):
        interpreter[operand] = elements
    try:
        with np.errstate(all="ignore"):
            interpreter.step(op)
    except ExecutionError:
        return None
    return np.asarray(interpreter[result])


def _moved(op: Op, operands: Sequence[Elements], count: int | None) -> Elements | None:
    """Runs the op on the positions of the elements, and then looks those up."""
    moved, others = operands[:count], operands[len(operands[:count]) :]
    if any(x.dtype == object for x in others):
        return None
    scalars = np.concatenate([x.ravel() for x in map(_as_expressions, moved, op.operands)])
    ends = np.cumsum([x.size for x in moved])
    interpreter = Interpreter()
    positions = [
        np.arange(end - x.size, end).reshape(x.shape) for x, end in zip(moved, ends, strict=True)
    ]
    for operand, elements in zip(op.operands, [*positions, *others], strict=True):
        interpreter[operand] = elements
    return np.take(scalars, np.ravel(op.evaluate(interpreter)))


def _mapped(function: Callable[..., Scalar], operands: Sequence[Elements]) -> Elements:
    return np.array([function(*xs) for xs in np.broadcast(*operands)], object)


def _converted(x: Scalar, op: Op) -> Scalar:
    """A number wraps as it would on the device. A symbolic size is taken to fit in i32."""
    return (x if x.known is None else x.to(op.element_type)).to(_ON_HOST[op.element_type])


def _as_expressions(elements: Elements, value: Value) -> Elements:
    if elements.dtype == object:
        return elements
    type = _ON_HOST[element_of(value)]
    scalars = [expression.constant(x, type) for x in elements.flat]
    return np.array(scalars, object).reshape(elements.shape)


def _settled(scalars: Elements, value: Value) -> Elements:
    """Gives expressions the shape of `value`, and makes numbers of them if none is symbolic."""
    assert isinstance(value.type, TensorType)
    known = [x.known for x in scalars.flat]
    elements = scalars if None in known else np.array(known).astype(element_of(value).dtype)
    return elements.reshape(value.type.static_shape)


def current() -> FoldingProgram:
    program = xp.current()
    assert isinstance(program, FoldingProgram)
    return program


def simplified(size: Size) -> Size:
    return (
        size_of(current().algebra.simplify(index_of(size)))
        if isinstance(size, xp.Symbolic)
        else size
    )


def folded(x: Array) -> Array:
    """Returns `x` with its sizes simplified, and written out if its elements are known."""
    x = x.with_shape([simplified(size) for size in x.shape])
    for size in x.shape:
        current().algebra.learn_size(index_of(size))
    elements = current().elements_of(x.value)
    if elements is None or isinstance(x.value.owner, stablehlo.Constant | tensor.FromElements):
        return x
    if elements.dtype != object:
        return xp.constant(elements, x.dtype)
    values = [current().emit(scalar.to(x.dtype)) for scalar in elements.flat]
    return make("tensor.from_elements", x.shape, x.dtype, elements=values)


def from_sizes(sizes: Sequence[Size]) -> Array:
    """Returns a vector of i64 that holds the sizes."""
    if xp.is_static(*sizes):
        return xp.constant(np.array(sizes, np.int64), I64)
    values = [current().emit(index_of(size).to(I64)) for size in sizes]
    return make("tensor.from_elements", [len(sizes)], I64, elements=values)


def constant_of(x: Array) -> Elements | None:
    """Returns the elements of `x` if they are the same in every call, and else None."""
    elements = current().elements_of(x.value)
    return None if elements is None or elements.dtype == object else elements


def ints_of(x: Array, what: str) -> list[int]:
    """Returns the elements of an operand that must be constant, such as the axes of a reduction."""
    if (elements := constant_of(x)) is None:
        raise xp.Unsupported(f"needs its {what} to be the same in every call")
    return [int(n) for n in elements.flat]


def sizes_of(x: Array) -> list[Size]:
    """Returns the elements of an integer operand, flattened, as numbers or symbolic sizes."""
    if (elements := current().elements_of(x.value)) is None:
        if not xp.is_static(*x.shape):
            raise xp.Unsupported("needs an operand whose length is the same in every call")
        flat = x.flatten()
        return [xp.as_size(xp.select(flat, 0, n)) for n in range(math.prod(x.shape))]
    return [size_of(n.to(INDEX)) if isinstance(n, Scalar) else int(n) for n in elements.flat]
