"""Narrows 64-bit types to 32 bits, for devices that lack them.

This changes results, so it runs only when a flag asks. Every value, constant, global and signature
changes. A constant that does not fit is an error, and so is an op that depends on all 64 bits.

    %c = constant dense<7> : tensor<i64>     ->     %c = constant dense<7> : tensor<i32>
    %y = add %x, %c : tensor<i64>                   %y = add %x, %c : tensor<i32>
"""

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from refc.dialects.core.attributes import DenseAttr, NumberAttr
from refc.dialects.core.op import Op, walk
from refc.dialects.core.types import ELEMENTS, ElementType, element_of
from refc.dialects.core.verifier import verify
from refc.dialects.iree.parameters import WeightAttr
from refc.elements import Array
from refc.errors import CompileError
from refc.host.layouts import narrowed
from refc.lowering.input.utils.retyping import retype, retyped

INTEGERS = {ELEMENTS["i64"]: ELEMENTS["i32"], ELEMENTS["ui64"]: ELEMENTS["ui32"]}
FLOATS = {ELEMENTS["f64"]: ELEMENTS["f32"], ELEMENTS["complex<f64>"]: ELEMENTS["complex<f32>"]}


def demote(module: ModuleOp, i64: bool = True, f64: bool = True) -> None:
    """Narrows 64-bit types to 32 bits in every value, constant, global and signature."""
    narrower = (INTEGERS if i64 else {}) | (FLOATS if f64 else {})

    def change(element: ElementType) -> ElementType:
        return narrower.get(element, element)

    for op in walk(module):
        if op.name.endswith(("bitcast", "bitcast_convert", "rng_bit_generator")):
            elements = set(map(element_of, (*op.operands, *op.results)))
            only_changes_sign = "bitcast" in op.name and elements <= set(INTEGERS)
            if not (only_changes_sign or elements.isdisjoint(narrower)):
                raise op.error("depends on all 64 bits, so it cannot be demoted")
        key = "initial_value" if "initial_value" in op.properties else "value"
        match op.properties.get(key):
            case DenseAttr() as old if old.type.element in narrower:
                values = _narrowed(op, old.elements, narrower[old.type.element])
                op.properties[key] = DenseAttr.packed(values, retyped(old.type, change))
            case WeightAttr() as old if old.type.element in narrower:
                layout = old.layout.converted(str(narrower[old.type.element]))
                layout = layout._replace(is_demoted=not old.layout.conversions)
                op.properties[key] = old.laid_out(layout, retyped(old.type, change))
            case NumberAttr() as old if old.element in narrower:
                [number] = _narrowed(op, np.array([old.value]), narrower[old.element])
                op.properties[key] = NumberAttr.of(number, narrower[old.element])
    retype(module, change)
    try:
        verify(module)
    except CompileError as error:
        raise CompileError(f"once demoted, {error.message}", error.location) from None


def _narrowed(op: Op, values: Array, to: ElementType) -> Array:
    try:
        return narrowed(values, to.dtype)
    except OverflowError as error:
        raise op.error(str(error)) from None
