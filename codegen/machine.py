"""This module holds the records of what a CPU or a GPU has. Passes and schedules ask only these."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from refc.abi.dots import DotInstruction
from refc.dialects.core.types import ElementType
from refc.lowering.target import Target


@dataclass(frozen=True)
class Cpu(Target):
    """The record of a kind of processor."""

    vector_bytes: int
    vector_registers: int
    cache_bytes: int  # This is the largest cache that a core has to itself.
    tuned_threads: int  # The tuner starts from the choices for so many. No code depends on it.
    # Without the instruction, `fma` is emulated, which is exact and slow. So is converting f16.
    has_fma: bool = True
    dots: Sequence[DotInstruction] = ()  # It has these, the best first.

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
    """The record of a kind of device. A driver refuses a kernel that needs more than it has."""

    threads: int  # A workgroup has at most so many threads.
    shared_bytes: int  # A workgroup has so much shared memory.
    name: str = ""  # The name tells this kind from the others of its target.
    most_threads: int = 0  # A workgroup may have so many if its threads need few registers.
    subgroup: int = 1  # So many threads with consecutive numbers can `kernel.exchange` values.
    widest_subgroup: int = 1  # A workgroup exchanges values only if it is a multiple of this.
    atomics: Collection[int] = ()  # `kernel.atomic` takes integers of these widths.
    halves: Collection[str] = ()  # The device converts these 16-bit floats to and from f32.
    half_primitives: Collection[str] = ()  # It computes these in `halves` without converting.
    estimates: bool = False  # It has `kernel.estimate`, and a `min` of one instruction.
    converts_slowly: bool = False  # Converting small integers to f32 is slower than arithmetic.
    copies_async: bool = False  # It copies to shared memory while its threads go on.
    products: Sequence[MmaIntrinsic] = ()  # Its tensor cores have these, the best first.
    _: KW_ONLY
    has_costly_launches: bool = True
    has_workgroups: bool = True
    has_large_cache: bool = False
    runs_on_host: bool = False

    def __post_init__(self) -> None:
        if self.threads not in [2**n for n in range(9)] or self.shared_bytes < 32 << 10:
            raise ValueError("a Gpu has 1, 2, 4, ... or 256 threads, and 32 KiB or more to share")


# Tools that lower a program for no device in particular use these two records.
ANY_CPU, ANY_GPU = Target(), Gpu(threads=256, shared_bytes=32 << 10)
