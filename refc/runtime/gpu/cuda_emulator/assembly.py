"""This module rewrites the inline PTX in CUDA source as calls of C++ models.

    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));

becomes a block that takes the bits of `x`, runs the line that instructions.py gives, and sets `y`.
Every line of the source keeps its number.
"""

import json
import re
from collections.abc import Iterator

from refc.runtime.gpu.cuda_emulator.instructions import model_of

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT = r"//[^\n]*|/\*.*?\*/"
_START = re.compile(
    rf"{_COMMENT}|{_STRING}|(?P<asm>\b(?:asm|__asm__)\s*(?:volatile|__volatile__)?\s*\()", re.S
)
_TOKEN = re.compile(rf"{_COMMENT}|{_STRING}|\w+|.", re.S)

# Each constraint turns a value into a register's bits, and those into a value again.
_CONVERSIONS = {
    "h": ("(unsigned short)({})", "(unsigned short){}"),
    "r": ("(unsigned)({})", "(unsigned){}"),
    "l": ("(emulator::Word)({})", "{}"),
    "n": ("(emulator::Word)({})", "{}"),
    "f": ("__float_as_uint({})", "__uint_as_float({})"),
    "d": ("(emulator::Word)__double_as_longlong({})", "__longlong_as_double({})"),
}


class _Refused(Exception):
    pass


class _Models:
    """The models' functions, in the emulator's namespace, where the source can hide no name."""

    def __init__(self, capability: int) -> None:
        self.capability, self._names = capability, dict[str, str]()

    def name_for(self, code: str) -> str:
        return "emulator::" + self._names.setdefault(code, f"model_{len(self._names)}")

    def definitions(self) -> str:
        head = "__attribute__((always_inline)) static inline void"
        lines = (f"{head} {x}(Word* r, int line) {{ {code}; }}" for code, x in self._names.items())
        return "\n".join(["namespace emulator {", *lines, "}\n"])


def without_assembly(source: str, capability: int) -> tuple[str, str]:
    """Returns the definitions of the models that the source uses, and the new source."""
    pieces, copied, models = [], 0, _Models(capability)
    for start in _START.finditer(source):
        if start["asm"]:
            sections, stop = _sections(source, start.end())
            try:
                code = _statement(sections, models)
            except _Refused as refusal:
                code = _refusal(str(refusal), start.start())
            newlines = "\n" * source.count("\n", start.start(), stop)
            pieces += [source[copied : start.start()], f"do {{ {code} }} while (0){newlines}"]
            copied = stop
    return models.definitions(), "".join([*pieces, source[copied:]])


def _refusal(cause: str, number: int) -> str:
    """Returns code that fails to compile only if it is used, as it would with NVRTC."""
    name = f"refused_{number}"
    return f"void {name}() __attribute__((error({json.dumps(cause)}))); {name}();"


def _sections(source: str, start: int) -> tuple[list[list[str]], int]:
    """Returns the items between an `asm`'s colons, and where its closing bracket ends."""
    sections, depth = [[""]], 0
    for match in _TOKEN.finditer(source, start):
        token = match[0]
        depth += (token in "([{") - (token in ")]}")
        if depth < 0:
            return [[x.strip() for x in items if x.strip()] for items in sections], match.end()
        if depth == 0 and token == ":":
            sections.append([""])
        elif depth == 0 and token == ",":
            sections[-1].append("")
        else:
            sections[-1][-1] += " " if token.startswith(("//", "/*", "\n")) else token
    return [[]], len(source)


def _statement(sections: list[list[str]], models: _Models) -> str:
    text = "".join(literal[1:-1] for literal in re.findall(_STRING, "".join(sections[0])))
    text = re.sub(r"\\[nt]", " ", text)
    bindings = [_binding(item) for items in sections[1:3] for item in items]
    if not text.strip():
        return ""
    registers = {f"%{number}": f"Ptx{number}" for number in range(len(bindings))}
    before, work, after = [], [], []
    for register, (mode, constraint, expression) in zip(registers.values(), bindings, strict=True):
        to_bits, from_bits = _CONVERSIONS[constraint]
        value = "~0ull" if mode == "=" else to_bits.format(expression)
        before.append(f"emulator::Word {register} = {value};")
        if mode:
            after.append(f"({expression}) = {from_bits.format(register)};")
    for name, operands in _instructions(text):
        if name == ".reg":
            for local in re.findall(r"(?<![.\w])\w+", operands):
                registers[local] = f"Ptx{len(before)}"
                before.append(f"emulator::Word {registers[local]} = ~0ull;")
        else:
            work.append(_instruction(name, operands, registers, models))
    return " ".join([*before, *work, *after])


def _binding(item: str) -> tuple[str, ...]:
    """Returns an operand's mode ("=" if written, "+" if also read), constraint and expression."""
    match = re.fullmatch(r'"([=+]?)(\w)"\s*\((.*)\)', item)
    if not match or match[2] not in _CONVERSIONS:
        raise _Refused(f"the operand {item} is not emulated")
    return match.groups()


def _instructions(text: str) -> Iterator[tuple[str, str]]:
    for statement in text.split(";"):
        if words := statement.lstrip("{} ").split(maxsplit=1):
            yield words[0], "".join(words[1:])


def _instruction(name: str, text: str, registers: dict[str, str], models: _Models) -> str:
    operands = [x.strip("{}").split(",") for x in re.findall(r"\{.*?\}|[^,\s][^,]*", text)]
    sizes = tuple(map(len, operands))
    model = model_of(name, sizes)
    if model is None:
        raise _Refused(f"the instruction {name} is not emulated")
    if models.capability < model.since:
        raise _Refused(f"{name} needs sm_{model.since}, but the device is sm_{models.capability}")
    if sizes != model.sizes:
        raise _Refused(f"the operands of {name} have {model.sizes} registers, not {sizes}")
    values = [_value(x.strip(), registers) for operand in operands for x in operand]
    results = values[: sizes[0]] if model.writes else []
    kept = "".join(f" {register} = r[{place}];" for place, register in enumerate(results))
    array = f"emulator::Word r[] = {{{', '.join(values) or 0}}};"
    return f"{{ {array} {models.name_for(model.code)}(r, __LINE__);{kept} }}"


def _value(operand: str, registers: dict[str, str]) -> str:
    if operand in registers:
        return registers[operand]
    if address := re.fullmatch(r"\[(.*)\]", operand):
        return " + ".join(_value(term.strip(), registers) for term in address[1].split("+"))
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", operand):
        return f"0x{operand[2:]}ull"
    if re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|\d+)", operand):
        return f"{operand}ull"
    raise _Refused(f"the operand {operand} is not emulated")
