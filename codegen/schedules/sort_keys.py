"""This module recognises a comparator that orders by integer keys, which need no comparisons."""

from typing import NamedTuple

from refc.dialects import linalg
from refc.dialects.core.types import ELEMENTS, element_of
from refc.dialects.linalg.nest import accumulators
from refc.dialects.scalar.expression import Apply, Scalar, nodes, substitute


class Piece(NamedTuple):
    """Up to 32 bits of a key, as an unsigned number. Accumulators stand for the sorted elements."""

    value: Scalar
    bits: int


def key_pieces(op: linalg.Sort) -> list[Piece] | None:
    """Returns the key, least significant piece first, if the order is lexicographic on integers."""
    both = accumulators([element_of(x) for x in op.ins] * 2)
    left, right = both[: len(op.ins)], both[len(op.ins) :]

    def pieces_of(test: Scalar) -> list[Piece] | None:
        match test:
            case Apply(primitive="lt" | "gt" as primitive, args=(x, y)):
                is_descending = primitive == "gt"
                if set(right).intersection(nodes([x])):
                    x, y, is_descending = y, x, not is_descending
                is_one_key = substitute([x], dict(zip(left, right, strict=True))) == [y]
                is_plain = x.type.is_integer and x.type.bits >= 8
                if is_one_key and is_plain and set(right).isdisjoint(nodes([x])):
                    return _pieces(~x if is_descending else x)
            case Apply(primitive="or", args=(first, Apply(primitive="and", args=(tie, rest)))):
                is_tie = isinstance(tie, Apply) and tie.primitive == "eq"
                if is_tie and set(tie.args) == set(first.args):
                    major, minor = pieces_of(first), pieces_of(rest)
                    is_single = isinstance(first, Apply) and first.primitive != "or"
                    return minor + major if major and minor and is_single else None
        return None

    return pieces_of(op.precedes(left, right))


def _pieces(key: Scalar) -> list[Piece]:
    bits = key.type.bits
    unsigned = (key ^ key.type.limits[0]).to(ELEMENTS[f"ui{bits}"])
    return [
        Piece((unsigned >> low).to(ELEMENTS["ui32"]), min(bits, 32)) for low in range(0, bits, 32)
    ]
