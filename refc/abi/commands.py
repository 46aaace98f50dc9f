"""The commands that a call replays, and their encoding as 64-bit words.

Commands compute sizes and addresses in registers, jump, dispatch kernels and make requests of the
host. A position is the index of a command's first word. Unless a comment says otherwise, an operand
is the number of a register.
"""

from collections.abc import Sequence
from typing import NamedTuple

# These are the opcodes of `Compute`. They are plain numbers, since Numba compiles them in too.
ADD, SUB, DIV, REM, MIN, MAX, AND, OR, XOR, EQ, LT, SELECT = range(12)
MUL = 12  # If z is not 0, the product is a size and must not overflow.
WRAP = 13  # The result is the low y bits of x, sign-extended.
LOAD = 14  # The result is the y bytes at the address x, zero-extended.
# Each of the other commands has one opcode.
JUMP_UNLESS, ASK_UNLESS, DISPATCH, RETURN = range(15, 19)

# These registers have a fixed role.
POSITION = 0  # The native loop starts at this position, and notes here where it has stopped.
SCRATCH = 1  # This is the address of thread 0's scratch memory.
SCRATCH_BYTES = 2  # Each thread has this much scratch memory.
ARGUMENTS = 3  # The native loop gathers a dispatch's arguments at this address.
THREADS = 4  # The native loop notes here how many threads it has, for kernels to divide work by.
FIXED_REGISTERS = 5

# The native loop returns one of these, or else the number of a request.
FINISHED = -1
PAUSED = -2  # A long loop pauses now and then, so that the host can notice signals.
OVERFLOWED = -3  # A size does not fit in 64 bits.
OVERFLOW_MESSAGE = "a tensor's size does not fit in 64 bits"

# These symbols name the native command loop, a worker thread's loop and the copy kernel.
REPLAY_SYMBOL, WORK_SYMBOL, COPY_SYMBOL = "refc_replay", "refc_work", "refc_copy"
LAPACK_SYMBOL = "refc_lapack"  # This kernel runs the bindings of `bindings.py`.
# A dispatch of this many tasks has one, which runs on threads of its own while the workers rest.
OWN_THREADS = -1
COPY_BYTES_PER_TASK = 1 << 17


class Compute(NamedTuple):
    opcode: int  # This is one of ADD to LOAD.
    result: int
    x: int
    y: int
    z: int


class JumpUnless(NamedTuple):
    condition: int
    target: int  # This is a position.


class AskUnless(NamedTuple):
    condition: int
    request: int  # This is an index into the plan's requests.


class Dispatch(NamedTuple):
    kernel: int
    tasks: int
    arguments: Sequence[int]


class Return(NamedTuple):
    """Ends the call."""


Command = Compute | JumpUnless | AskUnless | Dispatch | Return
# This maps the position of each command to that command and the position of the next.
Decoded = dict[int, tuple[Command, int]]


def encode(command: Command) -> Sequence[int]:
    match command:
        case Compute():
            return command
        case JumpUnless():
            return JUMP_UNLESS, *command
        case AskUnless():
            return ASK_UNLESS, *command
        case Dispatch(kernel, tasks, arguments):
            return DISPATCH, kernel, tasks, len(arguments), *arguments
        case Return():
            return RETURN, 0, 0  # The native loop reads three words of every command.


def decode(words: Sequence[int]) -> Decoded:
    decoded: Decoded = {}
    command: Command
    at = 0
    while at < len(words):
        opcode, first, second = words[at : at + 3]
        if opcode <= LOAD:
            command = Compute(*words[at : at + 5])
        elif opcode == JUMP_UNLESS:
            command = JumpUnless(first, second)
        elif opcode == ASK_UNLESS:
            command = AskUnless(first, second)
        elif opcode == DISPATCH:
            command = Dispatch(first, second, words[at + 4 : at + 4 + words[at + 3]])
        else:
            command = Return()
        following = at + len(encode(command))
        decoded[at], at = (command, following), following
    return decoded
