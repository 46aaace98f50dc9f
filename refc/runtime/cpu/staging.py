"""Lets a result take the buffer of a donated argument that the program reads as it writes.

Such a result is computed in an arena, and copied out at the end. XLA would do the same with a
temporary of its own, but on fresh pages in each call, which takes several times as long.

    ask for result               ask for the arena, unless a call has left one
    dispatch x -> result   ->    dispatch x -> arena
    return                       copy arena -> result
                                 return
"""

from collections.abc import Mapping

from refc.abi import commands, requests
from refc.abi.encoder import Encoder
from refc.abi.plan import Plan

_ALIGNMENT = 64


def stage_results(plan: Plan, donations: Mapping[int, int]) -> None:
    """Makes each argument of `donations` a donor of its result, unless either has a partner."""
    results = list(map(plan.allocation_of, plan.outputs))
    donors, signature = {request.donor for request in results}, plan.signature
    staged = {
        plan.outputs[output].request: (results[output], argument)
        for argument, output in donations.items()
        if argument not in donors and results[output].donor is None
        if signature.inputs[argument] == signature.outputs[output]
    }
    if not staged:
        return
    decoded, encoder = commands.decode(plan.commands), Encoder(plan)
    first_ask, after_ask = next(
        (position, following)
        for position, (command, following) in decoded.items()
        if isinstance(command, commands.AskUnless) and command.request in staged
    )

    _divert(encoder, first_ask)
    arena = requests.Arena(encoder.register(), encoder.register(), encoder.register())
    encoder.ask(arena, unless=arena.capacity)
    for request, _ in staged.values():
        offset, size = plan.registers[arena.size], plan.registers[request.size]
        encoder.compute(commands.ADD, arena.address, encoder.constant(offset), into=request.address)
        plan.registers[arena.size] += size + -size % _ALIGNMENT
    encoder.jump(after_ask)

    for position, (command, _) in decoded.items():
        if isinstance(command, commands.Return):
            _divert(encoder, position)
    for number, (request, argument) in staged.items():
        plan.requests[number] = moved = request._replace(address=encoder.register(), donor=argument)
        _copy(encoder, plan.registers[request.size], request.address, moved.address)
    encoder.emit(commands.Return())


def _divert(encoder: Encoder, position: int) -> None:
    """Replaces a command of three words by a jump to the commands that are appended next."""
    jump = commands.encode(commands.JumpUnless(encoder.constant(0), encoder.position))
    encoder.plan.commands[position : position + len(jump)] = jump


def _copy(encoder: Encoder, size: int, source: int, target: int) -> None:
    plan, tasks = encoder.plan, max(1, -(-size // commands.COPY_BYTES_PER_TASK))
    kernel = plan.symbols.setdefault(commands.COPY_SYMBOL, encoder.register())
    arguments = [encoder.constant(size), source, target]
    encoder.emit(commands.Dispatch(kernel, encoder.constant(tasks), arguments))
    plan.most_arguments = max(plan.most_arguments, len(arguments))
    plan.is_parallel |= tasks > 1
