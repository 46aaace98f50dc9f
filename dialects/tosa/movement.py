"""This module defines constants, and ops that rearrange elements."""

import math
from typing import Any

import numpy as np
from xdsl.printer import Printer

from refc.dialects import stablehlo
from refc.dialects.core import syntax
from refc.dialects.core.constraints import rank_of, shape_of, total_size
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT, INTS
from refc.dialects.core.op import Operand, Operands, Property
from refc.dialects.core.types import type_of
from refc.dialects.core.windows import padded
from refc.dialects.stablehlo.common import pick
from refc.dialects.tosa.base import ANY, INTEGERS, Tosa, element, wide
from refc.elements import Array


class Const(Tosa, stablehlo.Constant):
    """Holds its elements as `value`, as before TOSA 1.0, since passes know constants by that."""

    name = "tosa.const"

    def check(self) -> None:
        fits = self.value.type.shape == self.type.shape
        fits &= self.value.type.element in (self.element_type, element(self.result))
        self.require(fits, "the values have the result's type")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" values({self.value})")
        syntax.print_rest(self, printer, ["value"], short=False)


class ConstShape(Const):
    name = "tosa.const_shape"


class Identity(Tosa):
    name = "tosa.identity"
    input1 = Operand()

    def check(self) -> None:
        self.gives(shape_of(self.input1), element(self.input1))

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.input1]


class Concat(Tosa):
    name = "tosa.concat"
    input1 = Operands()
    axis = Property(INT)

    def check(self) -> None:
        self.require(self.input1, "it has an operand")
        self.takes(ANY, *self.input1)
        self.require(len(set(map(rank_of, self.input1))) == 1, "the operands have one rank")
        self.has_axis(self.axis, self.input1[0])
        columns = enumerate(zip(*map(shape_of, self.input1), strict=True))
        shape = [
            total_size(*n) if d == self.axis else self.agree(f"dimension {d}", *n)
            for d, n in columns
        ]
        self.gives(shape, element(self.input1[0]))

    def evaluate(self, env: Interpreter) -> Any:
        return np.concatenate(env.all(self.input1), self.axis)


class Pad(Tosa):
    name = "tosa.pad"
    input1 = Operand()
    padding = Operand()
    pad_const = Operand()

    def check(self) -> None:
        self.takes(ANY, self.input1, self.pad_const)
        self.require(type_of(self.pad_const).count == 1, "'pad_const' is one number")
        pads = self.has_list("padding", 2 * rank_of(self.input1))
        self.require(all(n is None or n >= 0 for n in pads), "no padding is negative")
        shape = map(total_size, shape_of(self.input1), pads[::2], pads[1::2])
        self.gives(shape, element(self.input1))

    def evaluate(self, env: Interpreter) -> Any:
        x, pads, fill = env.all(self.operands)
        self.expect((pads >= 0).all(), "has a negative padding")
        pads = tuple(pads.tolist())
        return padded(x, fill.reshape(()), pads[::2], pads[1::2], (0,) * x.ndim)


class Reshape(Tosa):
    """One size may be -1, which stands for what the others leave."""

    name = "tosa.reshape"
    input1 = Operand()
    shape = Operand()

    def check(self) -> None:
        sizes, count = self.has_list("shape", self.type.rank), type_of(self.input1).count
        given = [size for size in sizes if size != -1]
        fits = len(sizes) - len(given) <= 1 and all(n is None or n >= 0 for n in given)
        self.require(fits, "no size is negative, except that one may be -1")
        self.gives((None if size == -1 else size for size in sizes), element(self.input1))
        if count is not None and None not in given:
            part = math.prod(size or 0 for size in given)
            fits = (part > 0 and count % part == 0) if -1 in sizes else count == part
            fits &= self.type.count in (None, count)
            self.require(fits, f"the result has the input's {count} elements")

    def evaluate(self, env: Interpreter) -> Any:
        self.expect((env[self.shape] >= -1).all(), "has a negative size")
        return env[self.input1].reshape(env[self.shape].tolist())


class Reverse(Tosa):
    name = "tosa.reverse"
    input1 = Operand()
    axis = Property(INT)

    def check(self) -> None:
        self.has_axis(self.axis, self.input1)
        self.gives(shape_of(self.input1), element(self.input1))

    def evaluate(self, env: Interpreter) -> Any:
        return np.flip(env[self.input1], self.axis)


