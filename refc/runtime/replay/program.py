"""Loads a GPU target's kernels and constants on to a device that has what they need."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from refc.abi.plan import Plan
from refc.errors import ArtifactError
from refc.runtime.artifact import Artifact
from refc.runtime.gpu.device import Device, Kernel
from refc.runtime.replay.gpu import Replay
from refc.runtime.runner import Runner

_FLAGS_THAT_HELP = {"f64": "--demote-f64-to-f32", "i64": "--demote-i64-to-i32"}
K = TypeVar("K")


def load(
    artifact: Artifact, target: str, device: Device, plans: Mapping[K, Plan]
) -> dict[K, Runner]:
    manifest = best_variant(device, artifact.targets[target])
    launched = {symbol for plan in plans.values() for symbol in plan.symbols}
    blobs = {blob for plan in plans.values() for _, blob in plan.constants}
    needed = {name: kernel for name, kernel in manifest["kernels"].items() if name in launched}
    for described in needed.values():
        for lack in _lacks(device, described):
            raise ArtifactError(lack, described["location"])
    with device.lock:
        loaded = device.load_all([_kernel(artifact, target, k) for k in needed.values()])
        kernels = dict(zip(needed, loaded, strict=True))
        constants = {blob: device.holding(artifact.constant(blob)) for blob in blobs}
    most_bytes = manifest["most_bytes"]
    return {k: Replay(plan, device, kernels, constants, most_bytes) for k, plan in plans.items()}


def best_variant(device: Device, manifest: dict[str, Any]) -> dict[str, Any]:
    """Returns a target's manifest, with the kernels and functions that suit the device best."""
    for variant in manifest.get("variants", ()):
        if not any(any(_lacks(device, kernel)) for kernel in variant["kernels"].values()):
            return {**manifest, **variant}
    return manifest


def _kernel(artifact: Artifact, target: str, described: dict[str, Any]) -> Kernel:
    code, is_pointer = artifact.blob(described["code"]), tuple(described["is_pointer"])
    return Kernel(target, code, described["threads"], is_pointer, described["shared_bytes"])


def _lacks(device: Device, kernel: dict[str, Any]) -> Iterator[str]:
    for feature, op in kernel["features"].items():
        if feature not in device.features:
            advice = f"; compile with {flag}" if (flag := _FLAGS_THAT_HELP.get(feature)) else ""
            yield f"{op} needs {feature}, which {device.name} lacks{advice}"
    for what, needed, limit in (
        ("threads", kernel["threads"], device.threads),
        ("bytes of shared memory", kernel["shared_bytes"], device.shared_bytes),
    ):
        if needed > limit:
            yield f"a workgroup needs {needed} {what}, but {device.name} has {limit}"
