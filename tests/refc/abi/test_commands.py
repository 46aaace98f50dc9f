"""The encoding of commands, and their meaning in the native loop, in Python and in the spec."""

import ctypes
import re
from random import Random

import numpy as np
import pytest

import refc
from refc.abi import commands, thread_pool
from refc.abi.encoder import Encoder
from refc.abi.plan import Plan
from refc.runtime.artifact import Artifact
from refc.runtime.cpu.pool import pool_for
from refc.runtime.replay.command_loop import advance

LEAST, MOST = -(2**63), 2**63 - 1


def random_command(random):
    def some(count):
        return [random.randrange(100) for _ in range(count)]

    return random.choice(
        [
            commands.Compute(random.randint(commands.ADD, commands.LOAD), *some(4)),
            commands.JumpUnless(*some(2)),
            commands.AskUnless(*some(2)),
            commands.Dispatch(*some(2), some(random.randrange(6))),
            commands.Return(),
        ]
    )


@pytest.mark.parametrize("seed", range(5))
def test_decoding_inverts_encoding(seed):
    random, encoder, expected = Random(seed), Encoder(Plan()), []
    for command in (random_command(random) for _ in range(100)):
        position = encoder.position
        encoder.emit(command)
        expected.append((position, type(command), command, encoder.position))
    decoded = commands.decode(encoder.plan.commands).items()
    assert [(at, type(x), x, following) for at, (x, following) in decoded] == expected


@pytest.fixture(scope="module")
def run_natively():
    artifact = Artifact(refc.compile_str("func.func @main() { return }"))
    target = artifact.targets["cpu"]
    pool = pool_for(target["instruction_set"], artifact.blob(target["replay"]))

    def run(plan):
        words, registers = np.int64(plan.commands), np.int64(plan.registers)
        return pool.replays(words, registers)[0](), registers.tolist()

    return run


def run_in_python(plan):
    registers = list(plan.registers)
    advance(commands.decode(plan.commands), registers, 0)
    return registers


def computing(opcode, *operands):
    encoder = Encoder(Plan())
    result = encoder.compute(opcode, *map(encoder.constant, operands))
    encoder.emit(commands.Return())
    return encoder.plan, result


@pytest.mark.parametrize(
    ("name", "operands", "expected"),
    [
        ("ADD", (MOST, 1), LEAST),
        ("DIV", (-7, 2), -3),
        ("DIV", (7, 0), -1),
        ("DIV", (LEAST, -1), LEAST),
        ("REM", (-7, 2), -1),
        ("REM", (7, 0), 7),
        ("LT", (-1, 0), 1),
        ("SELECT", (2, 5, 6), 5),
        ("MUL", (2**62, 4, 0), 0),
        ("WRAP", (0x1FE, 8), -2),
    ],
)
def test_corners_are_as_the_spec_says(run_natively, name, operands, expected):
    plan, result = computing(getattr(commands, name), *operands)
    assert run_natively(plan)[1][result] == run_in_python(plan)[result] == expected


def test_a_size_cannot_overflow(run_natively):
    plan, _ = computing(commands.MUL, 2**61, 4, 1)
    assert run_natively(plan)[0] == commands.OVERFLOWED
    with pytest.raises(refc.ExecutionError, match="64 bits"):
        run_in_python(plan)


@pytest.mark.parametrize(("width", "expected"), [(1, 255), (2, 65535), (4, 2**32 - 1), (8, -1)])
def test_a_load_extends_with_zeros(run_natively, width, expected):
    word = ctypes.c_int64(-1)
    plan, result = computing(commands.LOAD, ctypes.addressof(word), width)
    assert run_natively(plan)[1][result] == expected


@pytest.mark.parametrize("seed", range(10))
def test_both_loops_agree_on_random_arithmetic_and_jumps(run_natively, seed):
    random, encoder = Random(seed), Encoder(Plan())
    numbers = [0, 1, -1, LEAST, MOST, *(random.randint(-(2**n), 2**n) for n in range(2, 62, 6))]
    known = list(map(encoder.constant, numbers))
    for _ in range(300):
        opcode, (x, y, z) = random.randrange(commands.LOAD), random.choices(known, k=3)
        y = encoder.constant(random.randint(1, 63)) if opcode == commands.WRAP else y
        z = encoder.constant(0) if opcode == commands.MUL else z
        skip = encoder.jump(unless=random.choice(known))
        known.append(encoder.compute(opcode, x, y, z))
        encoder.set_target(skip, encoder.position)
    encoder.emit(commands.Return())
    status, registers = run_natively(encoder.plan)
    own = slice(commands.FIXED_REGISTERS, None)
    assert status == commands.FINISHED and registers[own] == run_in_python(encoder.plan)[own]


def test_the_spec_has_the_numbers_of_the_code(pytestconfig):
    text = (pytestconfig.rootpath / "spec/artifact.md").read_text("utf-8")
    listed = {name: int(n) for n, name in re.findall(r"^\| (-?\d+) \| `([A-Z_]+)` \|", text, re.M)}
    defined = vars(commands) | vars(thread_pool)
    assert listed == {name: defined[name] for name in listed}
    numbers = {name for name, value in vars(commands).items() if type(value) is int}
    assert numbers - listed.keys() == {"FIXED_REGISTERS", "COPY_BYTES_PER_TASK"}
