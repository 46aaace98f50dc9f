"""This module models the PTX instructions that the emulator knows.

Each has a pattern for its name, and a line of C++ that does its work. That line finds the operands
in the array `r`, in the order of the text, and leaves the results in the first of them. `line`
is where the statement is. The functions that it may call are declared in interface.h.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

Sizes = tuple[int, ...]  # It counts each operand's registers, which are several if it is in braces.


class Model(NamedTuple):
    code: str
    sizes: Sizes
    since: int = 0  # This compute capability first had it, as 80 for sm_80.
    writes: bool = True  # If so, the first operand is a result.


Modeller = Callable[[re.Match[str], Sizes], Model]

_MODELLERS: dict[str, Modeller] = {}


def model_of(name: str, sizes: Sizes) -> Model | None:
    for pattern, modeller in _MODELLERS.items():
        if match := re.fullmatch(pattern.replace(".", r"\."), name):
            return modeller(match, sizes)
    return None


def _models(pattern: str) -> Callable[[Modeller], Modeller]:
    """Registers the model of the instructions that match. In `pattern`, a dot stands for itself."""
    return lambda modeller: _MODELLERS.setdefault(pattern, modeller)


def _scalar(pattern: str, result: str, since: int = 0) -> None:
    sizes = (1,) * (1 + len(set(re.findall(r"r\[\d\]", result))))
    _models(pattern)(lambda *_: Model(f"r[0] = {result}", sizes, since))


def _effect(pattern: str, code: str, since: int) -> None:
    _models(pattern)(lambda *_: Model(code, (1,) * code.count("r[0]"), since, writes=False))


_scalar("cvt.rn.f16.f32", "f16_of(r[1])")
_scalar("cvt.rn.bf16.f32", "bf16_of(r[1])", since=80)
_scalar("cvt.rn.f16x2.f32", "f16_of(r[1]) << 16 | f16_of(r[2])", since=80)
_scalar("cvt.rn.bf16x2.f32", "bf16_of(r[1]) << 16 | bf16_of(r[2])", since=80)
_scalar("cvt.rna.tf32.f32", "tf32_of(r[1])", since=80)
_scalar("cvt.f32.f16", "single_of_f16(r[1])")
_scalar("cvt.f32.bf16", "r[1] << 16", since=80)
_scalar("tanh.approx.f32", "tanh(r[1])", since=75)
_scalar("max.f32", "extreme(r[1], r[2], true, false)")
_scalar("min.f32", "extreme(r[1], r[2], false, false)")
_scalar("max.NaN.f32", "extreme(r[1], r[2], true, true)", since=80)
_scalar("min.NaN.f32", "extreme(r[1], r[2], false, true)", since=80)
_scalar("prmt.b32", "prmt(r[1], r[2], r[3])")

_effect("cp.async.commit_group", "cp_async_commit()", since=80)
_effect("cp.async.wait_group", "cp_async_wait(r[0])", since=80)
_effect("cp.async.wait_all", "cp_async_commit(), cp_async_wait(0)", since=80)
_effect("wgmma.fence.sync.aligned", "wgmma_fence(line)", since=90)
_effect("wgmma.commit_group.sync.aligned", "wgmma_commit(line)", since=90)
_effect("wgmma.wait_group.sync.aligned", "wgmma_wait(line, r[0])", since=90)
_effect("fence.proxy.async(.shared::cta)?", "fence_proxy()", since=90)
_effect("griddepcontrol.(wait|launch_dependents)", "", since=90)


@_models("(ex2|lg2|rcp|rsqrt).approx(.ftz)?.f32")
def _approximation(name: re.Match[str], sizes: Sizes) -> Model:
    flush = "flushed" if name[2] else ""
    return Model(f"r[0] = {flush}({name[1]}({flush}(r[1])))", (1, 1))


@_models("(add|sub|mul).rn.(b?f16)")
@_models("(fma).rn.(bf16)")
@_models("(max|min).NaN.(b?f16)")
def _on_halves(name: re.Match[str], sizes: Sizes) -> Model:
    """Computes in f32. Only an fma that is no plain sum or product may differ on a card."""
    primitive, type = name.groups()
    x, y, z = (f"single_of_f16(r[{n}])" if type == "f16" else f"r[{n}] << 16" for n in (1, 2, 3))
    one, zero, sign = "0x3f800000", "0x80000000", "0x80000000 ^ "
    wide = {
        "add": f"fused({x}, {one}, {y})",
        "sub": f"fused({x}, {one}, {sign}{y})",
        "mul": f"fused({x}, {y}, {zero})",
        "fma": f"fused({x}, {y}, {z})",
    }.get(primitive, f"extreme({x}, {y}, {int(primitive == 'max')}, true)")
    since = 80 if primitive in ("fma", "max", "min") else 90 if type == "bf16" else 0
    return Model(f"r[0] = {type}_of({wide})", (1,) * (3 + (primitive == "fma")), since)


@_models("mov.[bsuf](16|32|64)")
def _move(name: re.Match[str], sizes: Sizes) -> Model:
    """Models a move. Braces hold the two halves of the other operand, the low one first."""
    half = int(name[1]) // 2
    if sizes == (2, 1):
        return Model(f"r[0] = r[2] & {2**half - 1}, r[1] = r[2] >> {half}", sizes)
    if sizes == (1, 2):
        return Model(f"r[0] = r[1] & {2**half - 1} | r[2] << {half}", sizes)
    return Model("r[0] = r[1]", (1, 1))


@_models(r"cp.async.(ca|cg).shared(::cta)?.global(.L2::(64|128|256)B)?")
def _copy(name: re.Match[str], sizes: Sizes) -> Model:
    """Models a copy. Without a fourth operand, it reads as many bytes as it writes."""
    count = 4 if len(sizes) > 3 else 3
    check = 'if (r[2] != 16) fail("cp.async.cg copies 16 bytes"); ' * (name[1] == "cg")
    code = f"{check}cp_async(r[0], r[1], r[2], r[{count - 1}])"
    return Model(code, (1,) * count, since=80, writes=False)


@_models("ldmatrix.sync.aligned.m8n8.x([124])(.trans)?.shared(::cta)?.b16")
def _load_matrices(name: re.Match[str], sizes: Sizes) -> Model:
    code = f"ldmatrix(r, line, {name[1]}, {int(bool(name[2]))})"
    return Model(code, (int(name[1]), 1), since=75)


@_models(r"mma.sync.aligned.m16n8k16.row.col.f32.(b?f16).(\1).f32")
@_models("mma.sync.aligned.m16n8k8.row.col.f32.(tf32).(tf32).f32")
@_models("mma.sync.aligned.m16n8k32.row.col.s32.([su]8).([su]8).s32")
def _warp_product(name: re.Match[str], sizes: Sizes) -> Model:
    return Model(f"mma(r, line, {name[1]}, {name[2]})", (4, 4, 2, 4), since=80)


_WGMMA = "wgmma.mma_async.sync.aligned.m64n"
_COLUMNS = "|".join(map(str, range(8, 257, 8)))
_INTEGER_COLUMNS = "|".join(map(str, [8, 24, *range(16, 257, 16)]))


@_models(rf"{_WGMMA}({_COLUMNS})k16.f32.(b?f16).(\2)")
@_models(f"{_WGMMA}({_COLUMNS})k8.f32.(tf32).(tf32)")
@_models(f"{_WGMMA}({_INTEGER_COLUMNS})k32.s32.([su]8).([su]8)")
def _warpgroup_product(name: re.Match[str], sizes: Sizes) -> Model:
    columns, a, b = name.groups()
    in_registers = sizes[1:2] == (4,)
    signs = 0 if a in ("s8", "u8") else 2
    transpositions = (1 if in_registers else 2) if a in ("f16", "bf16") else 0
    expected = (int(columns) // 2, 4 if in_registers else 1, *[1] * (2 + signs + transpositions))
    code = f"wgmma(r, line, {a}, {b}, {columns}, {int(in_registers)})"
    return Model(code, expected, since=90)
