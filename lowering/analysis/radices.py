"""This module factors the length of a Fourier transform into the radices of its stages."""

from functools import cache

UNROLLED_RADIX = 16  # A butterfly of up to so many points is written out, and runs in registers.

# These costs are in cycles, for each point of a whole vector of transforms.
_MOVING_CYCLES = 12  # A point is read from memory and written back.
_STAGE_CYCLES = 6  # A point passes through an unrolled butterfly.


@cache
def radices(length: int, largest: int = UNROLLED_RADIX) -> tuple[int, ...]:
    """Returns as few factors of up to `largest` as will do, of about equal size.

    A larger prime stands alone.
    """
    primes, divisor = [], 2
    while length > 1:
        divisor = length if divisor * divisor > length else divisor
        if length % divisor:
            divisor += 1
        else:
            primes.append(divisor)
            length //= divisor
    for count in range(1, len(primes)):
        merged = [1] * count
        for prime in reversed(primes):
            merged[merged.index(min(merged))] *= prime
        if all(radix <= largest or radix in primes for radix in merged):
            return tuple(merged)
    return tuple(primes)


def transform_cycles(length: int) -> int:
    """Estimates the cycles that one vector of complex transforms takes in the CPU's schedule."""
    # A prime that is not unrolled takes that many multiply-adds for each point, two in a cycle.
    stages = (_STAGE_CYCLES + (r // 2 if r > UNROLLED_RADIX else 0) for r in radices(length))
    return length * (_MOVING_CYCLES + sum(stages))
