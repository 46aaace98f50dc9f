"""Logical devices, in IREE's spelling. `docs/devices.md` describes them.

A program only names its devices. Which hardware each stands for is decided when it is loaded.
"""

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, SymbolRefAttr
from xdsl.ir import Attribute, Data, Operation
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from refc.dialects.core.attributes import Bare
from refc.dialects.core.kinds import Kind, read_ints

PIN = "stream.affinity"  # on an op
DEFAULT = "stream.affinity.default"  # on the module
DEVICES = "refc.devices"  # on the module: all that it names, the default first


class Affinity(Data[str]):
    """The name of a device. A list of its queues may follow, and is ignored: it has one."""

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
    """A device that need not be declared."""

    name = "hal.device.promise"


class Declared(Affinity):
    """A device that a global of type `!hal.device` declares."""

    name = "hal.device.affinity"


class Staging(Bare):
    """The host memory through which bytes pass from one device to another."""

    name = "stream.staging"


STAGING = ""  # stands for that memory among the names of devices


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


def pin(op: Operation, device: str | None) -> None:
    if device is None:
        op.attributes.pop(PIN, None)
    else:
        op.attributes[PIN] = _encode(device)


def device_names(module: ModuleOp) -> list[str]:
    """The default first."""
    listed = module.attributes.get(DEVICES)
    return [item.data for item in listed.data] if isinstance(listed, ArrayAttr) else []
