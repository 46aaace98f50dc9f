"""This module makes the arithmetic of a SPIR-V module exact on one device, as it is loaded.

It asks for the float controls that the device has, and calls an exact routine in place of each
instruction that would still be wrong. A shader's fma that is not marked NoContraction only adds a
term to a sum of products, and is left as the device has it.
"""

import operator
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from refc.runtime.gpu.exact import fast_paths, long_division, soft_float, subnormals
from refc.runtime.gpu.exact.fast_paths import Routine, unless_tiny
from refc.runtime.gpu.exact.speculation import ROUNDS_TO_F16, WIDENS_F16, Suspect, speculate
from refc.spirv.enums import Capability, Decoration, Mode, Op
from refc.spirv.function import Value, define, extended, extended_set, fma
from refc.spirv.module import F16, F32, U16, U64, Instruction, Module, Type

_CAPABILITIES = {
    Mode.DenormPreserve: Capability.DenormPreserve,
    Mode.SignedZeroInfNanPreserve: Capability.SignedZeroInfNanPreserve,
    Mode.RoundingModeRTE: Capability.RoundingModeRTE,
}
_NAMES: dict[int, str] = {
    Op.FAdd: "add",
    Op.FSub: "sub",
    Op.FMul: "mul",
    Op.FDiv: "div",
    Op.FOrdEqual: "eq",
    Op.FUnordNotEqual: "ne",
    Op.FOrdLessThan: "lt",
    Op.FOrdLessThanEqual: "le",
    Op.FConvert: "convert",
    Op.SDiv: "signed_div",
    Op.UDiv: "unsigned_div",
}
_COMPARISONS: dict[str, Routine] = {
    "eq": Value.eq,
    "ne": Value.ne,
    "lt": operator.lt,
    "le": operator.le,
}
_UNLESS_TINY = ("add", "sub", "mul", "fma", *_COMPARISONS)


class Floats(NamedTuple):
    """How a device computes with floats."""

    # These are its float controls, each with a width in bits.
    modes: Collection[tuple[Mode, int]] = ()
    flushed: Collection[Type] = ()  # It loses the subnormals of these types even so.
    unfused: Collection[Type] = ()  # It rounds the fma of these types twice.
    converts_halves: bool = False  # It converts between f16 and f32 exactly.


def fit(module: Module, floats: Floats) -> None:
    declare_modes(module, floats.modes)
    types, decorations = module.types(), module.preamble[Op.Decorate]
    suspects: dict[int, Suspect] = {}

    @cache
    def function(name: str, type: Type, arity: int) -> int | None:
        routine = _routines(type, floats).get(name)
        return define(module, f"exact_{name}_{type}", routine, *[type] * arity) if routine else None

    for at, instruction in enumerate(list(module.code)):
        name, operands = _operation(instruction, module)
        if not name:
            continue
        type, mark = types[operands[0]], (Op.Decorate, instruction[2], Decoration.NoContraction)
        is_loose = name == "fma" and module.is_shader and mark not in decorations
        if is_loose or not (callee := function(name, type, len(operands))):
            continue
        is_mostly_right = name in _UNLESS_TINY and not (name == "fma" and type in floats.unfused)
        if is_mostly_right and module.is_shader:
            suspects[instruction[2]] = Suspect(type, operands, callee)
        else:
            module.code[at] = (Op.FunctionCall, *instruction[1:3], callee, *operands)
            decorations.pop(mark, None)
    if suspects:
        speculate(module, suspects)
    if floats.converts_halves:
        _convert_halves_in_hardware(module)


def widened_half(bits: Value) -> Value:
    bits.f.module.require(Capability.Float16)
    return bits.bitcast(F16).to(F32)


def rounded_half(x: Value) -> Value:
    """Rounds to f16. The sign goes around, or else NVIDIA's driver drops a round trip."""
    x.f.module.require(Capability.Float16)
    return abs(x).to(F16).bitcast(U16) | (x.sign >> 16).to(U16)


def _convert_halves_in_hardware(module: Module) -> None:
    """Replaces the calls of the math library's conversions, which work on the bits."""
    routines = {WIDENS_F16: (widened_half, U16), ROUNDS_TO_F16: (rounded_half, F32)}
    callees = {
        id: define(module, f"hardware_{name}", *routines[name])
        for id, name in module.names().items()
        if name in routines and id in module.functions()
    }
    for at, instruction in enumerate(module.code):
        if instruction[0] == Op.FunctionCall and instruction[3] in callees:
            module.code[at] = (*instruction[:3], callees[instruction[3]], *instruction[4:])


def declare_modes(module: Module, modes: Collection[tuple[Mode, int]]) -> None:
    for mode, bits in modes:
        [(_, _, entry, *_)] = module.preamble[Op.EntryPoint]
        module.require(_CAPABILITIES[mode])
        module.note(Op.ExecutionMode, entry, mode, bits)


def _routines(type: Type, floats: Floats) -> dict[str, Routine]:
    """Returns the routines that replace instructions on operands of one type, by name."""
    if type == U64:
        return {"signed_div": long_division.signed, "unsigned_div": long_division.unsigned}
    found: dict[str, Routine] = {  # No float control covers these.
        "div": fast_paths.divide,
        "sqrt": fast_paths.square_root,
        "floor": lambda x: extended("floor", soft_float.lifted(x)),
        "ceil": lambda x: extended("ceil", soft_float.lifted(x)),
    }
    if F32 in floats.flushed:
        found["convert"] = subnormals.widen if type == F32 else subnormals.narrow
    if type in floats.flushed:
        # Even `x < 1` needs it, since a driver may join that and a select into a flushing `min`.
        for name, test in _COMPARISONS.items():
            found[name] = unless_tiny(test, subnormals.comparison(test))
        found |= {
            "add": unless_tiny(operator.add, subnormals.add),
            "sub": unless_tiny(operator.sub, lambda x, y: subnormals.add(x, -y)),
            "mul": unless_tiny(operator.mul, subnormals.multiply),
            "fma": unless_tiny(fma, subnormals.fused_multiply_add),
        }
    if type in floats.unfused:
        found["div"], found["sqrt"] = soft_float.divide, soft_float.square_root
        found["fma"] = soft_float.fused_multiply_add
    if type in floats.unfused and type in floats.flushed:
        found["mul"] = unless_tiny(
            operator.mul, lambda x, y: soft_float.fused_multiply_add(x, y, x.like(-0.0))
        )
    return found


def _operation(instruction: Instruction, module: Module) -> tuple[str | None, Instruction]:
    if instruction[0] == Op.ExtInst:
        return extended_set(module)[1](instruction[4]).name, instruction[5:]
    return _NAMES.get(instruction[0]), instruction[3:]
