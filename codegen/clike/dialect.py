"""What differs between the languages like C."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from refc.abi.gpu import KERNEL_NAME
from refc.dialects.core.op import Op

__all__ = ["C_FUNCTIONS", "KERNEL_NAME", "Dialect", "Instruction"]

C_FUNCTIONS = {
    "abs": "fabs", "ceil": "ceil", "copysign": "copysign", "floor": "floor", "fma": "fma",
    "round_even": "rint", "sqrt": "sqrt",
}  # fmt: skip


class Instruction(NamedTuple):
    """The function that stands for an op. Its operands are x0, x1, ... and its results r0, r1, ...

    A variable is passed by reference, and so are the results if there are several.
    """

    name: str  # which differs wherever the body or the parameters do
    body: str


@dataclass(frozen=True)
class Dialect:
    """Most fields are templates for `str.format`."""

    preamble: str
    f64_preamble: str
    scalars: Mapping[str, str]  # the language's name for i8, ui8 and so on to f64
    builtins: Mapping[str, str]  # a function for each of "sqrt f32", "popcount ui64" and the like
    # Of functions of x, y and z that stand for "div_f32", "f32_from_f16" and the like.
    bodies: Mapping[str, str]
    helper: str  # what precedes a function other than the kernel

    kernel: str  # what precedes its name; of {threads}, or of {bounds}, which adds `resident`
    leading_parameters: tuple[str, ...]
    task: str
    thread: str
    barrier: str

    global_space: str
    shared_space: str
    restrict: str
    shared: str  # a declaration; of {type}, {name}, {count} and {alignment}
    takes_offsets: bool  # a pointer arrives as a buffer and a count of bytes

    vector: str  # a definition; of {name}, {element}, {native}, {lanes}, {fields} and {bytes}
    pack: str  # of {name} and {fields}
    vector_cast: str  # of an {address}, which is aligned to suit, to a pointer {type}
    instruction: Callable[[Op], Instruction | None] = lambda op: None  # for an op that C lacks
    # Declares {name}, the bytes from which arrays are cut if they pass `MOST_STATIC_SHARED_BYTES`.
    dynamic_shared: str | None = None
    # The body of a function that gives back the 32 bits of x, out of the compiler's sight. Narrow
    # integers are then not computed in 16 bits, where ptxas 13.0 gets `neg` and `max` wrong.
    opaque: str | None = None
