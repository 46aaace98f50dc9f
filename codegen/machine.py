"""What a schedule needs to know about a processor."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from refc.dialects.core.types import ElementType
from refc.lowering.pipeline import Pass
from refc.lowering.target import Target


@dataclass(frozen=True)
class Cpu(Target):
    vector_bytes: int
    vector_registers: int
    cache_bytes: int  # of the largest cache that a core has to itself
    threads: int  # a hint for dividing work: the code runs on any number
    has_fma: bool = True  # or else `fma` is emulated, which is exact and slow

    def lanes(self, element: ElementType) -> int:
        return self.vector_bytes // max(element.bytes, 4)


class MmaIntrinsic(NamedTuple):
    """An instruction of tensor cores."""

    element: str  # Both operands have this type.
    threads: int  # that run it together: a warp, or a warp group
    rate: int  # multiply-adds in a cycle of one multiprocessor, at best
    allows_transposed: bool = True  # it also takes a factor that does not lie along the depth


@dataclass(frozen=True)
class Gpu(Target):
    """What a kind of device is taken to have. A driver refuses a kernel that needs more."""

    threads: int  # of a workgroup, at most
    shared_bytes: int  # of a workgroup
    name: str = ""  # among its target's kinds
    most_threads: int = 0  # of a workgroup whose threads need few registers, if that is more
    subgroup: int = 1  # threads with consecutive numbers that can `kernel.exchange` values
    widest_subgroup: int = 1  # that a device may have; only a workgroup of whole ones exchanges
    atomics: Collection[int] = ()  # the widths of the integers that `kernel.atomic` takes
    halves: Collection[str] = ()  # the 16-bit floats that it converts to and from f32 itself
    half_primitives: Collection[str] = ()  # those that it computes in `halves` themselves
    estimates: bool = False  # it has `kernel.estimate`, and a `min` of one instruction
    converts_slowly: bool = False  # from small integers to f32, beside its arithmetic
    copies_async: bool = False
    products: Sequence[MmaIntrinsic] = ()  # its tensor cores' instructions, the best first
    _: KW_ONLY
    has_costly_launches: bool = True
    has_workgroups: bool = True
    has_large_cache: bool = False

    def __post_init__(self) -> None:
        if self.threads not in [2**n for n in range(9)] or self.shared_bytes < 32 << 10:
            raise ValueError("a Gpu has 1, 2, 4, ... or 256 threads, and 32 KiB or more to share")


# Tools that lower a program for no device in particular use these two records.
ANY_CPU, ANY_GPU = Target(), Gpu(threads=256, shared_bytes=32 << 10)


def any_target_for(step: Pass) -> Target:
    """Returns a record whose pipeline has that pass."""
    return ANY_CPU if step.suits(ANY_CPU) else ANY_GPU
