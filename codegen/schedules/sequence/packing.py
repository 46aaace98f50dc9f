"""This module packs the calls of a costly function on several scalars into one call on a vector.

It is the one use of superword-level parallelism that surely pays, since such a function takes tens
of instructions, and to move a lane takes one:

    a, b, c = exp(x), exp(y), exp(z)     ->     v = exp([x, y, z, x]);  a, b, c = v[0], v[1], v[2]
"""

from collections.abc import Sequence

from refc.codegen.builder import KernelBuilder
from refc.dialects.scalar.expression import Scalar, captured

FUNCTIONS = (
    *("exp", "expm1", "log", "log1p", "pow", "tanh", "cbrt", "erf", "erfc"),
    *("sin", "cos", "tan", "atan2"),
)
_FEWEST_CALLS = 3  # Fewer calls overlap in the processor, and would only wait for the packing.


def in_vectors(b: KernelBuilder, calls: Sequence[Scalar], most_lanes: int) -> list[Scalar]:
    """Returns the value of each call, where all apply one function to scalars."""
    distinct, results = list(dict.fromkeys(calls)), dict[Scalar, Scalar]()
    for start in range(0, len(distinct), most_lanes):
        if len(group := distinct[start : start + most_lanes]) >= _FEWEST_CALLS:
            columns = zip(*(call.args for call in group), strict=True)
            vector = group[0].with_args(tuple(_packed(b, column) for column in columns))
            results.update((call, b.shuffle(vector, vector, [n])) for n, call in enumerate(group))
    return [results[x] if x in results else captured(b.emit(x)) for x in calls]


def _packed(b: KernelBuilder, scalars: Sequence[Scalar]) -> Scalar:
    """Returns a vector of the scalars. Any spare lanes repeat the first."""
    lanes = 1 << (len(scalars) - 1).bit_length()
    vector = captured(b.vector(scalars[0], lanes))
    for n, x in enumerate(scalars):
        if x is not scalars[0]:
            picks = [lanes if lane == n else lane for lane in range(lanes)]
            vector = b.shuffle(vector, captured(b.vector(x, lanes)), picks)
    return vector
