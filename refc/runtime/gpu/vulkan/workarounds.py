"""This module hides from NVIDIA's Vulkan driver the integer idioms that it compiles wrongly.

In driver 580, swapping the bytes of 16 bits gives 0, and negating the least i8 or i16 does not
wrap. It finds them however they are spelled, so an operand gets a zero that it cannot foresee.
"""

from functools import cache

from refc.spirv import shader
from refc.spirv.enums import Op, Storage
from refc.spirv.function import Function
from refc.spirv.module import U32, Instruction, Module, Type

# For each instruction: up to which width of its result, how many of its operands, and which bit of
# an address is their zero. The bits differ, so that the zeros of two instructions do not cancel.
_HIDDEN: dict[int, tuple[int, int, int]] = {
    Op.BitwiseOr: (64, 1, 0),
    Op.BitwiseXor: (64, 2, 1),
    Op.IAdd: (16, 2, 2),
    Op.ISub: (16, 1, 3),
    **dict.fromkeys((Op.IMul, Op.SDiv), (16, 2, 4)),
    **dict.fromkeys((Op.UConvert, Op.SConvert), (16, 1, 5)),
}


def hide_idioms(module: Module) -> None:
    @cache
    def hider(type: Type, bit: int) -> int:
        f = Function(module, f"hidden_{type}")
        [pushed] = (id for id, where in module.variables.items() if where == Storage.PushConstant)
        pointer = module.pointer(Storage.PushConstant, module.scalar(U32))
        path = (f.constant(shader.ZEROS).id, f.constant(0).id)
        address = f.value(Op.Load, U32, f.result(Op.AccessChain, pointer, pushed, *path))
        f.finish(f.parameter(type) + (address >> bit & 1).to(type))  # It is aligned to 64.
        return f.id

    types, old, new = module.types(), module.code, list[Instruction]()
    module.code = []  # It collects the functions that hide.
    for op, *words in old:
        widest, count, bit = _HIDDEN.get(op, (0, 0, 0))
        if count and types[words[1]].bits <= widest:
            for at, operand in enumerate(words[2 : 2 + count], 2):
                type, words[at] = types[operand], module.new_id()
                new.append(
                    (Op.FunctionCall, module.scalar(type), words[at], hider(type, bit), operand)
                )
        new.append((op, *words))
    module.code += new
