"""The kernel that calls a LAPACK routine on each matrix of its task's share of a batch.

It links to no library: a binding, which the host makes at run time, gives it the routine's address
and the place of each argument. `refc/abi/bindings.py` has the layout.
"""

from refc.abi import bindings as abi
from refc.codegen.cpu.language import NAMESPACE, function, subroutine
from refc.codegen.cpu.memory import call_with_words, load, store
from refc.codegen.cpu.replay import Bytes, Int, Words, copy_bytes, div, index, index_at, ui8, ui8_at

i32, i32_at = NAMESPACE["i32"], NAMESPACE["i32_at"]
# These are the bits of the exponent, in the last four bytes of an f32 and of an f64.
_F32_EXPONENT, _F64_EXPONENT = 0x7F800000, 0x7FF00000


@subroutine
def locate(bases: Words, workspace: Int, word: Int, matrix: Int) -> Int:
    """Returns the address of the place at this word of the binding."""
    binding = index_at(load(bases, abi.BINDING, 1))
    base = load(binding, word, 1)
    start = workspace if base == abi.WORKSPACE else load(bases, base, 1)
    return start + load(binding, word + 1, 1) + matrix * load(binding, word + 2, 1)


@function
def fill(bases: Words, workspace: Int, word: Int, matrix: Int) -> None:
    binding, source = index_at(load(bases, abi.BINDING, 1)), word + abi.PLACE_WORDS
    target, size = (
        locate(bases, workspace, word, matrix),
        load(binding, source + abi.PLACE_WORDS, 1),
    )
    if load(binding, source, 1) != abi.ZEROS:
        copy_bytes(ui8_at(locate(bases, workspace, source, matrix)), ui8_at(target), 0, size)
        return
    for at in range(size):
        store(ui8_at(target), at, ui8(0))


@function
def is_finite(address: Int, count: Int, width: Int) -> Int:
    exponent = _F32_EXPONENT if width == 4 else _F64_EXPONENT
    for n in range(count):
        if index(load(i32_at(address + (n + 1) * width - 4), 0, 1)) & exponent == exponent:
            return 0
    return 1


@subroutine
def call_lapack(task: Int, scratch: Bytes, bases: Words) -> None:
    binding = index_at(load(bases, abi.BINDING, 1))
    workspace = load(bases, abi.WORKSPACE, 1) + task * load(binding, abi.WORKSPACE_BYTES, 1)
    matrices, tasks = load(binding, abi.MATRICES, 1), load(binding, abi.TASKS, 1)
    floats, width = load(binding, abi.GUARDED_FLOATS, 1), load(binding, abi.FLOAT_BYTES, 1)
    for matrix in range(div(task * matrices, tasks), div((task + 1) * matrices, tasks)):
        for n in range(load(binding, abi.FILL_COUNT, 1)):
            fill(bases, workspace, abi.FILLS + n * abi.FILL_WORDS, matrix)
        first = load(bases, abi.FIRST_TENSOR, 1) + matrix * floats * width
        if is_finite(first, floats, width) == 0:
            store(i32_at(locate(bases, workspace, abi.INFO, matrix)), 0, i32(abi.NOT_FINITE))
        elif load(binding, abi.ROUTINE, 1) != 0:
            for n in range(abi.MOST_ARGUMENTS):
                word = abi.ARGUMENTS + n * abi.PLACE_WORDS
                store(index_at(workspace), n, locate(bases, workspace, word, matrix))
            call_with_words(load(binding, abi.ROUTINE, 1), index_at(workspace))
