"""This module holds a SPIR-V module as lists of instructions, and encodes and decodes it."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from refc.spirv.enums import Capability, Decoration, Op, Storage

Instruction = tuple[int, ...]  # It is the opcode, followed by the operands.

_MAGIC = 0x07230203
_HEADER_WORDS = 5
_LONGEST_NAME = 200
# These sections precede the declarations, in the order that the format prescribes.
_PREAMBLE = (
    *(Op.Capability, Op.Extension, Op.ExtInstImport, Op.MemoryModel, Op.EntryPoint),
    *(Op.ExecutionMode, Op.Name, Op.Decorate, Op.MemberDecorate),
)
_SHARED_TYPES = (
    *(Op.TypeVoid, Op.TypeBool, Op.TypeInt, Op.TypeFloat),
    *(Op.TypeVector, Op.TypePointer, Op.TypeFunction),
)


class Type(NamedTuple):
    """A scalar type. Signed and unsigned integers differ only in the instructions chosen."""

    kind: str  # It is "b" for boolean, "i" for signed, "u" for unsigned or "f" for float.
    bits: int

    def __str__(self) -> str:
        return f"{self.kind}{self.bits}"

    @property
    def signed(self) -> Type:
        return Type("i", self.bits)

    @property
    def unsigned(self) -> Type:
        return Type("u", self.bits)

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.dtype(f"<{self.kind}{self.bits // 8}")

    @property
    def mantissa(self) -> int:
        """The number of bits of a float's significand that are stored."""
        return 23 if self.bits == 32 else 52

    @property
    def bias(self) -> int:
        return 127 if self.bits == 32 else 1023


BOOL, U8, U32, U64 = Type("b", 1), Type("u", 8), Type("u", 32), Type("u", 64)
I32, I64, F32, F64 = Type("i", 32), Type("i", 64), Type("f", 32), Type("f", 64)
U16, F16 = Type("u", 16), Type("f", 16)
_CAPABILITIES = {
    U8: Capability.Int8,
    U16: Capability.Int16,
    U64: Capability.Int64,
    F64: Capability.Float64,
}


def text(string: str) -> list[int]:
    """Encodes a literal string, as UTF-8 that ends with at least one zero, in whole words."""
    data = string.encode()
    words: list[int] = np.frombuffer(data + bytes(4 - len(data) % 4), "<u4").tolist()
    return words


