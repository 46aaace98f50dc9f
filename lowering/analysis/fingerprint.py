"""This module describes what an op computes, in a form that can be compared and hashed.

`simplify` merges ops by their fingerprints, `deduplicate-executables` merges executables, and a
tuning file names a dispatch by a digest of its executable's fingerprint.
"""

from collections.abc import Collection, Hashable
from typing import NamedTuple

from xdsl.ir import Attribute

from refc.dialects.core.op import Op, Value, walk
from refc.dialects.iree import hal
from refc.dialects.iree.hints import HIGHEST_PRECISION, HINT


class Description(NamedTuple):
    """One op, without its regions, its location and the names of its values."""

    name: str
    operands: tuple[int | Value, ...]  # A value that the fingerprint defines is its number.
    properties: frozenset[tuple[str, Attribute]]
    defined_types: tuple[Attribute, ...]  # The results come first, and then the block arguments.
    # The rest keeps ops from being merged, but is no part of a tuning file's key.
    block_lengths: tuple[tuple[int, int], ...]
    device_and_hint: Hashable


def fingerprint(root: Op, ignoring: Collection[str] = ()) -> tuple[Description, ...]:
    """Describes `root` and the ops in it, in order, without the properties in `ignoring`."""
    numbers: dict[Value, int] = {}
    descriptions = []
    for op in walk(root):
        blocks = op.blocks
        defined = [*op.results, *(argument for block in blocks for argument in block.args)]
        for value in defined:
            numbers[value] = len(numbers)
        description = Description(
            op.name,
            tuple([numbers.get(value, value) for value in op.operands]),
            frozenset([item for item in op.properties.items() if item[0] not in ignoring]),
            tuple([value.type for value in defined]),
            tuple([(len(block.args), len(block.ops)) for block in blocks]),
            (hal.device_of(op), op.attributes.get(HINT), HIGHEST_PRECISION in op.attributes),
        )
        descriptions.append(description)
    return tuple(descriptions)
