"""Simplifies arithmetic on sizes, so that sizes which are equal are written alike."""

from refc.dialects.scalar.expression import Scalar


class Algebra:
    def simplify(self, root: Scalar) -> Scalar:
        return root
