"""An example is a program, its arguments and its results. `spec/ops/README.md` has the notation."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import Any

import numpy as np

import refc
from refc.cli.values import read_value, spell_value
from refc.elements import Array

_SCALAR = re.compile(r"(\S+) : (\S+)")
_TENSOR = re.compile(r"((?:\d+x)*)([\w<>]+)=(.*)")
_TOSA_SHAPE = re.compile(r"!tosa\.shape<(\d+)>=(.*)")
_WHOLE_FORM = re.compile(r"\bR\b|%")


@dataclass(frozen=True)
class Value:
    name: str
    type: str
    array: Array

    @staticmethod
    def read(name: str, text: str, is_stacked: bool = False) -> "Value":
        """Reads a value. A stacked one has a row for each rank, which its type leaves out."""
        if match := _SCALAR.fullmatch(text):
            return Value(name, match[2], _array("", match[2], match[1]))
        if match := _TOSA_SHAPE.fullmatch(text):
            return Value(name, text.partition("=")[0], _array(f"{match[1]}x", "index", match[2]))
        if not (match := _TENSOR.fullmatch(text)):
            raise ValueError(f"{text} is not a value")
        sizes, element, elements = match.groups()
        declared = sizes.partition("x")[2] if is_stacked else sizes
        return Value(name, f"tensor<{declared}{element}>", _array(sizes, element, elements))

    def __str__(self) -> str:
        return f"{self.name} = {spell_value(self.array, 64).partition('=')[2]}"


def _array(sizes: str, element: str, elements: str) -> Array:
    if elements == "1..":
        count = math.prod(map(int, sizes.split("x")[:-1]))
        elements = " ".join(map(str, range(1, count + 1)))
    return np.asarray(read_value(f"{sizes}{element.replace('index', 'i64')}={elements}"))


@dataclass(frozen=True, eq=False)
class Example:
    code: str  # The code is a module, or the body of its function.
    arguments: Sequence[Value]
    results: Sequence[Value]
    parameters: Sequence[Value] = ()
    ranks: int = 1
    failure: str | None = None  # If the example fails, these are words of its error.

    @property
    def runs(self) -> bool:
        return bool(self.arguments or self.results)

    @property
    def program(self) -> str:
        if re.search(r"^ *(func\.func|kernel\.entry|kernel\.func) ", self.code, re.M):
            return self.code
        inputs = ", ".join(f"{x.name}: {x.type}" for x in self.arguments)
        returned = _typed(self.results) if self.results else ""
        body = indent(f"{self.code}\nfunc.return {returned}", "  ")
        function = f"func.func @main({inputs}) -> ({_types(self.results)}) {{\n{body}\n}}"
        if self.ranks == 1:
            return function
        return f"module attributes {{mhlo.num_replicas = {self.ranks} : i32}} {{\n{function}\n}}"

    def run(self, program: str | None = None) -> Sequence[Any]:
        """Runs the example, or else `program`, which is what some passes have made of it."""
        artifact = refc.compile_str(program or self.program, ["reference"])
        module = refc.load(artifact, parameters={x.name: x.array for x in self.parameters}, seed=0)
        return module.main.results(*(x.array for x in self.arguments))


def _names(values: Sequence[Value]) -> str:
    return ", ".join(value.name for value in values)


def _types(values: Sequence[Value]) -> str:
    return ", ".join(value.type for value in values)


def _typed(values: Sequence[Value]) -> str:
    return f"{_names(values)} : {_types(values)}"


def from_block(block: str) -> Example:
    ranks = re.search(r"^// on (\d+) ranks$", block, re.M)
    failure = re.search(r"^// fails with (.*)", block, re.M)

    def values(verb: str) -> list[Value]:
        found = re.findall(rf"^// {verb} (%?\w+) = (.*)", block, re.M)
        return [Value.read(name, text, bool(ranks)) for name, text in found]

    code = re.sub(r"^// (given|gives|parameter|on|fails) .*\n", "", block, flags=re.M).rstrip()
    count = int(ranks[1]) if ranks else 1
    given, gives, parameters = map(values, ("given", "gives", "parameter"))
    return Example(code, given, gives, parameters, count, failure[1] if failure else None)


def from_row(op: str, given: Sequence[str], gives: Sequence[str]) -> Example:
    """Makes an example of one op. The last of `given` may be attributes, or all after its name."""
    form, texts = "", list(given)
    if texts and (texts[-1].startswith(("{", ",")) or _WHOLE_FORM.search(texts[-1])):
        form = texts.pop()
    results = [Value.read(f"%{name}", text) for name, text in zip("rst", gives, strict=False)]
    if op.startswith("linalg.") and not texts[-1].startswith("outs "):
        texts.append(f"outs {gives[0].partition('=')[0]}=0")
    operands = [
        Value.read("%out" if text.startswith("outs ") else f"%{name}", text.removeprefix("outs "))
        for name, text in zip("abcdef", texts, strict=False)
    ]
    shapes = [x for x in operands if x.type.startswith("!tosa")]
    lines = [_constant_shape(shape) for shape in shapes]
    line = _spelled_out(op, form, operands, results)
    lines.append(f"{_names(results)} = {line}" if results else line)
    arguments = [x for x in operands if not x.type.startswith("!tosa")]
    return Example("\n".join(lines), arguments, results)


def _constant_shape(shape: Value) -> str:
    values = f"dense<{shape.array.tolist()}> : tensor<{shape.array.size}xindex>"
    return f"{shape.name} = tosa.const_shape {{values = {values}}} : () -> {shape.type}"


def _spelled_out(op: str, form: str, operands: Sequence[Value], results: Sequence[Value]) -> str:
    """Spells the op in its dialect's usual syntax, unless `form` has all that follows its name."""
    dialect, names = op.partition(".")[0], _names(operands)
    gives = _types(results) if len(results) == 1 else f"({_types(results)})"
    if _WHOLE_FORM.search(form):
        types = {x.name[1].upper(): x.type for x in operands} | {"R": gives}
        rest = re.sub(r"\b[A-FR]\b", lambda letter: types[letter[0]], form)
        return op + rest if rest.startswith("(") else f"{op} {rest}"
    attributes = f" {form}" if form.startswith("{") else form
    signature = f"({_types(operands)}) -> {gives}"
    if op.startswith("@"):
        return f"stablehlo.custom_call {op}({names}){attributes} : {signature}"
    if dialect == "linalg":
        ins, outs = _typed(operands[:-1]), _typed(operands[-1:])
        return f"{op}{attributes} ins({ins}) outs({outs}) -> {gives}"
    if dialect in ("mhlo", "tfl") or (dialect != "tosa" and form.startswith("{")):
        return f'"{op}"({names}){attributes} : {signature}'
    if dialect in ("arith", "math", "complex"):
        is_cast = dialect == "arith" and operands[0].type != gives
        signature = operands[0].type + (f" to {gives}" if is_cast else "")
    elif dialect == "chlo" and not op.startswith("chlo.broadcast_"):
        signature = f"{_types(operands)} -> {gives}"
    return f"{op} {names}{attributes} : {signature}"