class Slice(Tosa):
    """A size of -1 reaches to the end."""

    name = "tosa.slice"
    input1 = Operand()
    start = Operand()
    size = Operand()

    def check(self) -> None:
        rank = rank_of(self.input1)
        starts, sizes = self.has_list("start", rank), self.has_list("size", rank)
        shape = []
        for whole, start, size in zip(shape_of(self.input1), starts, sizes, strict=True):
            if size == -1:
                size = None if whole is None or start is None else whole - start
            first, count = start or 0, size or 0
            fits = min(first, count) >= 0 and (whole is None or first + count <= whole)
            self.require(fits, "the slice lies within the input")
            shape.append(size)
        self.gives(shape, element(self.input1))

    def evaluate(self, env: Interpreter) -> Any:
        x, starts, sizes = env[self.input1], wide(env[self.start]), wide(env[self.size])
        ends = np.where(sizes == -1, x.shape, starts + sizes)
        fits = (starts >= 0) & (starts <= ends) & (ends <= x.shape)
        self.expect(fits.all(), "has a slice that is not within its input")
        return x[tuple(map(slice, starts, ends))]


class Tile(Tosa):
    name = "tosa.tile"
    input1 = Operand()
    multiples = Operand()

    def check(self) -> None:
        counts = self.has_list("multiples", rank_of(self.input1))
        self.require(all(n is None or n >= 0 for n in counts), "no multiple is negative")
        rows: Any = zip(shape_of(self.input1), counts, strict=True)
        self.gives((None if None in row else math.prod(row) for row in rows), element(self.input1))

    def evaluate(self, env: Interpreter) -> Any:
        return np.tile(env[self.input1], env[self.multiples].tolist())


class Transpose(Tosa):
    name = "tosa.transpose"
    input1 = Operand()
    perms = Property(INTS)

    def check(self) -> None:
        is_permutation = sorted(self.perms) == list(range(rank_of(self.input1)))
        self.require(is_permutation, "'perms' holds each dimension once")
        self.gives(pick(shape_of(self.input1), self.perms), element(self.input1))

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.input1].transpose(self.perms)


class Indexing(Tosa):
    """`indices[n, w]` chooses a row of `values[n]`. One out of range is an error."""

    values = Operand()
    indices = Operand()

    def checked_batch(self) -> int | None:
        self.has_rank(3, values=self.values)
        self.has_rank(2, indices=self.indices)
        self.takes(INTEGERS, self.indices)
        return self.agree("the batch size", *(shape_of(x)[0] for x in self.operands))

    def rows(self, env: Interpreter) -> tuple[Array, Array]:
        values, indices = env[self.values], wide(env[self.indices])
        env.require_equal(self, len(values), len(indices))
        count = values.shape[1]
        fits = (indices >= 0) & (indices < count)
        self.expect(fits.all(), f"has an index that is not from 0 to below {count}")
        return np.arange(len(values))[:, None], indices


class Gather(Indexing):
    name = "tosa.gather"

    def check(self) -> None:
        batch = self.checked_batch()
        shape = batch, shape_of(self.indices)[1], shape_of(self.values)[2]
        self.gives(shape, element(self.values))

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.values][self.rows(env)]


class Scatter(Indexing):
    """TOSA forbids a repeated index. Here the last row with that index wins."""

    name = "tosa.scatter"
    input = Operand()

    def check(self) -> None:
        self.has_rank(3, input=self.input)
        self.takes(ANY, self.values, self.input)
        batch, (_, rows, channels) = self.checked_batch(), shape_of(self.input)
        self.agree("the number of indices", shape_of(self.indices)[1], rows)
        channels = self.agree("the channels", shape_of(self.values)[2], channels)
        self.gives([batch, shape_of(self.values)[1], channels], element(self.values))

    def evaluate(self, env: Interpreter) -> Any:
        values, indices, rows = env.all(self.operands)
        env.require_equal(self, (*indices.shape, values.shape[2]), rows.shape)
        result = values.copy()
        result[self.rows(env)] = rows
        return result
