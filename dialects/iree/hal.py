"""This module defines logical devices in IREE's spelling. `docs/devices.md` describes them.

A program only names its devices. Which hardware each stands for is decided when it is loaded.
"""

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, SymbolRefAttr
from xdsl.ir import Attribute, Data, Operation, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from refc.dialects.core.attributes import Bare
from refc.dialects.core.kinds import Kind, read_ints
from refc.dialects.core.op import OpT

PIN = "stream.affinity"  # This attribute of an op names its device.
DEFAULT = "stream.affinity.default"  # An input's module may name its default device.
DEVICES = "refc.devices"  # The module lists all its devices here, with the default first.


class Affinity(Data[str]):
    """An affinity names a device. A list of queues may follow, and is ignored: a device has one."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            position, name = parser.pos, parser.parse_symbol_name().data
            if name in ("", "*") or "=" in name:
                parser.raise_error(f"'{name}' cannot be the name of a device", position)
            if parser.parse_optional_punctuation(","):
                read_ints(parser)
        return name

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{SymbolRefAttr(self.data)}>")


class Promise(Affinity):
    """A promise names a device that need not be declared."""

    name = "hal.device.promise"


class Declared(Affinity):
    """This affinity names a device that a global of type `!hal.device` declares."""

    name = "hal.device.affinity"


class DeviceType(Bare, TypeAttribute):
    name = "hal.device"


class DeviceQuery(Data[str]):
    """A query says which hardware IREE would look for. refc keeps it as text, and ignores it."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        if parser._current_token.text != "<":
            parser.raise_error(f"expected '<' after #{cls.name}")
        text = parser._parse_dialect_symbol_body()
        if parser.parse_optional_punctuation(":"):
            parser.parse_type()
        return text

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}> : !{DeviceType.name}")


class Target(DeviceQuery):
    name = "hal.device.target"


class Alias(DeviceQuery):
    name = "hal.device.alias"


class Ordinal(DeviceQuery):
    name = "hal.device.ordinal"


class Fallback(DeviceQuery):
    name = "hal.device.fallback"


class Select(DeviceQuery):
    name = "hal.device.select"


class Staging(Bare):
    """Staging memory is the host's, and bytes pass through it from one device to another."""

    name = "stream.staging"


STAGING = ""  # This name stands for staging memory among the names of devices.


def _decode(attribute: Attribute | None) -> str | None:
    if isinstance(attribute, Staging):
        return STAGING
    return attribute.data if isinstance(attribute, Affinity) else None


def _encode(device: str) -> Attribute:
    return Staging(None) if device == STAGING else Promise(device)


DEVICE = Kind[str](
    "#hal.device.promise<@name> or #hal.device.affinity<@name>",
    lambda attribute: _decode(attribute) or None,
    _encode,
)


def device_of(op: Operation) -> str | None:
    return _decode(op.attributes.get(PIN))


def pin(op: OpT, device: str | None) -> OpT:
    """Sets the op's device, or clears it if `device` is None. Returns the op."""
    if device is None:
        op.attributes.pop(PIN, None)
    else:
        op.attributes[PIN] = _encode(device)
    return op


def device_names(module: ModuleOp) -> list[str]:
    """Returns the names of the module's devices, with the default first."""
    listed = module.attributes.get(DEVICES)
    return [item.data for item in listed.data] if isinstance(listed, ArrayAttr) else []
