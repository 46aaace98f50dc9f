"""What a schedule needs to know about a processor."""

from dataclasses import dataclass

from refc.dialects.core.types import ElementType


@dataclass(frozen=True)
class Machine:
    vector_bytes: int
    vector_registers: int
    cache_bytes: int  # of the largest cache that a core has to itself
    threads: int  # a hint for dividing work: the code runs on any number
    has_fma: bool = True  # or else `fma` is emulated, which is exact and slow

    def lanes(self, element: ElementType) -> int:
        return self.vector_bytes // max(element.bytes, 4)


@dataclass(frozen=True)
class Gpu:
    """What every device of a GPU target is taken to have. A driver refuses one with less."""

    threads: int  # of a workgroup, at most
    shared_bytes: int  # of a workgroup
    has_tensor_cores: bool = False

    def __post_init__(self) -> None:
        if self.threads not in [2**n for n in range(9)] or self.shared_bytes < 32 << 10:
            raise ValueError("a Gpu has 1, 2, 4, ... or 256 threads, and 32 KiB or more to share")
