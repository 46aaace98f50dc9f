"""The types of the stream level. `memory.py` says how the interpreter models their values."""

from xdsl.ir import Data
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from refc.dialects.core.attributes import Bare, Handle
from refc.dialects.stream.timeline import Timepoint

_LIFETIMES = ("external", "constant", "transient", "variable", "staging")


class ResourceType(Data[str], Handle):
    """The type of a range of untyped bytes. Its parameter is their lifetime."""

    name = "stream.resource"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return parser.parse_optional_punctuation("*") or parser.parse_keyword_in(_LIFETIMES)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class TimepointType(Bare, Handle):
    """The moment at which some work is complete."""

    name = "stream.timepoint"

    def first_value(self) -> Timepoint:
        return Timepoint(is_reached=True)


class BindingType(Bare, Handle):
    """The range of a resource that a dispatch hands to its executable."""

    name = "stream.binding"


class BufferType(Bare, Handle):
    """Bytes in the host's memory."""

    name = "util.buffer"


class FileType(Bare, Handle):
    """Bytes that a device can read into a resource."""

    name = "stream.file"


UNPLACED = ResourceType("*")  # `assign-lifetimes` has yet to decide.
EXTERNAL = ResourceType("external")  # It is an argument or a result.
CONSTANT = ResourceType("constant")  # It lives as long as the module.
TRANSIENT = ResourceType("transient")  # It lives within one call.
TIMEPOINT = TimepointType(None)
