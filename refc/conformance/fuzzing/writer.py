"""Writes a random program as text, so that it depends on nothing that is under test."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from refc.conformance import spelling
from refc.elements import DTYPES, Array, describe, kind_of, raw

T = TypeVar("T")
Shape = tuple[int | None, ...]  # None stands for the program's one dynamic size.

_SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 33)
_FLOATS = (*["f32"] * 9, "f64", "f16", "bf16")
_OTHERS = (*["i32"] * 4, "i64", "i16", "i8", "ui8", "ui16", "ui32", "ui64", "i1", "i1")


class Tensor(NamedTuple):
    name: str
    shape: Shape
    element: str

    @property
    def type(self) -> str:
        return f"tensor<{describe(self.shape, DTYPES[self.element])}>"

    @property
    def kind(self) -> str:
        return kind_of(DTYPES[self.element])

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Returns the sizes that are static."""
        return tuple(size for size in self.shape if size is not None)

    @property
    def is_static(self) -> bool:
        return None not in self.shape


def _typed(tensors: Iterable[Tensor]) -> list[tuple[str, str]]:
    return [(x.name, x.type) for x in tensors]


class Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(self.random.getrandbits(64))
        self.dynamic_size = self.choose((1, 2, 5, 16, 19, 70)) if self.chance(0.2) else None
        self._has_extremes = self.chance(0.1)
        self._arguments: dict[Tensor, Array] = {}
        self._lines: list[str] = []
        self._visible: list[Tensor] = []
        self._used: set[Tensor] = set()
        self._count = 0

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def choose(self, options: Sequence[T]) -> T:
        return self.random.choice(options)

    def between(self, least: int, most: int) -> int:
        return self.random.randint(least, most)

    def shuffled(self, items: Iterable[T]) -> list[T]:
        listed = list(items)
        return self.random.sample(listed, len(listed))

    def size(self) -> int:
        return self.choose(_SIZES)

    def batch(self, static: int) -> int | None:
        """Returns the dynamic size if the program has one, and otherwise `static`."""
        return None if self.dynamic_size else static

    def shape(self) -> Shape:
        sizes = [self.batch(self.size()), *(self.size() for _ in range(self.between(0, 3)))]
        return tuple(self.shuffled(sizes))

    def actual(self, shape: Shape) -> tuple[int, ...]:
        return tuple(self.dynamic_size or 0 if size is None else size for size in shape)

    def count(self, shape: Shape) -> int:
        return math.prod(self.actual(shape))

    def float_element(self) -> str:
        return self.choose(_FLOATS)

    def element(self) -> str:
        return self.choose(_FLOATS if self.chance(0.65) else _OTHERS)

    def pick(self, suits: Callable[[Tensor], object] = bool) -> Tensor | None:
        """Picks a visible tensor. The latest are the likeliest, so that ops form chains."""
        if suitable := [x for x in self._visible if suits(x)]:
            return suitable[-1 - int(self.random.expovariate(1.2)) % len(suitable)]
        return None

    def _named(self, shape: Iterable[int | None], element: str) -> Tensor:
        self._count += 1
        return Tensor(f"%v{self._count}", tuple(shape), element)

    def argument(self, shape: Shape, element: str, values: Any = None) -> Tensor:
        """Adds an argument. Without `values` it is random, and later steps may pick it."""
        x = self._named(shape, element)
        if values is None:
            values = self._random_values(self.actual(shape), element)
            self._visible.append(x)
        self._arguments[x] = np.asarray(values).astype(DTYPES[element])
        return x

    def _random_values(self, shape: tuple[int, ...], element: str) -> Array:
        dtype, numbers = DTYPES[element], self.numbers
        if kind_of(dtype) == "f":
            values = np.asarray(numbers.standard_normal(shape))
            if self.chance(0.2):  # Coarse values give ties, and sums that are exact.
                values = np.round(values * 4) / 2 + 0.0
            extremes: Array = np.array([np.nan, np.inf, -np.inf, 0.0])
        elif dtype.kind == "b":
            return np.asarray(numbers.random(shape) < 0.5)
        else:
            least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
            limits = (least, most) if self.chance(0.2) else (max(least, -9), 9)
            values = np.asarray(numbers.integers(*limits, shape, dtype, endpoint=True))
            extremes = np.array([least, most], dtype)
        if self._has_extremes and values.size:
            places = numbers.integers(values.size, size=2)
            values = np.array(values)
            values.flat[places] = numbers.choice(extremes, 2)
        return np.asarray(values)

    def ops(
        self,
        name: str,
        operands: Sequence[Tensor],
        results: Sequence[tuple[Iterable[int | None], str]],
        *regions: str,
        **attributes: Any,
    ) -> list[Tensor]:
        """Writes one op in MLIR's generic syntax. Each result is a shape and an element type."""
        made = [self._named(*result) for result in results]
        op, settings = f"stablehlo.{name}", spelling.named(**attributes)
        self._lines.append(spelling.spelled(op, _typed(operands), _typed(made), settings, regions))
        self._used.update(operands)
        self._visible += made
        return made

    def op(
        self,
        name: str,
        operands: Sequence[Tensor],
        shape: Iterable[int | None],
        *regions: str,
        element: str = "",
        **attributes: Any,
    ) -> Tensor:
        """Writes an op with one result, whose element type is by default the first operand's."""
        result = shape, element or operands[0].element
        return self.ops(name, operands, [result], *regions, **attributes)[0]

    def map(self, name: str, *operands: Tensor) -> Tensor:
        return self.op(name, operands, operands[-1].shape, element=operands[-1].element)

    def region(
        self, types: Iterable[tuple[Shape, str]], fill: Callable[..., Sequence[Tensor]]
    ) -> str:
        """Writes a region. `fill` takes the block's arguments, and returns the block's results."""
        arguments = [self._named(*type) for type in types]
        outer = self._lines, self._visible
        self._lines, self._visible = [], [*self._visible, *arguments]
        returned = fill(*arguments)
        self._used.update(returned)
        text = spelling.region(_typed(arguments), self._lines, _typed(returned))
        self._lines, self._visible = outer
        return text

    def hidden(self, x: Tensor) -> Tensor:
        """Keeps later steps from picking `x`, and returns it."""
        self._visible.remove(x)
        return x

    def constant(self, values: Any, element: str) -> Tensor:
        array = np.asarray(values).astype(DTYPES[element])
        if element == "i1":
            literal = str(array.tolist()).lower()
        elif kind_of(array.dtype) != "f":
            literal = str(array.tolist())
        else:
            literal = f'"0x{array.tobytes().hex()}"' if array.ndim else hex(int(raw(array)))
        value = f"dense<{literal}> : {Tensor('', array.shape, element).type}"
        return self.hidden(self.op("constant", [], array.shape, element=element, value=value))

    def weights(self, shape: tuple[int, ...], element: str) -> Tensor:
        return self.constant(self._random_values(shape, element), element)

    def shape_tensor(self, shape: Shape) -> Tensor:
        """Writes the shape as a tensor, for the ops that take their sizes as an operand."""
        source = next((x for x in self._arguments if not x.is_static), None)
        source = source or self.argument((None,), "f32")
        axis = source.shape.index(None)
        size = self.op("get_dimension_size", [source], (), element="i32", dimension=axis)
        dynamic = self.hidden(self.op("reshape", [self.hidden(size)], [1]))
        parts = [dynamic if n is None else self.constant([n], "i32") for n in shape]
        return self.hidden(self.op("concatenate", parts, [len(shape)], dimension=0))

    def finish(self) -> tuple[str, list[Array]]:
        """Returns the text of `@main` and its arguments.

        It returns every unused value, and now and then one that is used or already returned.
        """
        results = [x for x in self._visible if x not in self._used]
        while not results or self.chance(0.25):
            results.append(self.choose(self._visible))
        donor = " {jax.buffer_donor = true}"
        takes = [(x.name, x.type + (donor if self.chance(0.1) else "")) for x in self._arguments]
        text = spelling.main_function(takes, self._lines, _typed(results))
        return text, list(self._arguments.values())
