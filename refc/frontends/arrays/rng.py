"""This module draws random numbers from a key. The same key gives the same numbers."""

from dataclasses import dataclass

from refc.dialects.core.types import I64, ElementType
from refc.frontends.arrays.core import Array, Operand, asarray, make
from refc.frontends.arrays.sizes import Sizes, size_tensor


def fresh_key() -> Array:
    """Returns a key that differs in each call of the program."""
    least, greatest = (asarray(limit, I64).value for limit in I64.limits)
    sizes = size_tensor(())
    return make("rng", (), I64, a=least, b=greatest, sizes=sizes, rng_distribution="UNIFORM")


@dataclass
class Generator:
    """Draws from one key. Each draw has a seed of its own, so all are independent."""

    key: Array  # The key is an i64 scalar.
    draws: int = 0

    def uniform(
        self, shape: Sizes, dtype: ElementType, low: Operand = 0, high: Operand = 1
    ) -> Array:
        """Draws floats or integers that are at least `low` and less than `high`."""
        return self._draw("UNIFORM", shape, asarray(low, dtype), asarray(high, dtype))

    def normal(self, shape: Sizes, dtype: ElementType) -> Array:
        return self._draw("NORMAL", shape, asarray(0, dtype), asarray(1, dtype))

    def _draw(self, distribution: str, shape: Sizes, a: Array, b: Array) -> Array:
        self.draws += 1
        return make(
            "refc.seeded_rng",
            shape,
            a.dtype,
            a=a.value,
            b=b.value,
            sizes=size_tensor(shape),
            iterations=[self.key.value],
            rng_distribution=distribution,
            seed=self.draws,
        )
