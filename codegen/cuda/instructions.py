"""This module gives a function for each op that C++ lacks, mostly as inline PTX.

A body names the op's operands x0, x1 and so on, and its results r0, r1 and so on.
"""

from collections.abc import Sequence

from refc.codegen.clike.dialect import Instruction
from refc.dialects import kernel
from refc.dialects.core.op import Op
from refc.dialects.core.types import F32
from refc.dialects.kernel import tensor_cores, workgroup

# For each type of operand, these are PTX's name, and the depth of one instruction.
_FACTORS = {
    "f16": ("f16", 16), "bf16": ("bf16", 16), "tf32": ("tf32", 8), "i8": ("s8", 32),
    "ui8": ("u8", 32),
}  # fmt: skip


def instruction(op: Op) -> Instruction | None:
    match op:
        case workgroup.Exchange():
            return Instruction(f"exchange_{op.result.type}", "r0 = __shfl_xor_sync(~0u, x0, x1);")
        case workgroup.Atomic():
            return _atomic(op)
        case workgroup.Estimate():
            name = {"exp2": "ex2", "reciprocal": "rcp"}[op.function]
            text = f'"{name}.approx.ftz.f32 %0, %1;" : "=f"(r0) : "f"(x0)'
            return Instruction(f"estimate_{op.function}", f"asm({text});")
        case tensor_cores.CopyAsync():
            return _copy_async(op)
        case tensor_cores.CommitCopies():
            return Instruction("commit_copies", _ordered("cp.async.commit_group"))
        case tensor_cores.AwaitCopies():
            body = _ordered(f"cp.async.wait_group {op.pending}")
            return Instruction(f"await_copies_{op.pending}", body)
        case tensor_cores.LoadMatrices():
            return _load_matrices(op)
        case tensor_cores.Mma():
            return _mma(op)
        case tensor_cores.WarpGroup():
            number = f"(int)threadIdx.x / {tensor_cores.WARP_GROUP}"
            return Instruction("warp_group", f"r0 = __shfl_sync(~0u, {number}, 0);")
        case tensor_cores.GroupMma():
            return _group_mma(op)
        case tensor_cores.ShareWithTensorCores():
            return Instruction("share_with_tensor_cores", _ordered("fence.proxy.async.shared::cta"))
        case tensor_cores.BeginProducts():
            name, pins = _pinned(op)
            return Instruction(f"begin_products{name}", pins + _ordered("wgmma.fence.sync.aligned"))
        case tensor_cores.CommitProducts():
            return Instruction("commit_products", _ordered("wgmma.commit_group.sync.aligned"))
        case tensor_cores.AwaitProducts():
            name, pins = _pinned(op)
            wait = _ordered(f"wgmma.wait_group.sync.aligned {op.pending}")
            return Instruction(f"await_products_{op.pending}{name}", f"{wait}\n    {pins}".strip())
        case tensor_cores.PickBytes():
            picks = "".join(map(str, reversed(op.bytes)))
            return Instruction(f"pick_bytes_{picks}", f"r0 = __byte_perm(x0, x1, 0x{picks});")
        case tensor_cores.RoundPair():
            text = f'"cvt.rn.{op.factors}x2.f32 %0, %2, %1;" : "=r"(r0) : "f"(x0), "f"(x1)'
            return Instruction(f"round_pair_{op.factors}", f"asm({text});")
    return None


def _ordered(text: str, outputs: Sequence[str] = (), inputs: Sequence[str] = ()) -> str:
    """Returns an `asm` that the compiler moves past no other such, nor past a memory access."""
    parts = [f'"{text};"', ", ".join(outputs), ", ".join(inputs), '"memory"']
    separator = "\n        : " if outputs or inputs else " : "
    return f"asm volatile({separator.join(parts)});"


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{n}" for n in range(first, first + count)) + "}"


def _in_shared(pointer: str) -> str:
    return f"(unsigned)__cvta_generic_to_shared({pointer})"


def _atomic(op: workgroup.Atomic) -> Instruction:
    """Casts to unsigned, since CUDA has signed 64-bit atomics only where the sign matters."""
    is_plain = op.primitive in ("min", "max") or kernel.pointee(op.pointer).bits == 32
    type = op.value.type if is_plain else "unsigned long long"
    body = f"atomic{op.primitive.title()}(({type}*)(x0 + x1), ({type})x2);"
    return Instruction(f"atomic_{op.primitive}_{op.value.type}", body)


