"""This module reinterprets the bits of a tensor as another element type."""

from collections.abc import Sequence

from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType, element_of, storage_type
from refc.dialects.flow import Bitcast
from refc.dialects.scalar.expression import Index, Scalar, constant
from refc.dialects.stablehlo.conversion import from_bits, to_bits
from refc.dialects.upstream.expressions import Emitter
from refc.lowering.linalg.builder import Builder
from refc.lowering.linalg.builder.nests import emit_sizes, type_with


def emit_bitcast(
    host: Emitter, value: Value, sizes: Sequence[Index], element: ElementType
) -> Value:
    op = Bitcast.build(type_with(sizes, element), source=value, sizes=emit_sizes(host, sizes))
    return host.insert(op).result


def bitcast(b: Builder, value: Value, type: ElementType) -> Value:
    """Reads bits as another type. A wide element is a row of narrow ones, the lowest first."""
    source, sizes = element_of(value), b.shape(value)
    if source.bits == type.bits:
        return b.map(value, lambda x: x.bitcast(type))
    if source.bits > type.bits:
        sizes = (*sizes, constant(source.bits // type.bits))
    else:
        b.equal(sizes[-1], type.bits // source.bits)
        sizes = sizes[:-1]
    if min(source.bits, type.bits) >= 8:
        return emit_bitcast(b, value, sizes, type)

    def piece(*index: Index) -> Scalar:
        whole = to_bits(b.extract(value, index[:-1]))
        return from_bits(whole >> (index[-1] * type.bits).to(whole.type), type)

    def whole(*index: Index) -> Scalar:
        bits = storage_type(type)
        total = constant(0, bits)
        for n in range(type.bits // source.bits):
            total |= to_bits(b.extract(value, (*index, n))).to(bits) << n * source.bits
        return from_bits(total, type)

    return b.tabulate(sizes, piece if source.bits > type.bits else whole)
