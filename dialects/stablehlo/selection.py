"""This module defines `select_and_scatter`, the gradient of a pooling that picks an element."""

from typing import Any

import numpy as np
from xdsl.ir import Operation

from refc.dialects.core.algorithms import collision_free_rounds
from refc.dialects.core.constraints import rank_of, same_element, shape_of, spelled
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INTS
from refc.dialects.core.op import Body, Op, Operand, Property
from refc.dialects.core.types import compatible
from refc.dialects.core.windows import Window, sliding
from refc.dialects.stablehlo.attributes import PADDING
from refc.dialects.stablehlo.combiners import Combiner
from refc.dialects.stablehlo.common import Return, combiner_fault, is_comparator, same_shape
from refc.elements import Array


class SelectAndScatter(Op):
    """Windows, and the elements in one, are taken in row-major order.

    Padding is never selected, so a window that holds nothing else scatters nothing.
    """

    name = "stablehlo.select_and_scatter"
    print = Operation.print  # StableHLO has only the generic form.
    takes_per_axis = False
    terminator = Return
    operand = Operand()
    source = Operand()
    init_value = Operand()
    window_dimensions = Property(INTS, default=())
    window_strides = Property(INTS, default=())
    padding = Property(PADDING, default=())
    select = Body()
    scatter = Body()

    @property
    def windows(self) -> list[Window]:
        return Window.each(rank_of(self.operand), self.window_strides, self.padding, (), ())

    def check(self) -> None:
        shape = shape_of(self.operand)
        extents, strides = self.window_dimensions, self.window_strides
        self.require(same_element(self.operand, self.source), "(C1) the element types agree")
        self.require(rank_of(self.init_value) == 0, "init_value is a scalar")
        self.require(same_element(self.operand, self.init_value), "(C3) init_value is an element")
        self.require(len(extents) == len(shape), "(C4) the window has the operand's rank")
        self.require(min(extents, default=1) > 0, "(C5) the window is not empty")
        self.require(len(strides) in (0, len(shape)), "(C6) window_strides cover each dimension")
        self.require(min(strides, default=1) > 0, "(C7) window_strides are positive")
        self.require(len(self.padding) in (0, len(shape)), "(C8) padding covers each dimension")
        counts = list(map(Window.positions, self.windows, shape, extents))
        fits = compatible(counts, shape_of(self.source))
        self.require(fits, f"(C2) source's shape is {spelled(counts)}")
        compares = is_comparator(self.select, [self.operand])
        self.require(compares, "(C9) select takes two elements and gives an i1")
        fault = combiner_fault(self.scatter, self, [self.source])
        self.require(fault is None, f"(C10) in scatter, {fault}")
        self.require(same_shape(self.operand, self.result), "(C11) the shape is kept")

    def selected(self, env: Interpreter) -> Array:
        """Returns, the flat position of the element that each window selects, or else -1."""
        x, extents = env[self.operand], self.window_dimensions
        elements = sliding(x, np.zeros((), x.dtype), self.windows, extents)
        positions = sliding(np.arange(x.size).reshape(x.shape), -1, self.windows, extents)
        best, chosen = np.zeros(elements.shape[: x.ndim], x.dtype), np.array(-1)
        for inside in np.ndindex(extents):
            element, position = elements[(..., *inside)], positions[(..., *inside)]
            [keeps] = env.run_elementwise(self.select, [best, element])
            moves = (position >= 0) & ((chosen < 0) | ~keeps)
            best, chosen = np.where(moves, element, best), np.where(moves, position, chosen)
        return chosen

    def evaluate(self, env: Interpreter) -> Any:
        combiner = Combiner(self.scatter)
        source, init = combiner.held(env.all(self.operands[1:]), [self.result] * 2)
        chosen, x = self.selected(env), env[self.operand]
        env.require_equal(self, chosen.shape, source.shape)
        result, source = np.full(x.size, init), source.reshape(-1)
        for windows, targets in collision_free_rounds(chosen.shape, [chosen], [x.size]):
            [result[targets]] = combiner.run(env, [result[targets], source[windows]])
        return combiner.rounded([result.reshape(x.shape)], self.results)[0]
