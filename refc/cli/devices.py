"""`refc devices`."""

import argparse

import numpy as np

from refc.codegen.cpu import processors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(arguments: argparse.Namespace) -> None:
    cpu = "unavailable: it needs AVX2 and FMA, or NEON"
    if instruction_sets := processors.host_instruction_sets():
        cpu = f"native code: {', '.join(instruction_sets)}; threads: {processors.thread_count()}"
    for target, device, description in (
        ("TARGET", "DEVICE", "RUNS"),
        ("cpu", "cpu", cpu),
        ("reference", "reference", f"the interpreter, on NumPy {np.__version__}"),
    ):
        print(f"{target:12}{device:12}{description}")
