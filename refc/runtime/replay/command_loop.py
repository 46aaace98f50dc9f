"""Runs the commands that only compute and jump, as the native loop of `cpu` does."""

import operator
from collections.abc import Callable
from typing import Any

from refc.abi import commands
from refc.abi.commands import AskUnless, Compute, Decoded, JumpUnless
from refc.errors import ExecutionError
from refc.runtime.gpu.device import Address

Registers = list[Any] | dict[int, Any]  # Each holds a number, an `Address` or a kernel.


def advance(decoded: Decoded, registers: Registers, at: int) -> int:
    """Returns the position of the next load, dispatch, request, return or backward jump."""
    while True:
        command, following = decoded[at]
        if type(command) is Compute and command.opcode != commands.LOAD:
            opcode, result, x, y, z = command
            registers[result] = _compute(opcode, registers[x], registers[y], registers[z])
            at = following
        elif isinstance(command, (JumpUnless, AskUnless)) and registers[command.condition]:
            at = following
        elif type(command) is JumpUnless and command.target > at:
            at = command.target
        else:
            return at


def _compute(opcode: int, x: Any, y: int, z: int) -> Any:
    if opcode == commands.SELECT:
        return y if x else z
    if isinstance(x, Address):
        return Address(x.memory, x.offset + y)
    if opcode == commands.MUL and z and abs(x * y) > 2**62:
        raise ExecutionError(commands.OVERFLOW_MESSAGE)
    return _wrapped(_ARITHMETIC[opcode](x, y))


def _wrapped(value: int, bits: int = 64) -> int:
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def _quotient(x: int, y: int) -> int:
    return -1 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    commands.ADD: operator.add,
    commands.SUB: operator.sub,
    commands.MUL: operator.mul,
    commands.DIV: _quotient,
    commands.REM: lambda x, y: x - _quotient(x, y) * y,
    commands.MIN: min,
    commands.MAX: max,
    commands.AND: operator.and_,
    commands.OR: operator.or_,
    commands.XOR: operator.xor,
    commands.EQ: operator.eq,
    commands.LT: operator.lt,
    commands.WRAP: _wrapped,
}


def require_room(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise ExecutionError(f"{size} bytes are too many for this program's narrow indices")