class Module:
    def __init__(self, version: tuple[int, int]) -> None:
        self.version = version
        self.preamble: dict[int, dict[Instruction, None]] = {op: {} for op in _PREAMBLE}
        # These are types, constants and global variables.
        self.declarations: list[Instruction] = []
        self.code: list[Instruction] = []
        self.scalars: dict[int, Type] = {}  # They are by id, and integers count as unsigned.
        self._shared: dict[Instruction, int] = {}
        self._bound = 1

    def new_id(self) -> int:
        self._bound += 1
        return self._bound - 1

    def note(self, op: Op, *operands: int) -> None:
        """Adds an instruction to the preamble, unless it is there already."""
        self.preamble[op][op, *operands] = None

    def require(self, *capabilities: Capability) -> None:
        for capability in capabilities:
            self.note(Op.Capability, capability)

    @property
    def capabilities(self) -> list[Capability]:
        return [Capability(number) for _, number in self.preamble[Op.Capability]]

    @property
    def is_shader(self) -> bool:
        """True if the module is for Vulkan, and false if it is for OpenCL."""
        return (Op.Capability, Capability.Shader) in self.preamble[Op.Capability]

    def name(self, id: int, name: str | None) -> None:
        if name:
            self.note(Op.Name, id, *text(name[:_LONGEST_NAME]))

    def names(self) -> dict[int, str]:
        """Returns the debug names, by id."""
        named = ((id, np.array(words, "<u4")) for _, id, *words in self.preamble[Op.Name])
        return {id: words.tobytes().rstrip(b"\0").decode() for id, words in named}

    def types(self) -> dict[int, Type]:
        """Returns each scalar's type, by id. An instruction has its type first, and then its id."""
        constants = (found for found in self.declarations if found[0] == Op.Constant)
        typed = (found for found in (*constants, *self.code) if len(found) > 2)
        return {found[2]: self.scalars[found[1]] for found in typed if found[1] in self.scalars}

    def functions(self) -> dict[int, list[Instruction]]:
        """Returns each function's code, by id."""
        starts = [at for at, instruction in enumerate(self.code) if instruction[0] == Op.Function]
        spans = pairwise([*starts, len(self.code)])
        return {self.code[start][2]: self.code[start:stop] for start, stop in spans}

    def decorate(self, id: int, decoration: Decoration, *operands: int) -> None:
        self.note(Op.Decorate, id, decoration, *operands)

    def imported(self, instruction_set: str) -> int:
        name = tuple(text(instruction_set))
        for instruction in self.preamble[Op.ExtInstImport]:
            if instruction[2:] == name:
                return instruction[1]
        self.note(Op.ExtInstImport, id := self.new_id(), *name)
        return id

    # Types, constants and variables

    def type(self, op: Op, *operands: int) -> int:
        """Returns a type's id. Arrays and structs are new each time, as each has its own layout."""
        if (id := self._shared.get((op, *operands))) is None:
            self._declare((op, id := self.new_id(), *operands))
        return id

    def scalar(self, type: Type) -> int:
        if type.kind == "b":
            return self.type(Op.TypeBool)
        if type.kind == "f":
            return self.type(Op.TypeFloat, type.bits)
        return self.type(Op.TypeInt, type.bits, 0)

    def vector(self, type: Type, lanes: int) -> int:
        scalar = self.scalar(type)
        return scalar if lanes == 1 else self.type(Op.TypeVector, scalar, lanes)

    def pointer(self, storage: Storage, pointee: int) -> int:
        return self.type(Op.TypePointer, storage, pointee)

    def constant(self, type: Type, bits: int) -> int:
        if type.kind == "b":
            key: Instruction = (Op.ConstantTrue if bits else Op.ConstantFalse, self.scalar(type))
        else:
            high, low = divmod(bits % 2**type.bits, 2**32)
            key = (Op.Constant, self.scalar(type), low, *[high] * (type.bits == 64))
        if (id := self._shared.get(key)) is None:
            self._declare((*key[:2], id := self.new_id(), *key[2:]))
        return id

    def variable(self, storage: Storage, pointee: int, name: str | None) -> int:
        pointer, id = self.pointer(storage, pointee), self.new_id()
        self._declare((Op.Variable, pointer, id, storage))
        self.name(id, name)
        return id

    @property
    def variables(self) -> dict[int, int]:
        """The storage class of each global variable, by id."""
        return {found[2]: found[3] for found in self.declarations if found[0] == Op.Variable}

    def _declare(self, instruction: Instruction) -> None:
        self.declarations.append(instruction)
        op, first, *rest = instruction
        if op in _SHARED_TYPES:
            self._shared[op, *rest] = first
        elif op in (Op.Constant, Op.ConstantTrue, Op.ConstantFalse):
            self._shared[op, first, *rest[1:]] = rest[0]
        if op == Op.TypeBool:
            self.scalars[first] = BOOL
        elif op in (Op.TypeInt, Op.TypeFloat):
            type = self.scalars[first] = Type("u" if op == Op.TypeInt else "f", rest[0])
            if type in _CAPABILITIES:
                self.require(_CAPABILITIES[type])

    # The binary form

    def encode(self) -> bytes:
        major, minor = self.version
        words = [_MAGIC, major << 16 | minor << 8, 0, self._bound, 0]
        for section in (*self.preamble.values(), self.declarations, self.code):
            for instruction in section:
                words.append(len(instruction) << 16 | instruction[0])
                words += instruction[1:]
        return np.array(words, "<u4").tobytes()

    @staticmethod
    def decode(code: bytes) -> Module:
        """Reads what `encode` wrote. Raises `ValueError` if it is plainly something else."""
        words: list[int] = np.frombuffer(code, "<u4").tolist()
        if len(words) <= _HEADER_WORDS or words[0] != _MAGIC:
            raise ValueError("it is not SPIR-V")
        module, at = Module((words[1] >> 16, words[1] >> 8 & 0xFF)), _HEADER_WORDS
        module._bound = words[3]
        while at < len(words):
            length, op = divmod(words[at], 1 << 16)
            if not 0 < length <= len(words) - at:
                raise ValueError("an instruction is cut short")
            instruction, at = (op, *words[at + 1 : at + length]), at + length
            if module.code or op == Op.Function:
                module.code.append(instruction)
            elif op in module.preamble:
                module.preamble[op][instruction] = None
            else:
                module._declare(instruction)
        return module
