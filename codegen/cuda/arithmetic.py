"""This module spells the primitives that are one instruction of PTX, but not of C++.

One source serves every generation, so a body also says what an older one does instead. They work on
one 16-bit float at a time, and ptxas joins neighbours into the packed instructions.
"""

HALF_PRIMITIVES = ("add", "sub", "mul", "max", "min")

_OPERATORS = {"add": "+", "sub": "-", "mul": "*"}
# Before Hopper, an fma is the only arithmetic on bf16. These are its operands, with 1, -1 and -0.
_AS_FMA = {"add": ("x", "0x3f80", "y"), "sub": ("y", "0xbf80", "x"), "mul": ("x", "y", "0x8000")}


def _ptx(text: str, gives: str, takes: str, *operands: str) -> str:
    """Returns a function body of inline PTX. `text` is an instruction's name, or all of it."""
    if "%" not in text:
        text += " " + ", ".join(f"%{n}" for n in range(len(operands) + 1))
    output, input = ("f" if type == "f32" else "h" for type in (gives, takes))
    inputs = ", ".join(f'"{input}"({x if x.isalpha() else f"({takes}){x}"})' for x in operands)
    return f'{gives} r; asm("{text};" : "={output}"(r) : {inputs}); return r;'


def _by_generation(since: dict[int, str], otherwise: str) -> str:
    """Returns `#if`s over `since`, which has a body for each capability, the newest first."""
    lines = []
    for number, (capability, body) in enumerate(since.items()):
        lines += [f"#{'elif' if number else 'if'} __CUDA_ARCH__ >= {capability}0", body]
    return "\n    ".join([*lines, "#else", otherwise, "#endif"])


def _bodies() -> dict[str, str]:
    bodies = {
        "f32_from_f16": _ptx("cvt.f32.f16", "f32", "f16", "x"),
        "f16_from_f32": _ptx("cvt.rn.f16.f32", "f16", "f32", "x"),
        # After a shift instead, ptxas would round with F2F, which has a fraction of F2FP's rate.
        "f32_from_bf16": _ptx("mov.b32 %0, {0, %1}", "f32", "bf16", "x"),
        "bf16_from_f32": _by_generation(
            {80: _ptx("cvt.rn.bf16.f32", "bf16", "f32", "x")},
            "unsigned bits = __float_as_uint(x);\n"
            "    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;",
        ),
    }
    for name, operator in _OPERATORS.items():
        bodies[f"{name}_f16"] = _ptx(f"{name}.rn.f16", "f16", "f16", "x", "y")
        bodies[f"{name}_bf16"] = _by_generation(
            {
                90: _ptx(f"{name}.rn.bf16", "bf16", "bf16", "x", "y"),
                80: _ptx("fma.rn.bf16", "bf16", "bf16", *_AS_FMA[name]),
            },
            f"return bf16_from_f32(f32_from_bf16(x) {operator} f32_from_bf16(y));",
        )
    for name in ("max", "min"):  # PTX has -0 below +0, as we do.
        for type in ("f32", "f16", "bf16"):
            older = f"return {type}_from_f32({name}_f32(f32_from_{type}(x), f32_from_{type}(y)));"
            if type == "f32":
                plain = _ptx(f"{name}.f32", type, type, "x", "y")
                older = f"if ((x != x) | (y != y)) return x + y;\n    {plain}"
            newer = _ptx(f"{name}.NaN.{type}", type, type, "x", "y")
            bodies[f"{name}_{type}"] = _by_generation({80: newer}, older)
    return bodies


BODIES = _bodies()
