"""This module builds a shader that copies.

On an H100 it is over three times as fast as Vulkan's own command.
"""

from refc.runtime.gpu.device import Copy
from refc.spirv import shader
from refc.spirv.enums import BuiltIn
from refc.spirv.function import Function
from refc.spirv.module import U32, Module

_THREADS, _VECTOR_BYTES = 256, 16
TASK_BYTES = _THREADS * _VECTOR_BYTES
_LEAST_TASKS = 64


def tasks_for(copy: Copy) -> int:
    """Returns how many tasks of the shader take the start of a copy. The command does the rest."""
    is_aligned = (copy.source.offset | copy.target.offset) % _VECTOR_BYTES == 0
    tasks = copy.size // TASK_BYTES
    return tasks if is_aligned and tasks >= _LEAST_TASKS else 0


def module() -> Module:
    """Builds the shader, which takes the source and the target."""
    f = Function(shader.new_module(), "copy")
    slots = shader.Arguments(f, 2, has_64_bits=False)
    task = f.built_in(BuiltIn.WorkgroupId, U32) + slots.integer(shader.FIRST_TASK, 32)
    thread = f.built_in(BuiltIn.LocalInvocationId, U32)
    starts = (slots.address(shader.FIRST_ARGUMENT + n) for n in range(2))
    source, target = (
        shader.advanced(shader.advanced(start, task, TASK_BYTES), thread, _VECTOR_BYTES)
        for start in starts
    )
    shader.store(target, shader.load(source, U32, 4))
    f.finish()
    shader.declare_entry(f, _THREADS)
    return f.module
