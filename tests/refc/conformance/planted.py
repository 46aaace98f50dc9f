"""Engines with a fault planted in each. They are the reference, but for that."""

import os
import time

from refc.conformance.engines import find


def right(text, arguments):
    return find("reference")(text, arguments)


def takes_minimum_for_maximum(text, arguments):
    return right(text.replace("stablehlo.maximum", "stablehlo.minimum"), arguments)


def swaps_exp_only_when_fused(text, arguments):
    """Returning the result of each op, as `diff` first does, makes the fault go away."""
    is_fused = '"stablehlo.negate"' in text and len(right(text, arguments)) == 1
    return right(text.replace("exponential", "tanh") if is_fused else text, arguments)


def computes_in_f64(text, arguments):
    wide = [x.astype("float64") if x.dtype == "float32" else x for x in arguments]
    results = right(text.replace("f32", "f64"), wide)
    return [x.astype("float32") if x.dtype == "float64" else x for x in results]


def dies_of_negate_and_hangs_on_abs(text, arguments):
    if "stablehlo.negate" in text:
        os._exit(3)
    if "stablehlo.abs" in text:
        time.sleep(600)
    return right(text, arguments)


def needs_the_first_comment(text, arguments):
    assert text.startswith("// A peer needs this.")
    return right(text, arguments)
