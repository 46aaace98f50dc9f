"""`refc devices` lists the devices of this machine, and the targets that each runs."""

import argparse
from collections.abc import Iterator

import numpy as np

from refc.abi import processors
from refc.runtime.gpu.device import Unavailable
from refc.runtime.gpu.drivers import all_drivers, devices_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command takes no arguments."""


def run(arguments: argparse.Namespace) -> None:
    for device, targets, description in (("DEVICE", "TARGETS", "WHAT IT IS"), *_rows()):
        print(f"{device:16}{targets:22}{description}", flush=True)


def _rows() -> Iterator[tuple[str, str, str]]:
    if instruction_sets := processors.host_instruction_sets():
        yield "cpu", "cpu", f"{', '.join(instruction_sets)}; threads: {processors.thread_count()}"
    else:
        yield "cpu", "-", "unavailable: it needs AVX2 and FMA, or NEON"
    yield "reference", "reference", f"the interpreter, on NumPy {np.__version__}"
    for driver in all_drivers():
        try:
            for number, device in enumerate(devices_of(driver)):
                name = f"{driver}:{number}" if number else driver
                yield name, ", ".join(device.targets), device.name
        except Unavailable as error:
            yield driver, "-", f"unavailable: {error}"
