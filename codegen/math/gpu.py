"""This module adapts the math library to a GPU, whose hardware replaces some of the formulas."""

from collections.abc import Sequence

from refc.codegen import math
from refc.codegen.builder import KernelBuilder, KernelModule
from refc.codegen.machine import Gpu
from refc.codegen.math import estimated, narrow, quotients
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32, ElementType, element_of
from refc.dialects.scalar.expression import Scalar, captured, constant
from refc.dialects.scalar.formulas.floats import at_least
from refc.dialects.upstream.arith import expression_of


def module_for(gpu: Gpu) -> KernelModule:
    def expand(
        b: KernelBuilder, primitive: str, args: Sequence[Value], type: ElementType
    ) -> Scalar | None:
        source, xs = element_of(args[-1]), list(map(captured, args))
        if primitive == "convert" and str(source) in gpu.halves:
            return None if type is F32 else xs[0].to(F32).to(type)
        if primitive == "convert" and str(type) in gpu.halves:
            return None if source is F32 else narrow.to_odd_f32(xs[0]).to(type)
        if primitive in gpu.half_primitives and str(source) in gpu.halves:
            return None
        if primitive in narrow.ON_THE_SIGN and source.is_float and source.bits == 16:
            return narrow.with_new_sign(primitive, *xs)
        if gpu.estimates and (formula := estimated.FORMULAS.get(source, {}).get(primitive)):
            return math.called(b, primitive, lambda _, *xs: at_least(F32)(formula)(*xs), args)
        is_inverse = expression_of(args[0]) is constant(1, F32)
        is_division = (primitive, source) == ("div", F32) and not is_inverse
        if gpu.estimates and is_division and quotients.is_shared(args[1]):
            operands = [*args, *map(b.emit, quotients.inverse_of(xs[1]))]
            return math.called(b, "div_by_inverse", quotients.by_inverse, operands)
        return math.expand(b, primitive, args, type)

    return KernelModule(expand, (lambda _, x: estimated.recognised(x)) if gpu.estimates else None)
