"""This module rounds sizes to powers of two, which is what workgroups and vectors come in."""

import math


def ceil_power_of_two(x: float, smallest: int, largest: int) -> int:
    """Rounds up to a power of two, and clamps the result."""
    return min(max(1 << max(math.ceil(x) - 1, 0).bit_length(), smallest), largest)


def floor_power_of_two(x: int) -> int:
    """Rounds down to a power of two, which is at least 1."""
    return 1 << max(x, 1).bit_length() - 1


def powers_of_two(smallest: int, largest: int) -> list[int]:
    return [1 << n for n in range(largest.bit_length()) if 1 << n >= smallest]


def log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1
