"""This module prints kernel IR as Python, in the language that `language.py` defines."""

from collections import Counter
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from xdsl.ir import Attribute, Block

from refc.abi.dots import DOTS
from refc.dialects import kernel
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.op import Op, Value, ops_of, walk
from refc.dialects.core.types import BOOL, INDEX, VectorType, lanes_of
from refc.dialects.upstream import arith, func

OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip
FUNCTION_NAMES = {"max": "maximum", "min": "minimum", "abs": "absolute", "neg": "negative"}
_LONGEST_INLINE = 60  # An expression of more characters gets a line and a name of its own.
_printed = WeakKeyDictionary[func.Function, list[str]]()  # Many kernels share these helpers.


class _Text(NamedTuple):
    """A value's text. Beside a typed vector, `short` will do: it omits splats and types."""

    full: str
    short: str
    is_compound: bool = False  # It needs parentheses inside an operator.

    @staticmethod
    def of(text: str, is_compound: bool = False) -> "_Text":
        return _Text(text, text, is_compound)


def kernel_source(entry: func.Function, name: str) -> str:
    """Returns the kernel as a function called `name`, after the helpers that it needs."""
    return "\n\n".join([*_helpers(entry), _Printer().function(entry, name)])


def _helpers(function: func.Function) -> dict[str, None]:
    """Returns the texts of all that a function calls, each after its own callees."""
    callees = {op.function: None for op in walk(function) if isinstance(op, kernel.Call)}
    for callee in callees:
        if callee not in _printed:
            _printed[callee] = [*_helpers(callee), _Printer().function(callee, callee.sym_name)]
    return {text: None for callee in callees for text in _printed[callee]}


def _call(function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(str, arguments))})"


def _annotation(type: Attribute) -> str:
    if isinstance(type, VectorType):
        return f"vector({type.element}, {type.lanes})"
    return f"pointer({type.data})" if isinstance(type, kernel.PointerType) else str(type)


def _literal(number: NumberAttr) -> _Text:
    element, value = number.element, number.value
    if element is BOOL or element is INDEX:
        return _Text.of(str(value))
    if element.is_float and element.bits >= 32 and np.isfinite(value):
        shortest = str(value)  # Python reads it as an f64, so an f32 could be rounded twice.
        digits = shortest if element.dtype.type(float(shortest)) == value else repr(float(value))
        return _Text(f"{element}({digits})", digits)
    is_signed = element.bits == 64 or element.kind == "i"
    integer = int.from_bytes(number.data[0], "little", signed=is_signed)
    if element.is_float or element.bits < 8:
        return _Text.of(f"as_{element}(i{8 * element.bytes}({integer:#x}))")
    return _Text(f"{element}({integer})", str(integer))


