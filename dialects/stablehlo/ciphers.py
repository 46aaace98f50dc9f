"""This module writes Threefry-2x32 (20 rounds) and Philox-4x32 (10) as scalar expressions.

They are from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

from refc.dialects.core.types import integer_type
from refc.dialects.scalar.expression import Scalar

U32, U64 = integer_type(32, signed=False), integer_type(64, signed=False)

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def halves(x: Scalar) -> list[Scalar]:
    """Splits a word of 64 bits, with the low half first."""
    return [x.to(U32), (x >> 32).to(U32)]


def joined(words: list[Scalar]) -> list[Scalar]:
    """Joins each pair of halves into a word."""
    pairs = zip(words[::2], words[1::2], strict=True)
    return [low.to(U64) | (high.to(U64) << 32) for low, high in pairs]


def threefry(key: Scalar, counter: Scalar) -> list[Scalar]:
    """Returns two random words of 32 bits."""
    keys = halves(key)
    keys.append(keys[0] ^ keys[1] ^ _PARITY)
    x, y = halves(counter)
    x, y = x + keys[0], y + keys[1]
    for n in range(1, 6):
        for distance in _ROTATIONS[(n - 1) % 2]:
            x += y
            y = ((y << distance) | (y >> (32 - distance))) ^ x
        x, y = x + keys[n % 3], y + keys[(n + 1) % 3] + n
    return [x, y]


def philox(key: Scalar, low: Scalar, high: Scalar) -> list[Scalar]:
    """Returns four random words of 32 bits, from a counter of 128."""
    keys, x = halves(key), halves(low) + halves(high)
    for _ in range(10):
        first_low, first_high = halves(x[0].to(U64) * _MULTIPLIERS[0])
        third_low, third_high = halves(x[2].to(U64) * _MULTIPLIERS[1])
        x = [third_high ^ x[1] ^ keys[0], third_low, first_high ^ x[3] ^ keys[1], first_low]
        keys = [half + step for half, step in zip(keys, _KEY_STEPS, strict=True)]
    return x
