"""This module defines IREE's tensor ops that equal ops of the `tensor` dialect, or do nothing.

`legalize-ops` replaces each as a program is read.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from xdsl.ir import Attribute, Operation
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.constraints import rank_of
from refc.dialects.core.op import Op, Operand, Operands, Value
from refc.dialects.core.types import ElementType, TensorType
from refc.dialects.iree.assembly import Formatted
from refc.dialects.iree.signatures import parse_result
from refc.dialects.iree.tensor_ext import Annotation
from refc.dialects.upstream.mixed_lists import check_indices
from refc.dialects.upstream.tensor import Sized


class Empty(Formatted, Sized):
    name = "flow.tensor.empty"
    form = ": type(results) dims($sizes) attributes"
    sizes = Operands(ElementType)


class Splat(Formatted, Sized):
    name = "flow.tensor.splat"
    form = "$element : type(results) dims($sizes) attributes"
    element = Operand(ElementType)
    sizes = Operands(ElementType)


class Slice(Formatted, Sized):
    name = "flow.tensor.slice"
    form = (
        "$source [ $starts for $lengths ] : type($source) dims($dims) "
        "-> type(results) dims($sizes) attributes"
    )
    source = Operand()
    dims = Operands(ElementType)
    starts = Operands(ElementType)
    lengths = Operands(ElementType)
    sizes = Operands(ElementType)

    def check(self) -> None:
        self.check_sizes()
        check_indices(self, self.starts, rank_of(self.source), "its start")
        check_indices(self, self.lengths, rank_of(self.source), "its lengths")


class Update(Formatted):
    name = "flow.tensor.update"
    form = (
        "$update , $target [ $starts ] : type($update) dims($update_dims) "
        "-> (? $target as ?) type(results) dims($dims) attributes"
    )
    target = Operand()
    dims = Operands(ElementType)
    starts = Operands(ElementType)
    update = Operand()
    update_dims = Operands(ElementType)

    def check(self) -> None:
        check_indices(self, self.starts, rank_of(self.target), "its start")


class Load(Formatted):
    name = "flow.tensor.load"
    form = "$source (? [ $indices ] ?) : type($source) dims($dims) attributes"
    result_accepts = ElementType
    source = Operand()
    dims = Operands(ElementType)
    indices = Operands(ElementType)

    @classmethod
    def implied_results(cls, fields: Mapping[str, Any]) -> Iterable[Attribute]:
        return [x.type.element for x in fields["source"] if isinstance(x.type, TensorType)]


class Store(Formatted):
    name = "flow.tensor.store"
    form = "$element , $target (? [ $indices ] ?) : type(results) dims($dims) attributes"
    element = Operand(ElementType)
    target = Operand()
    dims = Operands(ElementType)
    indices = Operands(ElementType)


class Clone(Annotation):
    name = "flow.tensor.clone"
    form = "$source : type(results) dims($dims) attributes"
    dims = Operands(ElementType)


class Trace(Op):
    """Asks IREE's runtime to print tensors."""

    name = "flow.tensor.trace"
    print = Operation.print
    result_count = 0
    values = Operands()
    dims = Operands(ElementType)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def traced() -> Value:
            operand = parser.parse_unresolved_operand()
            parser.parse_punctuation(":")
            return parser.resolve_operand(operand, parse_result(parser).type)

        parser.parse_str_literal()
        parser.parse_punctuation("=")
        values = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, traced)
        syntax.parse_keyword_attributes(parser)
        return cls.build(values=values)


# An encoding is a layout in memory. refc's types leave it out, so these ops keep the type.


class Encode(Annotation):
    name = "flow.tensor.encode"
    form = "$source : type($source) dims($dims) -> type(results) dims($sizes) attributes"
    dims = Operands(ElementType)
    sizes = Operands(ElementType)


class SetEncoding(Annotation):
    name = "iree_encoding.set_encoding"
    form = (
        "attr-dict $source (? encoding_dims dims($encoding_dims) ?) "
        ": type($source) -> type(results)"
    )
    encoding_dims = Operands(ElementType)


class UnsetEncoding(Annotation):
    name = "iree_encoding.unset_encoding"
    form = f"{SetEncoding.form} dims($sizes)"
    sizes = Operands(ElementType)
    encoding_dims = Operands(ElementType)
