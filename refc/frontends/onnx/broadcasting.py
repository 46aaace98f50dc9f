"""Decides how two symbolic sizes broadcast. In ONNX either may turn out to be 1.

An operand that may stretch is read at `select(size == 1, 0, i)`, which is right for every call but
slower than a plain read. So this module looks for a proof that it cannot.
"""

from refc.dialects.scalar.expression import FALSE, ONE, Index, Scalar, constant, nodes, select
from refc.frontends.onnx.algebra import Algebra, primitive_of


class Broadcasting:
    def __init__(self, algebra: Algebra) -> None:
        self._algebra = algebra
        self._sources: dict[Index, frozenset[Index]] = {}  # A size is the broadcast of these.

    def common_size(self, x: Index, y: Index) -> Index:
        x, y = sorted(map(self._algebra.simplify, (x, y)), key=lambda n: len(nodes([n])))
        if y.known is not None:
            x, y = y, x
        for one, other in ((x, y), (y, x)):
            if not self.may_stretch(one, other) or self._sources_of(other) <= self._sources_of(one):
                return one
        common = self._algebra.simplify(select(x.eq(1), y, x))
        self._sources.setdefault(common, self._sources_of(x) | self._sources_of(y))
        return common

    def may_stretch(self, size: Index, target: Index) -> bool:
        """Returns whether `size` can be 1 in a call in which `target` is not."""
        is_one = self._is_one(size)
        return is_one is not FALSE and is_one is not self._is_one(target)

    def _sources_of(self, size: Index) -> frozenset[Index]:
        return self._sources.get(size, frozenset([size]))

    def _is_one(self, size: Index) -> Scalar:
        """Tests a size for 1, without the clamps that make no difference to the test."""
        size = self._algebra.simplify(size)
        for inner, limit in (
            (size.args, size.args[::-1]) if primitive_of(size) in ("min", "max") else ()
        ):
            low, high = (
                (constant(2), limit) if primitive_of(size) == "min" else (limit, constant(0))
            )
            if self._algebra.at_most(low, high):
                return self._is_one(inner)
        return self._algebra.simplify(size.eq(ONE))
