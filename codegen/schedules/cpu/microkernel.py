"""The register tile at the heart of every contraction."""

from collections.abc import Sequence
from dataclasses import dataclass

from refc.codegen.builder import KernelBuilder
from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType
from refc.dialects.kernel import PointerType, pointee
from refc.dialects.scalar.expression import (
    Index,
    Scalar,
    captured,
    ceil_div,
    constant,
    fma,
    minimum,
)

_PARAMETERS = (
    "a", "a_row", "a_step", "b", "b_step", "c", "c_row", "depth", "rows", "adds",
    "ahead", "ahead_step", "ahead_run", "run_steps",
)  # fmt: skip


def transpose_square(
    caller: KernelBuilder, lanes: int, source: Value, target: Value, row: int
) -> None:
    """target[j * row + i] = source[i * lanes + j]. It zips the halves log(lanes) times."""

    def define(k: KernelBuilder, arguments: Sequence[Value]) -> list[Scalar]:
        for argument, name in zip(arguments, ("source", "target", "row"), strict=True):
            argument.name_hint = name
        lines, half = [k.load(arguments[0], i * lanes, lanes) for i in range(lanes)], lanes // 2
        zips = [[n // 2 + n % 2 * lanes + start for n in range(lanes)] for start in (0, half)]
        for _ in range(lanes.bit_length() - 1):
            lines = [k.shuffle(lines[i], lines[i + half], z) for i in range(half) for z in zips]
        for j, line in enumerate(lines):
            k.store(arguments[1], captured(arguments[2]) * j, line, lanes)
        return []

    name = f"transpose_{lanes}x{lanes}_{pointee(source)}"
    caller.call(name, [source, target, row], define, inline=False)


@dataclass(frozen=True)
class Tile:
    """A block of results that stays in registers while the sum runs."""

    element: ElementType
    rows: int
    vectors: int
    lanes: int
    is_fused: bool = True  # its products and sums are rounded as one
    prefetches: int = 1  # in each step

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def multiply(self, caller: KernelBuilder, **arguments: Value | Scalar | int) -> None:
        """c[i, j] = the sum over k < depth of a[i, k] * b[k, j], added to c[i, j] if `adds`.

        `a_row`, `a_step`, `b_step` and `c_row` are strides. All of the tile is written to c,
        but only `rows` rows of a are read. Meanwhile it prefetches bytes from `ahead`, each
        `ahead_step` after the last. After `run_steps` steps it starts again, `ahead_run` further.
        """
        name = f"tile_{self.rows}x{self.columns}_{self.element}_{self.prefetches}"
        values = [arguments[parameter] for parameter in _PARAMETERS]
        caller.call(name, values, self._define, inline=False)

    def _define(self, k: KernelBuilder, arguments: Sequence[Value]) -> list[Scalar]:
        for argument, name in zip(arguments, _PARAMETERS, strict=True):
            argument.name_hint = name
        a, b, c, ahead = pointers = [x for x in arguments if isinstance(x.type, PointerType)]
        a_row, a_step, b_step, c_row, depth, rows, adds, ahead_step, ahead_run, run_steps = (
            captured(argument) for argument in arguments if argument not in pointers
        )
        lanes, starts = self.lanes, range(0, self.columns, self.lanes)
        sums = {
            (i, j): k.variable(constant(0, self.element), f"sum{i}x{j}", lanes)
            for i in range(self.rows)
            for j in starts
        }
        row_starts: list[Index] = [
            k.named(minimum(i, rows - 1) * a_row, "row") for i in range(self.rows)
        ]
        with k.loop("run", 0, ceil_div(depth, run_steps)) as run:
            first = k.named(run * run_steps, "first")
            cursor = k.variable(run * ahead_run, "cursor")
            with k.loop("k", first, minimum(first + run_steps, depth)) as step:
                for _ in range(self.prefetches):
                    k.prefetch(ahead, at := cursor.get())
                    cursor.set(at + ahead_step)
                rights = {j: k.load(b, step * b_step + j, lanes) for j in starts}
                for i, row in enumerate(row_starts):
                    left = k.load(a, row + step * a_step)
                    for j, right in rights.items():
                        held = sums[i, j].get()
                        sums[i, j].set(
                            fma(left, right, held) if self.is_fused else left * right + held
                        )
        with k.when(adds):
            for (i, j), total in sums.items():
                total.set(total.get() + k.load(c, c_row * i + j, lanes))
        for (i, j), total in sums.items():
            k.store(c, c_row * i + j, total.get(), lanes)
        return []
