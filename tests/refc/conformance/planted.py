"""Engines with a fault planted in each. They are the reference, but for that."""

import os
import time

from refc.conformance.engines import find


def right(text, arguments):
    return find("reference")(text, arguments)


def takes_minimum_for_maximum(text, arguments):
    return right(text.replace("stablehlo.maximum", "stablehlo.minimum"), arguments)


def dies_of_negate_and_hangs_on_abs(text, arguments):
    if "stablehlo.negate" in text:
        os._exit(3)
    if "stablehlo.abs" in text:
        time.sleep(600)
    return right(text, arguments)
