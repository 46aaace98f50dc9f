"""This module defines the ops with which IREE's functions take and give buffer views and fences.

refc's functions take tensors, and return when their work is done. So `unwrap-buffer-views`
removes all of these as a program is read.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, TypeAttribute

from refc.dialects.core.attributes import Bare
from refc.dialects.core.kinds import FLAG, INT, STRING, Kind, union_kind
from refc.dialects.core.op import Operand, Operands, Option, Property
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.core.types import ElementType, TensorType
from refc.dialects.iree.assembly import Formatted
from refc.dialects.iree.hal import DEVICE, DeviceType

_TENSOR_TYPE: Kind[TensorType] = union_kind("a ranked tensor type", TensorType)
_ANY: Kind[Attribute] = union_kind("an attribute", Attribute)
# This is a word in the pretty syntax, and a number in the generic one.
_WORD = Kind[str]("a word", str, StringAttr, lambda parser: parser.parse_identifier())


class BufferView(Bare, TypeAttribute):
    name = "hal.buffer_view"


class Fence(Bare, TypeAttribute):
    name = "hal.fence"


class Import(Formatted):
    """Reads a buffer view that holds a tensor of the type `encoding`, as the result's type."""

    name = "hal.tensor.import"
    form = (
        "(? on ( $affinity ) ?) (? wait ( $fence ) = > ?) flag($consume) $source (? $label ?) "
        ": type($source) -> $encoding (? as type(results) ?) dims($sizes) attr-dict"
    )
    source = Operand(BufferView)
    sizes = Operands(ElementType)
    fence = Operands(Fence)
    consume = Property(FLAG, default=False)  # This lets IREE overwrite the argument.
    offset = Operands(())  # A view of part of a buffer is not supported.
    encoding = Property(_TENSOR_TYPE, key="target_encoding")
    label = Option(STRING, key="name")
    affinity = Option(DEVICE)

    @classmethod
    def implied_results(cls, fields: Mapping[str, Any]) -> Iterable[Attribute]:
        return [fields["target_encoding"]]


class Export(Formatted):
    name = "hal.tensor.export"
    form = (
        "(? on ( $affinity ) ?) $source (? $label ?) : $encoding (? as type($source) ?) "
        "dims($sizes) -> type(results) attr-dict"
    )
    result_accepts = BufferView
    source = Operand()
    sizes = Operands(ElementType)
    encoding = Property(_TENSOR_TYPE, key="source_encoding")
    label = Option(STRING, key="name")
    affinity = Option(DEVICE)


class Dim(Formatted):
    name = "hal.buffer_view.dim"
    form = "< $source : type($source) > [ $index ] : type(results) attributes"
    result_accepts = ElementType
    source = Operand(BufferView)
    index = Property(INT)


class Join(Formatted):
    """Gives its tensors, and signals a fence once they are computed."""

    name = "hal.tensor.barrier"
    form = "join ( $sources : type($sources) ) = > $fence : type($fence) attributes"
    result_count = None
    sources = Operands()
    fence = Operand(Fence)

    @classmethod
    def implied_results(cls, fields: Mapping[str, Any]) -> Iterable[Attribute]:
        return [source.type for source in fields["sources"]]


class Protocol(Formatted):
    """This is the base of the ops that only check a call's arguments, or wait for its results."""

    traits = UNKNOWN_EFFECTS
    result_accepts = Attribute


class Assert(Protocol):
    name = "hal.buffer_view.assert"
    form = (
        "< $source : type($source) > message ( $message ) shape ( [ $shape ] ) "
        "type ( $element ) encoding ( $encoding ) attributes"
    )
    result_count = 0
    source = Operand(BufferView)
    element = Operand(ElementType)
    encoding = Operand(ElementType)
    shape = Operands(ElementType)
    message = Property(STRING)


class ElementCode(Protocol):
    name = "hal.element_type"
    form = "< $element > attr-dict : type(results)"
    element = Property(_ANY, key="type")


class EncodingCode(Protocol):
    name = "hal.encoding_type"
    form = "< $encoding > attr-dict : type(results)"
    encoding = Property(_WORD)


class Null(Protocol):
    name = "util.null"
    form = "attr-dict : type(results)"

    def evaluate(self, env: object) -> None:
        return None


class GetDevice(Protocol):
    name = "hal.devices.get"
    form = "$index attr-dict : type(results)"
    index = Operand(ElementType)


class CreateFence(Protocol):
    name = "hal.fence.create"
    form = "device ( $device : type($device) ) flags ( $flags ) : type(results) attributes"
    device = Operand(DeviceType)
    flags = Property(_ANY)


class AwaitFences(Protocol):
    name = "hal.fence.await"
    form = (
        "until ( [ $fences ] ) timeout_millis ( $timeout ) flags ( $flags ) "
        ": type(results) attributes"
    )
    timeout = Operand(ElementType)
    fences = Operands(Fence)
    flags = Property(_ANY)


class SignalFence(Protocol):
    name = "hal.fence.signal"
    form = "< $fence : type($fence) > attributes"
    result_count = 0
    fence = Operand(Fence)
