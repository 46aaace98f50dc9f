"""IREE's names for devices, as refc's own."""

from collections.abc import Collection

from refc.errors import ArtifactError
from refc.options import device_named

# These run whatever was compiled for the host: native code, or else the interpreter.
HOST_DRIVERS = ("local-task", "local-sync", "task", "dylib", "dylib-sync", "vmvx", "vmvx-sync")


def plain_device(uri: str, targets: Collection[str] = ()) -> str:
    """refc's name for `DRIVER[://[NUMBER]][?SETTINGS]`, to run an artifact for `targets`."""
    driver, _, number = uri.partition("?")[0].partition("://")
    if driver in HOST_DRIVERS:
        preferred = ("reference", "cpu") if driver.startswith("vmvx") else ("cpu", "reference")
        held = {device_named(target)[0] for target in targets}
        return next((name for name in preferred if name in held), preferred[0])
    if number and not number.isdecimal():
        raise ArtifactError(f"refc chooses a device by its number, as in {driver}://0, not '{uri}'")
    return f"{driver}:{number}" if number else driver
