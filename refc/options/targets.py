"""Defines the names of targets and devices, and the flags that choose them."""

import argparse
import os
from collections.abc import Mapping
from typing import Any

from refc.errors import ArtifactError, CompileError
from refc.options import plugins
from refc.options.parsing import count, flags_of

TARGETS = {  # Each target is listed with its aliases.
    "cpu": ("llvm-cpu", "dylib-llvm-aot"),
    "reference": ("vmvx",),
    "opencl": (),
    "opencl-spirv": (),
    "vulkan": ("vulkan-spirv",),
    "cuda": (),
}
DEVICES = {  # Each device is listed with its aliases, which include the names of its targets.
    "cpu": ("local-task", "local-sync", "dylib", *TARGETS["cpu"]),
    "reference": TARGETS["reference"],
    "opencl": ("opencl-spirv",),
    "vulkan": TARGETS["vulkan"],
    "cuda": (),
    "cuda-emulator": (),
}
# Help shows this, so that it need not look for plug-ins.
TARGET_NAMES = f"{', '.join(TARGETS)} or a plug-in's"
OTHER_DEVICES = "*"  # This key binds the logical devices that are not bound by name.
# One device serves all logical devices, or a mapping names one for each.
Devices = str | Mapping[str, str] | None


def _canonical(name: str, own: Mapping[str, tuple[str, ...]], others: plugins.Group) -> str | None:
    for main_name, other_names in own.items():
        if name == main_name or name in other_names:
            return main_name
    return name if name in others.installed() else None


def target_named(name: str) -> str:
    if target := _canonical(name, TARGETS, plugins.EMITTERS):
        return target
    known = ", ".join([*TARGETS, *plugins.EMITTERS.installed()])
    raise CompileError(f"unknown target '{name}'; choose from {known}")


def device_named(name: str) -> tuple[str, int]:
    """Splits a name such as `opencl:1` into a driver and the number of one of its devices."""
    driver, _, number = name.partition(":")
    if not number.isdecimal() or len(number) > 4:
        driver, number = name, "0"
    if main_name := _canonical(driver, DEVICES, plugins.DRIVERS):
        return main_name, int(number)
    known = ", ".join([*DEVICES, *plugins.DRIVERS.installed()])
    raise ArtifactError(f"unknown device '{driver}'; choose from {known}")


def targets_run_by(driver: str) -> tuple[str, ...]:
    """Returns the targets that a driver runs, the usual one first. Some may be aliases."""
    target = driver.removesuffix("-emulator")
    return target, *DEVICES.get(target, ())


def target_for(target: str | None, device: Devices) -> str:
    """Returns the target to compile for, when a user may have named a target, a device or both."""
    if isinstance(device, Mapping):
        device = device.get(OTHER_DEVICES) or next(iter(device.values()), None)
    if target is None and device is not None:
        target = device if device in TARGETS else targets_run_by(device_named(device)[0])[0]
    return target_named(target or "cpu")


def targets_for(target: str | None, device: Devices) -> list[str]:
    """Returns that target, and then those that the logical devices bound by name need."""
    targets = [target_for(target, device)]
    for name in device.values() if isinstance(device, Mapping) else ():
        needed = target_for(None, name)
        if all(device_named(needed) != device_named(other) for other in targets):
            targets.append(needed)
    return targets


class _BindDevice(argparse.Action):
    """Parses `--device` into one device, or into a mapping once a logical device is named."""

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        _, flags, text, *_ = arguments
        name, _, device = text.rpartition("=")
        bound = flags.device if isinstance(flags.device, dict) else {OTHER_DEVICES: flags.device}
        bound = {key: x for key, x in bound.items() if x} | {name or OTHER_DEVICES: device}
        flags.device = device if list(bound) == [OTHER_DEVICES] else bound


def add_place_flags(parser: argparse.ArgumentParser) -> None:
    flag = flags_of(parser)
    flag("--target NAME", f"{TARGET_NAMES} (default: the device's, or cpu)")
    help = "one that `refc devices` lists (default: the target's); repeat it to bind by name"
    flag("--device [LOGICAL=]NAME", help, action=_BindDevice)


def add_thread_flag(parser: argparse.ArgumentParser) -> None:
    flag = flags_of(parser)
    flag("--threads N", "default: REFC_THREADS, or one for each core", type=count)


def apply_thread_flag(flags: argparse.Namespace) -> None:
    if flags.threads:
        os.environ["REFC_THREADS"] = str(flags.threads)
