"""Binds the devices that a program names to the drivers of this machine."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from refc.abi.plan import Plan
from refc.errors import ArtifactError
from refc.options import OTHER_DEVICES, Devices, device_named, targets_run_by
from refc.runtime.artifact import Artifact
from refc.runtime.gpu.device import Device
from refc.runtime.gpu.drivers import open_device
from refc.runtime.replay import program
from refc.runtime.runner import Runner

# These are imported on first use, since `reference` needs the compiler.
_HOST_DRIVERS = {"cpu": "refc.runtime.cpu.driver", "reference": "refc.runtime.reference"}
K = TypeVar("K")


class Bound(NamedTuple):
    """The target and the hardware that run the work of a logical device."""

    target: str
    gpu: Device | None  # None is the host.
    device: str  # This is the hardware's name, such as `opencl:0`.

    def plans(self, artifact: Artifact) -> dict[str, Plan]:
        manifest = artifact.targets[self.target]
        return artifact.plans(program.best_variant(self.gpu, manifest) if self.gpu else manifest)

    def load(self, artifact: Artifact, plans: Mapping[K, Plan]) -> dict[K, Runner]:
        if self.gpu:
            return program.load(artifact, self.target, self.gpu, plans)
        runners: dict[K, Runner] = import_module(_HOST_DRIVERS[self.target]).load(artifact, plans)
        return runners


class Binding:
    """`device` is one for every name, or one for each. "*" stands for the names left out."""

    def __init__(self, artifact: Artifact, device: Devices) -> None:
        chosen = dict[str, Any](device if isinstance(device, Mapping) else {OTHER_DEVICES: device})
        others = chosen.pop(OTHER_DEVICES, None) or next(iter(artifact.targets))
        names: list[str] = next(iter(artifact.targets.values())).get("devices", [])
        for name in chosen:
            if name not in names:
                known = ", ".join(names) or "none"
                raise ArtifactError(f"unknown logical device '{name}'; the program names {known}")
        drivers = {name: chosen.get(name, others) for name in names}
        self.devices = {name: _bind(artifact, driver) for name, driver in drivers.items()}
        self.default = self.devices[names[0]] if names else _bind(artifact, others)
        self._text = ", ".join(map("=".join, drivers.items())) if chosen else others
        targets = {bound.target for bound in self.devices.values()}
        if "reference" in targets and len(targets) > 1:
            raise ArtifactError("reference interprets a whole program, so it cannot share one")
        self.is_multi_device = len(names) > 1 and "reference" not in targets

    def __str__(self) -> str:
        return str(self._text)

    def gpu_of(self, name: str | None) -> Device | None:
        return (self.devices[name] if name else self.default).gpu


def _bind(artifact: Artifact, device: object) -> Bound:
    if not isinstance(device, str):
        raise ArtifactError(f"a device is named by a string such as 'cpu', not by {device!r}")
    try:
        driver, number = device_named(device)
    except ArtifactError as error:
        advice = "; or install the plug-in that it was compiled for" * (device in artifact.targets)
        raise ArtifactError(error.message + advice) from None
    held = [name for name in artifact.targets if name in targets_run_by(driver)]
    if not held:
        compiled = " and ".join(artifact.targets)
        raise ArtifactError(f"this artifact was compiled for {compiled}, not for {device}")
    if driver in _HOST_DRIVERS:
        if number:
            raise ArtifactError(f"there is no device {device}; `refc devices` lists them")
        return Bound(driver, None, driver)
    gpu = open_device(driver, number)
    # A device that loads several targets prefers the one by whose name it was chosen.
    for target in sorted(held, key=lambda target: target != device):
        if target in gpu.targets:
            return Bound(target, gpu, f"{driver}:{number}")
    raise ArtifactError(f"{gpu.name} cannot load {held[0]} code; `refc devices` lists what can")
