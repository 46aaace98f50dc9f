"""Translates IREE's names for devices to refc's own."""

from collections.abc import Collection

from refc.errors import ArtifactError

# These run whatever was compiled for the host: native code, or else the interpreter.
HOST_DRIVERS = ("local-task", "local-sync", "task", "dylib", "dylib-sync")


def plain_device(uri: str, targets: Collection[str] = ()) -> str:
    """Returns refc's name for `DRIVER[://[NUMBER]][?SETTINGS]`, for an artifact with `targets`."""
    driver, _, number = uri.partition("?")[0].partition("://")
    if driver in HOST_DRIVERS:
        return "reference" if "reference" in targets and "cpu" not in targets else "cpu"
    if driver == "vmvx-sync":
        return "reference"
    if number and not number.isdecimal():
        raise ArtifactError(f"refc chooses a device by its number, as in {driver}://0, not '{uri}'")
    return f"{driver}:{number}" if number else driver
