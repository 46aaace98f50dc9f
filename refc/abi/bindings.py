"""The layout of a binding: the 64-bit words that tell native code how to call a LAPACK routine.

LAPACK takes every argument by pointer, so one kernel can call any routine. That kernel's arguments
are the binding, the workspace, and the addresses of the call's operands and results. They are the
bases of all that it passes on.
"""

from typing import NamedTuple

# These are the first of the bases. Constants lie in the binding, and each task has a workspace.
BINDING, WORKSPACE, FIRST_TENSOR = range(3)
ZEROS = -1  # A fill whose source has this base writes zeros.


class Place(NamedTuple):
    """For matrix i of the batch, this is the address `bases[base] + offset + i * stride`."""

    base: int
    offset: int = 0
    stride: int = 0


class Fill(NamedTuple):
    """Copies bytes before each call, since a routine writes its results over its operands."""

    target: Place
    source: Place
    size: int


PLACE_WORDS, FILL_WORDS = 3, 7
MOST_ARGUMENTS = 15  # Every routine is passed this many, and ignores those that it does not take.
NOT_FINITE = -4  # A guarded matrix that is not finite gets this `info`.

# These are the positions of the words.
ROUTINE = 0  # This word holds the routine's address, or 0 if there is nothing to compute.
MATRICES = 1  # The batch has so many matrices.
TASKS = 2  # So many tasks share them.
WORKSPACE_BYTES = 3  # Each task has this much workspace.
# Some routines might iterate for ever on a matrix that is not finite. For those, the first operand
# is guarded: it has so many floats of so many bytes, and is not passed on unless all are finite.
GUARDED_FLOATS, FLOAT_BYTES = 4, 5
INFO = 6  # This place takes NOT_FINITE then.
ARGUMENTS = INFO + PLACE_WORDS  # Each argument has a place.
FILL_COUNT = ARGUMENTS + MOST_ARGUMENTS * PLACE_WORDS
FILLS = FILL_COUNT + 1  # The constants follow the fills.