def _copy_async(op: tensor_cores.CopyAsync) -> Instruction:
    cache = "cg" if op.bytes == 16 else "ca"  # Only a copy of 16 bytes may bypass the L1 cache.
    inputs = f'"r"({_in_shared("x0")})', '"l"(x1)', f'"r"(x2 ? {op.bytes} : 0)'
    text = f"cp.async.{cache}.shared.global [%0], [%1], {op.bytes}, %2"
    name = f"copy_async_{op.bytes}_{kernel.pointee(op.source)}"
    return Instruction(name, _ordered(text, (), inputs))


def _load_matrices(op: tensor_cores.LoadMatrices) -> Instruction:
    suffix = ".trans" * op.is_transposed
    text = f"ldmatrix.sync.aligned.m8n8.x4{suffix}.shared.b16 {_registers(0, 4)}, [%4]"
    body = _ordered(text, [f'"=r"(r{n})' for n in range(4)], [f'"r"({_in_shared("x0")})'])
    name = f"load_matrices{'_transposed' * op.is_transposed}_{kernel.pointee(op.line)}"
    return Instruction(name, body)


def _types(factors: str) -> tuple[str, str, str, int]:
    """Returns PTX's types for the sums and the operands, the sums' constraint, and the depth."""
    factor, depth = _FACTORS[factors]
    is_float = tensor_cores.SUM_TYPES[factors] is F32
    return "f32" if is_float else "s32", factor, "f" if is_float else "r", depth


def _mma(op: tensor_cores.Mma) -> Instruction:
    total, factor, letter, depth = _types(op.factors)
    registers = ", ".join(_registers(*span) for span in ((0, 4), (4, 4), (8, 2), (10, 4)))
    text = f"mma.sync.aligned.m16n8k{depth}.row.col.{total}.{factor}.{factor}.{total} {registers};"
    outputs = ", ".join(f'"={letter}"(r{n})' for n in range(4))
    inputs = ", ".join(f'"{"r" if n < 6 else letter}"(x{n})' for n in range(10))
    body = f'asm volatile("{text}"\n        : {outputs}\n        : {inputs});'
    return Instruction(f"mma_{op.factors}", body)


def _descriptor(pointer: str, skipped: str, panel_bytes: int) -> str:
    """Returns the matrix descriptor of a swizzled tile, for `wgmma`.

    In units of 16 bytes, it says where the tile is, and how far apart its panels and its groups of
    eight lines are.
    """
    fields = 1 << 62 | (tensor_cores.SWIZZLE_BYTES // 16) << 32 | max(panel_bytes // 16, 1) << 16
    low = (
        f"(({_in_shared(pointer)} & 0x3ffff) / 16 + ((unsigned){skipped} / 16 + {fields % 2**32}))"
    )
    return f'"l"({fields >> 32 << 32:#x}ull | {low})'


def _group_mma(op: tensor_cores.GroupMma) -> Instruction:
    total, factor, letter, depth = _types(op.factors)
    count, words = len(op.sums), len(op.a) // 4 * 4
    skipped, first_sum = len(op.a) + 1, len(op.operands) - count
    inputs = [f'"r"(x{n})' for n in range(words)]
    inputs += [
        _descriptor(f"x{words + n}", f"x{skipped + n}", panel) for n, panel in enumerate(op.panels)
    ]
    operands = [_registers(0, count), _registers(count, 4) if words else f"%{count}"]
    operands += [f"%{count + len(inputs) - 1}", str(int(not op.overwrites))]
    operands += ["1", "1"] * (total == "f32")  # Neither operand is negated.
    if depth == 16:  # Only 16-bit operands may be transposed.
        operands += [str(int(panel > 0)) for panel in op.panels]
    shape = f"m64n{2 * count}k{depth}"
    text = f"wgmma.mma_async.sync.aligned.{shape}.{total}.{factor}.{factor} {', '.join(operands)}"
    outputs = [f'"+{letter}"(x{first_sum + n})' for n in range(count)]
    name = "_".join(map(str, (shape, op.factors, *op.panels, *["anew"] * op.overwrites)))
    return Instruction(f"group_mma_{name}", _ordered(text, outputs, inputs))


def _pinned(op: Op) -> tuple[str, str]:
    """Returns a name's suffix, and empty `asm`s that no use of the variables may cross."""
    is_float = [x.type == kernel.VariableType(F32) for x in op.operands]
    pins = (
        f'asm volatile("" : "+{"f" if flag else "r"}"(x{n}) : : "memory");\n    '
        for n, flag in enumerate(is_float)
    )
    return f"_of_{len(is_float)}_{sum(is_float)}" if is_float else "", "".join(pins)
