"""This module lists the processors' instructions that multiply narrow numbers."""

from collections.abc import Callable
from typing import NamedTuple

from refc.abi.processors import Processor


class DotInstruction(NamedTuple):
    """An instruction that multiplies narrow numbers, of which each lane of 32 bits holds several.

    It multiplies those of two vectors in pairs, and adds the products to that lane of the sums,
    which are f32 or i32. No integer sum saturates.
    """

    name: str
    left: str  # These are the types of the factors.
    right: str
    instruction_set: str
    extension: str  # A processor of that set needs this too, unless it is empty.
    intrinsic: str  # This is LLVM's name for it.


# Of those that take the same types, the best comes first. LLVM upgrades the older signatures of
# these intrinsics, which take words, as it parses them.
DOTS = {
    dot.name: dot
    for dot in map(
        DotInstruction._make,
        (
            ("vpdpbusd.512", "ui8", "i8", "avx512", "avx512vnni", "x86.avx512.vpdpbusd.512"),
            ("vpdpbusd.256", "ui8", "i8", "avx2", "avxvnni", "x86.avx512.vpdpbusd.256"),
            ("sdot", "i8", "i8", "neon", "dotprod", "aarch64.neon.sdot.v4i32.v16i8"),
            ("pmaddwd.512", "i16", "i16", "avx512", "", "x86.avx512.pmaddw.d.512"),
            ("pmaddwd.256", "i16", "i16", "avx2", "", "x86.avx2.pmadd.wd"),
            ("pmaddwd.128", "i16", "i16", "sse2", "", "x86.sse2.pmadd.wd"),
            ("vdpbf16ps", "bf16", "bf16", "avx512", "avx512bf16", "x86.avx512bf16.dpbf16ps.512"),
            ("bfdot", "bf16", "bf16", "neon", "bf16", "aarch64.neon.bfdot.v4f32.v16i8"),
        ),
    )
}


def dots_of(processor: Processor) -> tuple[DotInstruction, ...]:
    return tuple(
        dot
        for dot in DOTS.values()
        if dot.instruction_set == processor.instruction_set
        and dot.extension in ("", *processor.extensions)
    )


def extensions_for(is_used: Callable[[DotInstruction], bool]) -> tuple[str, ...]:
    """Returns the extensions that some of the instructions need."""
    return tuple(sorted({dot.extension for dot in DOTS.values() if dot.extension and is_used(dot)}))
