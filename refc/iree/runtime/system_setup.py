"""Presents refc's devices as IREE's HAL drivers and devices."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from refc.errors import Error
from refc.iree.devices import plain_device
from refc.iree.runtime.errors import CannotLoad
from refc.options import device_named
from refc.runtime.gpu.drivers import DRIVERS, devices_of, open_device


@dataclass(frozen=True)
class HalDevice:
    uri: str

    def name_for(self, targets: Collection[str] = ()) -> str:
        """Returns refc's name for the device, to run an artifact for these targets."""
        return plain_device(self.uri, targets)

    @property
    def is_gpu(self) -> bool:
        return device_named(self.name_for())[0] in DRIVERS


def query_available_drivers() -> list[str]:
    """As in IREE, a driver is listed whether or not this machine has a device for it."""
    return sorted(("local-sync", "local-task", *DRIVERS))


def get_driver(device_uri: str) -> "HalDriver":
    name = device_uri.partition("://")[0]
    try:
        device_named(plain_device(name))
    except Error as error:
        raise CannotLoad(error.message) from None
    return HalDriver(name)


@dataclass(frozen=True)
class HalDriver:
    name: str

    query, create = staticmethod(query_available_drivers), staticmethod(get_driver)

    def query_available_devices(self) -> list[dict[str, Any]]:
        is_gpu = self.name in DRIVERS
        try:
            names = [device.name for device in devices_of(self.name)] if is_gpu else ["default"]
        except Error as error:
            raise CannotLoad(error.message) from None
        return [{"device_id": n, "path": str(n), "name": name} for n, name in enumerate(names)]

    def create_default_device(self, allocators: object = None) -> HalDevice:
        return get_device(self.name)

    def create_device(self, device_id: int | Mapping[str, Any], *_: object) -> HalDevice:
        number = device_id["device_id"] if isinstance(device_id, Mapping) else device_id
        return get_device(f"{self.name}://{number}")

    def create_device_by_uri(self, device_uri: str, allocators: object = None) -> HalDevice:
        return get_device(device_uri)


def get_device(device_uri: str, cache: bool = True) -> HalDevice:
    try:
        driver, number = device_named(plain_device(device_uri))
        if driver in DRIVERS:
            open_device(driver, number)
    except Error as error:
        raise CannotLoad(f"cannot open {device_uri}: {error.message}") from None
    return HalDevice(device_uri)


def get_first_device(device_uris: Sequence[str] | None = None, cache: bool = True) -> HalDevice:
    if device_uris is None:
        named = os.environ.get("IREE_DEFAULT_DEVICE") or os.environ.get("IREE_DEFAULT_DRIVER")
        device_uris = (named or "local-task").split(",")
    failures = []
    for uri in device_uris:
        try:
            return get_device(uri.strip())
        except CannotLoad as error:
            failures.append(error.message)
    raise CannotLoad("; ".join(failures) or "no device is named")
