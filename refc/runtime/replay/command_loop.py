"""Follows the commands that only compute and jump. `refc/abi/commands.py` has their format."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refc.abi import commands
from refc.errors import ExecutionError
from refc.runtime.artifact import Artifact
from refc.runtime.gpu.device import Address

Registers = list[Any] | dict[int, Any]  # each holds a number, an `Address` or a kernel


class Commands:
    """What all calls of a function share."""

    def __init__(self, artifact: Artifact, signature: dict[str, Any], plan: dict[str, Any]) -> None:
        self.plan, self.words = plan, artifact.words(plan["commands"])
        self.initial: list[Any] = artifact.words(plan["registers"])
        outputs = zip(plan["outputs"], signature["outputs"], strict=True)
        self.outputs = {place["request"]: (place, tensor) for place, tensor in outputs}

    def shape_of(self, request: int, registers: Registers) -> tuple[int, ...]:
        """Of the result that this request allocates."""
        place, tensor = self.outputs[request]
        dynamic = (registers[register] for register in place["sizes"])
        return tuple(next(dynamic) if size is None else size for size in tensor["shape"])


def advance(words: Sequence[int], registers: Registers, at: int) -> int:
    """Gives the position of the next load, dispatch, request, return or jump to a loop's start."""
    while True:
        command, first, second = words[at : at + 3]
        if command < commands.LOAD:
            x, y, z = registers[second], registers[words[at + 3]], registers[words[at + 4]]
            registers[first] = _compute(command, x, y, z)
            at += 5
        elif command in (commands.JUMP_UNLESS, commands.ASK_UNLESS) and registers[first]:
            at += 3
        elif command == commands.JUMP_UNLESS and second > at:
            at = second
        else:
            return at


def _compute(command: int, x: Any, y: int, z: int) -> Any:
    if command == commands.SELECT:
        return y if x else z
    if isinstance(x, Address):
        return Address(x.memory, x.offset + y)
    if command == commands.MUL and z and abs(x * y) > 2**62:
        raise ExecutionError("a tensor's size does not fit in 64 bits")
    return _wrapped(_ARITHMETIC[command](x, y))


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


def loaded(address: Address, width: int) -> int:
    return _wrapped(int(address.read((), np.dtype(f"<u{width}"))))


def require_room(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise ExecutionError(f"{size} bytes are too many for this program's narrow indices")
