"""This module defines the record of what differs between the languages like C."""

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

    name: str  # It must differ wherever the body or the parameters do.
    body: str


@dataclass(frozen=True)
class Dialect:
    """One language's spellings. Most fields are templates for `str.format`."""

    preamble: str
    f64_preamble: str
    scalars: Mapping[str, str]  # It spells i8, ui8 and so on to f64.
    builtins: Mapping[str, str]  # It names a function for "sqrt f32", "popcount ui64" and the like.
    # These are the bodies of functions of x, y and z, for "div_f32", "f32_from_f16" and the like.
    bodies: Mapping[str, str]
    helper: str  # It precedes each function other than the kernel.

    # It precedes the kernel's name, and takes {threads}, or {bounds}, which adds `resident`.
    kernel: str
    leading_parameters: tuple[str, ...]
    task: str
    thread: str
    barrier: str

    global_space: str
    shared_space: str
    restrict: str
    shared: str  # It declares an array, and takes {type}, {name}, {count} and {alignment}.
    takes_offsets: bool  # A pointer then arrives as a buffer and a count of bytes.

    # It defines a type, and takes {name}, {element}, {native}, {lanes}, {fields} and {bytes}.
    vector: str
    pack: str  # It makes a vector of type {name} from {fields}.
    vector_cast: str  # It casts an {address}, which is aligned to suit, to a pointer {type}.
    # It spells an op that C lacks.
    instruction: Callable[[Op], Instruction | None] = lambda op: None
    # This declares {name}, the bytes from which arrays are cut if they are too large to be static.
    dynamic_shared: str | None = None
    # This is the body of an optimisation barrier: a function that returns the 32 bits of x. Narrow
    # integers are then not computed in 16 bits, where ptxas 13.0 gets `neg` and `max` wrong.
    opaque: str | None = None
