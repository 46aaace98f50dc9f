"""Prints kernel IR as Python, in the language of `language.py`."""

from collections import Counter
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from xdsl.ir import Attribute, Block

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
_LONGEST_INLINE = 60
_printed = WeakKeyDictionary[func.Function, list[str]]()  # helpers, which many kernels share


class _Text(NamedTuple):
    full: str
    short: str  # enough beside a typed vector: without a splat, or the type of a literal
    is_compound: bool = False  # needs parentheses inside an operator

    @staticmethod
    def of(text: str, is_compound: bool = False) -> "_Text":
        return _Text(text, text, is_compound)


def kernel_source(entry: func.Function, name: str) -> str:
    """The kernel under `name`, after the helpers that it needs."""
    return "\n\n".join([*_helpers(entry), _Printer().function(entry, name)])


def _helpers(function: func.Function) -> dict[str, None]:
    """The texts of all that it calls, each after those that it calls in turn."""
    callees = {op.function: None for op in walk(function) if isinstance(op, kernel.Call)}
    for callee in callees:
        if callee not in _printed:
            _printed[callee] = [*_helpers(callee), _Printer().function(callee, callee.sym_name)]
    return {text: None for callee in callees for text in _printed[callee]}


def _annotation(type: Attribute) -> str:
    if isinstance(type, VectorType):
        return f"vector({type.element}, {type.lanes})"
    return f"pointer({type.data})" if isinstance(type, kernel.PointerType) else str(type)


def _literal(number: NumberAttr) -> _Text:
    element, value = number.element, number.value
    if element is BOOL or element is INDEX:
        return _Text.of(str(value))
    if element.is_float and element.bits >= 32 and np.isfinite(value):
        digits = (
            str(value) if element.dtype.type(float(str(value))) == value else repr(float(value))
        )
        return _Text(f"{element}({digits})", digits)
    signed = int.from_bytes(
        number.data[0], "little", signed=element.bits == 64 or element.kind == "i"
    )
    if element.is_float or element.bits < 8:
        return _Text.of(f"as_{element}(i{8 * element.bytes}({signed:#x}))")
    return _Text(f"{element}({signed})", str(signed))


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
        decorator = "subroutine" if isinstance(op, kernel.Func) and not op.inline else "function"
        self._lines += [f"@{decorator}", f"def {name}({parameters}) -> {result}:"]
        self._block(op.body, 1)
        return "\n".join(self._lines) + "\n"

    def _name(self, value: Value) -> str:
        stem = value.name_hint or "v"
        name = f"{stem}_{self._taken[stem]}" if self._taken[stem] else stem
        name = name if value.name_hint else f"v{self._taken[stem]}"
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
                bounds = uses if uses[2] != "1" else uses[uses[0] == "0" : 2]
                self._line(
                    depth, f"for {self._name(op.body.args[0])} in range({', '.join(bounds)}):"
                )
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
                self._line(depth, f"{op.callee}({', '.join(uses)})")
            case kernel.Store() | kernel.Prefetch():
                name = "masked_" * (len(uses) == 4) + op.name.removeprefix("kernel.")
                self._line(depth, f"{name}({', '.join(uses)})")
            case _:
                raise op.error("cannot be emitted for the cpu")

    def _value(self, op: Op, depth: int) -> None:
        """Prints an assignment, unless the value reads better inside the one op that uses it."""
        text = self._texts[op.result] = self._expression(op)
        source = op.value.owner if isinstance(op, kernel.Splat) else op
        is_trivial = isinstance(source, arith.Constant)
        is_short = (
            op.result.has_one_use()
            and not op.result.name_hint
            and len(text.full) <= _LONGEST_INLINE
        )
        if not (is_trivial or (is_short and _nothing_written_before_use(op))):
            self._line(depth, f"{self._name(op.result)} = {text.full}")

    def _expression(self, op: Op) -> _Text:
        uses = list(map(self._use, op.operands))
        match op:
            case arith.Constant(value=NumberAttr() as number):
                return _literal(number)
            case arith.Arithmetic(primitive="convert" | "bitcast"):
                return _Text.of(
                    f"{'as_' * (op.primitive == 'bitcast')}{op.element_type}({uses[0]})"
                )
            case arith.Arithmetic():
                return self._arithmetic(op)
            case kernel.Get():
                return _Text.of(uses[0])
            case kernel.Splat():
                scalar = self._texts[op.value]
                return _Text(f"splat({scalar.full}, {lanes_of(op.result)})", *scalar[1:])
            case kernel.LaneNumbers():
                numbers = f"lane_numbers({lanes_of(op.result)})"
                return _Text.of(
                    numbers if op.element_type is INDEX else f"{op.element_type}({numbers})"
                )
            case kernel.Shuffle():
                return _Text.of(f'shuffle({uses[0]}, {uses[1]}, "{" ".join(map(str, op.lanes))}")')
            case kernel.Load():
                arguments = ", ".join([*uses[:2], str(lanes_of(op.result)), *uses[2:]])
                return _Text.of(f"{'masked_' * len(op.mask)}load({arguments})")
            case kernel.Offset():
                moved = uses[0] if uses[1] == "0" else f"advance({uses[0]}, {uses[1]})"
                is_cast = op.result.type != op.pointer.type
                return _Text.of(f"{kernel.pointee(op.result)}_at({moved})" if is_cast else moved)
            case kernel.Call():
                return _Text.of(f"{op.callee}({', '.join(uses)})")
        raise op.error("cannot be emitted for the cpu")

    def _arithmetic(self, op: arith.Arithmetic) -> _Text:
        texts = [self._texts[value] for value in op.arguments]
        first = int(op.primitive == "select")
        # One operand in full gives the type and the lanes.
        typed = min(range(first, len(texts)), key=lambda n: texts[n].full != texts[n].short)
        operands = [text.full if n == typed else text.short for n, text in enumerate(texts)]
        symbol = "/" if op.name == "arith.divf" else OPERATORS.get(op.primitive)
        if not symbol:
            return _Text.of(
                f"{FUNCTION_NAMES.get(op.primitive, op.primitive)}({', '.join(operands)})"
            )
        enclosed = (
            f"({x})" if text.is_compound else x for x, text in zip(operands, texts, strict=True)
        )
        return _Text.of(f" {symbol} ".join(enclosed), is_compound=True)


def _nothing_written_before_use(op: Op) -> bool:
    user, following = op.result.get_user_of_unique_use(), op.next_op
    while following is not user:
        if following is None or not following.results or isinstance(following, kernel.Variable):
            return False
        following = following.next_op
    return True
