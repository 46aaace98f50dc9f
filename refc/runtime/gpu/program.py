"""Loads a GPU target's kernels and constants on to a device that has what they need."""

from typing import Any

from refc.errors import ArtifactError
from refc.runtime.artifact import Artifact
from refc.runtime.gpu.device import Device, Kernel
from refc.runtime.gpu.replay import Replay

_FLAGS_THAT_HELP = {"f64": "--demote-f64-to-f32", "i64": "--demote-i64-to-i32"}


def load(artifact: Artifact, target: str, device: Device) -> dict[str, Replay]:
    manifest = artifact.targets[target]
    plans = manifest["functions"].values()
    launched = {symbol for plan in plans for symbol in plan["symbols"]}
    blobs = {blob for plan in plans for _, blob in plan["constants"]}
    needed = {name: kernel for name, kernel in manifest["kernels"].items() if name in launched}
    for described in needed.values():
        _require_support(device, described)
    with device.lock:
        kernels = {
            name: device.load(
                Kernel(target, artifact.blob(k["code"]), k["threads"], tuple(k["is_pointer"]))
            )
            for name, k in needed.items()
        }
        constants = {blob: device.holding(artifact.constant(blob)) for blob in blobs}
    limit = {"most_bytes": manifest["most_bytes"]}
    return {
        name: Replay(artifact, artifact.functions[name], plan | limit, device, kernels, constants)
        for name, plan in manifest["functions"].items()
    }


def _require_support(device: Device, kernel: dict[str, Any]) -> None:
    for feature, op in kernel["features"].items():
        if feature not in device.features:
            advice = f"; compile with {flag}" if (flag := _FLAGS_THAT_HELP.get(feature)) else ""
            message = f"{op} needs {feature}, which {device.name} lacks{advice}"
            raise ArtifactError(message, kernel["location"])
    for what, needed, limit in (
        ("threads", kernel["threads"], device.threads),
        ("bytes of shared memory", kernel["shared_bytes"], device.shared_bytes),
    ):
        if needed > limit:
            message = f"a workgroup needs {needed} {what}, but {device.name} has {limit}"
            raise ArtifactError(message, kernel["location"])
