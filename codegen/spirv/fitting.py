"""Fits a Vulkan shader's floats to one device, as it is loaded.

It asks for the float controls that the device has, and calls an exact routine in place of each
instruction that would still be wrong. An fma that is not marked NoContraction only adds a term to
a sum of products, and is left as the device has it.
"""

import operator
from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

from refc.codegen.spirv import rounded, subnormals
from refc.codegen.spirv.function import Function, Value, glsl
from refc.codegen.spirv.module import F32, Instruction, Module, Type
from refc.codegen.spirv.numbers import Capability, Decoration, Glsl, Mode, Op

Routine = Callable[..., Value]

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
}
_EXTENDED_NAMES: dict[int, str] = {
    Glsl.Fma: "fma",
    Glsl.Sqrt: "sqrt",
    Glsl.Floor: "floor",
    Glsl.Ceil: "ceil",
}
_COMPARISONS: dict[str, Routine] = {
    "eq": Value.eq,
    "ne": Value.ne,
    "lt": operator.lt,
    "le": operator.le,
}


class Floats(NamedTuple):
    """How a device computes."""

    modes: Collection[tuple[Mode, int]] = ()  # its float controls, each with a width in bits
    flushed: Collection[Type] = ()  # the types whose subnormals it loses even so
    unfused: Collection[Type] = ()  # the types whose fma it rounds twice


def fit(module: Module, floats: Floats) -> None:
    declare_modes(module, floats.modes)
    types = _float_types(module)
    decorations = module.preamble[Op.Decorate]
    normal = _normal_constants(module)

    @cache
    def function(name: str, type: Type, arity: int) -> int | None:
        if not (routine := _routines(type, floats).get(name)):
            return None
        f = Function(module, f"exact_{name}_{type}")
        f.finish(routine(*(f.parameter(type) for _ in range(arity))))
        return f.id

    for at, instruction in enumerate(list(module.code)):
        name, operands = _operation(instruction)
        if not name:
            continue
        mark = (Op.Decorate, instruction[2], Decoration.NoContraction)
        is_loose = name == "fma" and mark not in decorations
        if is_loose or (name in _COMPARISONS and normal.intersection(operands)):
            continue
        if callee := function(name, types[operands[0]], len(operands)):
            module.code[at] = (Op.FunctionCall, *instruction[1:3], callee, *operands)
            decorations.pop(mark, None)


def declare_modes(module: Module, modes: Collection[tuple[Mode, int]]) -> None:
    [(_, _, entry, *_)] = module.preamble[Op.EntryPoint]
    for mode, bits in modes:
        module.require(_CAPABILITIES[mode])
        module.note(Op.ExecutionMode, entry, mode, bits)


def _routines(type: Type, floats: Floats) -> dict[str, Routine]:
    """By name, for operands of one type."""
    found: dict[str, Routine] = {"div": rounded.divide, "sqrt": rounded.square_root}
    if F32 in floats.flushed:
        found["convert"] = subnormals.widen if type == F32 else subnormals.narrow
    if type in floats.flushed:
        found |= {name: subnormals.comparison(test) for name, test in _COMPARISONS.items()}
        found |= {
            "add": subnormals.add,
            "sub": lambda x, y: subnormals.add(x, -y),
            "mul": subnormals.multiply,
            "fma": subnormals.fused_multiply_add,
        }
    if type in floats.unfused:
        found["fma"] = rounded.fused_multiply_add
    if type in floats.unfused and type in floats.flushed:
        found["mul"] = lambda x, y: rounded.fused_multiply_add(x, y, x.like(-0.0))
    # No float control covers these two.
    found["floor"] = lambda x: glsl(Glsl.Floor, rounded.lifted(x))
    found["ceil"] = lambda x: glsl(Glsl.Ceil, rounded.lifted(x))
    return found


def _operation(instruction: Instruction) -> tuple[str | None, Instruction]:
    if instruction[0] == Op.ExtInst:
        return _EXTENDED_NAMES.get(instruction[4]), instruction[5:]
    return _NAMES.get(instruction[0]), instruction[3:]


def _constants(module: Module) -> list[Instruction]:
    return [found for found in module.declarations if found[0] == Op.Constant]


def _float_types(module: Module) -> dict[int, Type]:
    """Of each id. An instruction that has a type has it first, and then its id."""
    floats = {id: type for id, type in module.scalars.items() if type.kind == "f"}
    typed = (found for found in (*_constants(module), *module.code) if len(found) > 2)
    return {found[2]: floats[found[1]] for found in typed if found[1] in floats}


def _normal_constants(module: Module) -> set[int]:
    """A subnormal compares with these as zero does."""
    found = set()
    for _, type_id, id, *words in _constants(module):
        type = module.scalars[type_id]
        if type.kind == "f" and words[-1] % 2**31 >> type.mantissa % 32:
            found.add(id)
    return found
