"""Spells MLIR text for the suite and the fuzzer, without using refc's own printer.

Ops are in the generic syntax, which every parser reads.
"""

from collections.abc import Iterable, Sequence
from textwrap import indent
from typing import Any

import numpy as np

from refc.elements import Array, describe

# Each SSA name comes with its type. Only the list of pairs can hold a name twice.
Values = dict[str, str] | list[tuple[str, str]]


def _each(values: Values, form: str) -> str:
    pairs = values.items() if isinstance(values, dict) else values
    return ", ".join(form.format(name=name, type=type) for name, type in pairs)


def _body(lines: Iterable[str], terminator: str, results: Values) -> str:
    end = f"{terminator} {_each(results, '{name}')} : {_each(results, '{type}')}"
    return indent("\n".join([*lines, end]), "  ")


def spelled(
    op: str, operands: Values, results: Values, attributes: str = "", regions: Sequence[str] = ()
) -> str:
    """Spells one op."""
    text = f'{_each(results, "{name}")} = "{op}"({_each(operands, "{name}")})'
    if regions:
        text += " (" + ", ".join(f"{{\n{region}\n}}" for region in regions) + ")"
    if attributes:
        text += f" {{{attributes}}}"
    return f"{text} : ({_each(operands, '{type}')}) -> ({_each(results, '{type}')})"


def region(parameters: Values, lines: Iterable[str], results: Values) -> str:
    label = f"^bb0({_each(parameters, '{name}: {type}')}):\n" if parameters else ""
    return label + _body(lines, "stablehlo.return", results)


def main_function(parameters: Values, lines: Iterable[str], results: Values) -> str:
    signature = f"({_each(parameters, '{name}: {type}')}) -> ({_each(results, '{type}')})"
    return f"func.func @main{signature} {{\n{_body(lines, 'return', results)}\n}}\n"


def type_of(array: Array) -> str:
    return f"tensor<{describe(array.shape, array.dtype)}>"


def dense(values: Sequence[Any]) -> str:
    array = np.array(values, np.int64)
    return f"dense<{array.tolist()}> : {type_of(array)}"


def named(**values: str | int | Iterable[int]) -> str:
    """Spells named attributes. An integer is an i64, and a string is already spelled."""

    def one(value: str | int | Iterable[int]) -> str:
        if isinstance(value, str | int):
            return value if isinstance(value, str) else f"{value} : i64"
        listed = ", ".join(map(str, value))
        return f"array<i64: {listed}>" if listed else "array<i64>"

    return ", ".join(f"{name} = {one(value)}" for name, value in values.items())


def record(name: str, **fields: int | Sequence[int]) -> str:
    """Spells an attribute such as `#stablehlo.gather<...>`, and leaves out its empty lists."""
    fields = {key: x for key, x in fields.items() if isinstance(x, int) or x}
    spelt = (f"{key} = {x if isinstance(x, int) else list(x)}" for key, x in fields.items())
    return f"#{name}<{', '.join(spelt)}>"
