"""The limits on tensor types, which text and bytecode share. Breaking one is a `ValueError`."""

import math
from collections.abc import Sequence

from xdsl.dialects.builtin import UnregisteredAttr
from xdsl.ir import Attribute, Data
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from refc.dialects.core.kinds import read_int
from refc.dialects.core.types import ElementType, Shape, TensorType, tensor_type

MAX_RANK = 32
MAX_ELEMENTS = 2**48
# These encodings are only ways to store the same values.
_LAYOUTS = ("sparse_tensor.encoding", "iree_encoding.")


class Bounds(Data[Shape]):
    """`#stablehlo.bounds<4, ?>`: the greatest size of each dynamic dimension that has one."""

    name = "stablehlo.bounds"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Shape:
        return cls.read(parser, parser.Delimiter.ANGLE)

    @staticmethod
    def read(parser: AttrParser, delimiter: AttrParser.Delimiter) -> Shape:
        def bound() -> int | None:
            size = -1 if parser.parse_optional_punctuation("?") else read_int(parser)
            return None if size in (-1, -(2**63)) else size  # These are older spellings of `?`.

        return tuple(parser.parse_comma_separated_list(delimiter, bound))

    def print_parameter(self, printer: Printer) -> None:
        sizes = ("?" if size is None else str(size) for size in self.data)
        printer.print_string(f"<{', '.join(sizes)}>")


def checked_tensor_type(
    shape: Sequence[int | None], element: Attribute, encoding: Attribute | None = None
) -> TensorType:
    if not isinstance(element, ElementType):
        raise ValueError(f"a tensor cannot hold {element}")
    if isinstance(encoding, UnregisteredAttr) and encoding.attr_name.data.startswith(_LAYOUTS):
        encoding = None
    if encoding is not None and not isinstance(encoding, Bounds):
        raise ValueError(f"the tensor encoding {str(encoding)[:60]!a} is not supported")
    bounds = encoding.data if encoding else (None,) * len(shape)
    if len(bounds) != len(shape):
        raise ValueError(f"a tensor of rank {len(shape)} cannot have {len(bounds)} bounds")
    if any(None not in pair for pair in zip(shape, bounds, strict=True)):
        raise ValueError("only a dynamic dimension can have a bound")
    sizes = [size for size in (*shape, *bounds) if size]
    if min(sizes, default=0) < 0:
        raise ValueError("a size cannot be negative")
    if len(shape) > MAX_RANK or math.prod(sizes) > MAX_ELEMENTS:
        raise ValueError(f"a tensor has at most {MAX_RANK} dimensions and 2^48 elements")
    return tensor_type(shape, element, bounds)