class _Printer:
    def __init__(self) -> None:
        self._texts: dict[Value, _Text] = {}
        self._taken: Counter[str] = Counter()
        self._lines: list[str] = []

    def function(self, op: func.Function, name: str) -> str:
        parameters = ", ".join(
            f"{self._name(arg)}: {_annotation(arg.type)}" for arg in op.body.args
        )
        result = _annotation(op.outputs[0]) if op.outputs else None
        decorator = "function"
        if isinstance(op, kernel.Func) and not op.inline:
            decorator = "shared" if op.shared else "subroutine"
        self._lines += [f"@{decorator}", f"def {name}({parameters}) -> {result}:"]
        self._block(op.body, 1)
        return "\n".join(self._lines) + "\n"

    def _name(self, value: Value) -> str:
        number = self._taken[stem := value.name_hint or "v"]
        name = f"{stem}_{number}".removesuffix("_0") if value.name_hint else f"v{number}"
        self._taken[stem] += 1
        self._texts[value] = _Text.of(name)
        return name

    def _use(self, value: Value) -> str:
        return self._texts[value].full

    def _block(self, block: Block, depth: int) -> None:
        start = len(self._lines)
        for op in ops_of(block):
            if op.results and not isinstance(op, kernel.Variable):
                self._value(op, depth)
            else:
                self._statement(op, depth)
        if len(self._lines) == start:
            self._line(depth, "pass")

    def _line(self, depth: int, text: str) -> None:
        self._lines.append("    " * depth + text)

    def _statement(self, op: Op, depth: int) -> None:
        uses = list(map(self._use, op.operands))
        match op:
            case kernel.For():
                start, stop, step = uses
                bounds = ", ".join(uses) if step != "1" else f"{start}, {stop}".removeprefix("0, ")
                self._line(depth, f"for {self._name(op.body.args[0])} in range({bounds}):")
                self._block(op.body, depth + 1)
            case kernel.If():
                self._line(depth, f"if {uses[0]}:")
                self._block(op.body, depth + 1)
            case kernel.While():
                self._line(depth, "while True:")
                self._block(op.test, depth + 1)
                self._block(op.body, depth + 1)
            case kernel.Condition():
                self._line(depth, f"if not {uses[0]}:")
                self._line(depth + 1, "break")
            case kernel.Variable():
                self._line(depth, f"{self._name(op.result)} = {uses[0]}")
            case kernel.Set():
                self._line(depth, f"{uses[0]} = {uses[1]}")
            case func.Return():
                if uses:
                    self._line(depth, f"return {uses[0]}")
            case kernel.Call():
                self._line(depth, _call(op.callee, *uses))
            case kernel.Store():
                self._line(depth, _call("masked_store" if op.mask else "store", *uses))
            case kernel.Prefetch():
                self._line(depth, _call("prefetch", *uses))
            case _:
                raise op.error("cannot be emitted for the cpu")

    def _value(self, op: Op, depth: int) -> None:
        """Prints an assignment, unless the value reads better inside the one op that uses it."""
        text = self._texts[op.result] = self._expression(op)
        source = op.value.owner if isinstance(op, kernel.Splat) else op
        is_trivial = isinstance(source, arith.Constant)
        is_short = len(text.full) <= _LONGEST_INLINE and not op.result.name_hint
        if not (
            is_trivial or (is_short and op.result.has_one_use() and _nothing_written_before_use(op))
        ):
            self._line(depth, f"{self._name(op.result)} = {text.full}")

    def _expression(self, op: Op) -> _Text:
        match op:
            case arith.Constant(value=NumberAttr() as number):
                return _literal(number)
            case arith.Arithmetic() if op.primitive not in ("convert", "bitcast"):
                return self._arithmetic(op)
            case kernel.Splat():
                scalar = self._texts[op.value]
                return scalar._replace(full=_call("splat", scalar.full, lanes_of(op.result)))
        return _Text.of(_primary(op, list(map(self._use, op.operands))))

    def _arithmetic(self, op: arith.Arithmetic) -> _Text:
        texts = [self._texts[value] for value in op.arguments]
        first = 1 if op.primitive == "select" else 0
        # One operand in full gives the type and the lanes.
        typed = min(range(first, len(texts)), key=lambda n: texts[n].full != texts[n].short)
        operands = [text.full if n == typed else text.short for n, text in enumerate(texts)]
        symbol = "/" if op.name == "arith.divf" else OPERATORS.get(op.primitive)
        if not symbol:
            return _Text.of(_call(FUNCTION_NAMES.get(op.primitive, op.primitive), *operands))
        pairs = zip(operands, texts, strict=True)
        enclosed = (f"({operand})" if text.is_compound else operand for operand, text in pairs)
        return _Text.of(f" {symbol} ".join(enclosed), is_compound=True)


def _primary(op: Op, uses: list[str]) -> str:
    """Returns the text of an op that is a name or a call, and so never needs parentheses."""
    match op:
        case arith.Arithmetic(primitive="convert"):
            return _call(str(op.element_type), *uses)
        case arith.Arithmetic(primitive="bitcast"):
            return _call(f"as_{op.element_type}", *uses)
        case kernel.Get():
            return uses[0]
        case kernel.LaneNumbers():
            numbers = _call("lane_numbers", lanes_of(op.result))
            return numbers if op.element_type is INDEX else _call(str(op.element_type), numbers)
        case kernel.Shuffle():
            return _call("shuffle", *uses, f'"{" ".join(map(str, op.lanes))}"')
        case kernel.Dot():
            return _call("dot", *uses, f'"{DOTS[op.instruction].name}"')
        case kernel.Load():
            pointer, offset, *mask = uses
            name = "masked_load" if mask else "load"
            return _call(name, pointer, offset, lanes_of(op.result), *mask)
        case kernel.Offset():
            moved = uses[0] if uses[1] == "0" else _call("advance", *uses)
            is_cast = op.result.type != op.pointer.type
            return _call(f"{kernel.pointee(op.result)}_at", moved) if is_cast else moved
        case kernel.Address():
            return _call("address_of", *uses)
        case kernel.Pointer():
            return _call(f"{kernel.pointee(op.result)}_at", *uses)
        case kernel.Call():
            return _call(op.callee, *uses)
    raise op.error("cannot be emitted for the cpu")


def _nothing_written_before_use(op: Op) -> bool:
    user, following = op.result.get_user_of_unique_use(), op.next_op
    while following is not user:
        if following is None or not following.results or isinstance(following, kernel.Variable):
            return False
        following = following.next_op
    return True
