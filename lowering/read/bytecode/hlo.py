"""This module decodes the attributes and types of VHLO, StableHLO, MHLO and CHLO.

Most are spelled out and handed to the text parser, so both readers give the same attribute.
"""

from collections.abc import Callable
from contextlib import suppress

from xdsl.dialects.builtin import ArrayAttr, NoneType, UnrankedTensorType
from xdsl.ir import Attribute

from refc.dialects.core.attributes import NumberAttr, spell_number
from refc.dialects.core.quantized import Quantization, quantized_type
from refc.dialects.core.shaped import Bounds
from refc.dialects.core.syntax import spell_types
from refc.dialects.core.types import BOOL, F64, I32, ElementType, integer_type
from refc.dialects.stablehlo.tuples import TOKEN
from refc.lowering.read.bytecode import builtin
from refc.lowering.read.bytecode.cursor import Damaged, item
from refc.lowering.read.bytecode.layouts import ALGORITHM, CONV, DOT, GATHER, SCATTER
from refc.lowering.read.bytecode.meshes import decode_mesh_part
from refc.lowering.read.bytecode.tables import Entry

_ENUMERATIONS = {
    "comparison_direction": "EQ NE GE GT LE LT",
    "comparison_type": "NOTYPE FLOAT TOTALORDER SIGNED UNSIGNED",
    "fft_type": "FFT IFFT RFFT IRFFT",
    "precision": "DEFAULT HIGH HIGHEST",
    "rng_algorithm": "DEFAULT THREE_FRY PHILOX",
    "rng_distribution": "INVALID UNIFORM NORMAL",
    "transpose": "TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT",
    "result_accuracy_mode": "DEFAULT HIGHEST TOLERANCE",
}
_RECORDS = {
    "channel_handle": "handle type",
    "conv": CONV,
    "dot": DOT,
    "dot_algorithm": ALGORITHM,
    "gather": GATHER,
    "scatter": SCATTER,
    "output_operand_alias": "output_tuple_indices operand_index operand_tuple_indices",
    "result_accuracy": "atol rtol ulps mode",
}
_SHARED_ATTRIBUTES = {
    1: "channel_handle",
    2: "comparison_direction",
    3: "comparison_type",
    4: "conv",
    5: "dot",
    6: "fft_type",
    7: "gather",
    8: "precision",
    9: "rng_algorithm",
    10: "rng_distribution",
    11: "scatter",
    12: "transpose",
    13: "bounds",
}
_MHLO_ATTRIBUTES = _SHARED_ATTRIBUTES | {
    16: "output_operand_alias",
    17: "result_accuracy_mode",
    18: "result_accuracy",
}
_STABLEHLO_ATTRIBUTES = _SHARED_ATTRIBUTES | {
    14: "output_operand_alias",
    15: "dot_algorithm",
    16: "result_accuracy_mode",
    17: "result_accuracy",
}
_VHLO_ATTRIBUTES = {
    3: "comparison_direction",
    4: "comparison_type",
    7: "fft_type",
    10: "output_operand_alias",
    11: "precision",
    12: "rng_algorithm",
    13: "rng_distribution",
    16: "transpose",
    18: "bounds",
    19: "result_accuracy_mode",
    20: "result_accuracy",
}
_STABLEHLO_MESH_PARTS = dict(
    enumerate(("replica_group_mesh_axes", "sub_axis_info", "axis_ref", "mesh_axis", "mesh"), 18)
)
_VHLO_MESH_PARTS = dict(
    enumerate(("sub_axis_info", "axis_ref", "replica_group_mesh_axes", "mesh_axis", "mesh"), 21)
)
_VHLO_ELEMENTS = {
    0: "i1",
    **dict(enumerate(("bf16", "f16", "f32", "f64", "f8E4M3FN", "f8E5M2"), 2)),
    **dict(enumerate(("index", "i4", "i8", "i16", "i32", "i64"), 9)),
    **dict(enumerate(("ui4", "ui8", "ui16", "ui32", "ui64"), 15)),
    **dict(enumerate(("f8E4M3FNUZ", "f8E5M2FNUZ", "f8E4M3B11FNUZ"), 27)),
    **dict(enumerate(("i2", "ui2"), 31)),
    **dict(enumerate(("tf32", "f8E4M3", "f8E3M4", "f4E2M1FN", "f6E2M3FN", "f6E3M2FN"), 34)),
    40: "f8E8M0FNU",
}


def decode_vhlo_type(code: int, entry: Entry) -> Attribute | None:
    match code:
        case 1:
            return builtin.complex_type(entry)
        case 8:
            return builtin.function_type(entry)
        case 20:
            return builtin.tensor_type(entry)
        case 21:
            return builtin.tensor_type(entry, entry.attribute())
        case 22:
            return TOKEN
        case 23:
            return builtin.tuple_type(entry)
        case 24 | 30:
            return _quantized(entry, is_per_axis=code == 30)
        case 25:
            return UnrankedTensorType(entry.type())
        case 26:
            return entry.parsed("!shape.witness")
        case 33:
            return NoneType()
        case 41:
            return entry.parsed(str(builtin.tensor_type(entry)).replace("tensor", "memref", 1))
        case 42:
            return _future(entry)
    return builtin.element_named(_VHLO_ELEMENTS[code]) if code in _VHLO_ELEMENTS else None


def decode_vhlo_attribute(code: int, entry: Entry) -> Attribute | None:
    match code:
        case 1:
            return ArrayAttr(entry.several(entry.attribute))
        case 2:
            return NumberAttr.of(item((False, True), entry.varint(), "boolean"), BOOL)
        case 5:
            return NumberAttr.of(item(range(5), entry.varint(), "api_version"), I32)
        case 6:
            return builtin.dictionary(entry)
        case 8 | 9:
            return builtin.number(entry)
        case 14:
            return entry.string()
        case 15:
            return builtin.dense(entry)
        case 17:
            return entry.type()
    if code in _VHLO_MESH_PARTS:
        return decode_mesh_part(_VHLO_MESH_PARTS[code], entry, is_vhlo=True)
    return _named(_VHLO_ATTRIBUTES.get(code), entry)


def decode_stablehlo_type(code: int, entry: Entry) -> Attribute | None:
    return _future(entry) if code == 1 else decode_mhlo_type(code, entry)


def decode_stablehlo_attribute(code: int, entry: Entry) -> Attribute | None:
    if code in _STABLEHLO_MESH_PARTS:
        return decode_mesh_part(_STABLEHLO_MESH_PARTS[code], entry, is_vhlo=False)
    return _named(_STABLEHLO_ATTRIBUTES.get(code), entry)


def decode_mhlo_type(code: int, entry: Entry) -> Attribute | None:
    return TOKEN if code == 0 else None


def decode_mhlo_attribute(code: int, entry: Entry) -> Attribute | None:
    return _named(_MHLO_ATTRIBUTES.get(code), entry)


def decode_chlo_attribute(code: int, entry: Entry) -> Attribute | None:
    return _named({0: "comparison_direction", 1: "comparison_type"}.get(code), entry, "chlo")


def decode_quant_type(code: int, entry: Entry) -> Attribute | None:
    return _quantized(entry, is_per_axis=code == 5) if code in (4, 5) else None


def _future(entry: Entry) -> Attribute:
    return entry.parsed(f"!stablehlo.future<{spell_types(entry.several(entry.type))}>")


def _quantized(entry: Entry, is_per_axis: bool) -> ElementType:
    is_signed = entry.varint() & 1
    storage, expressed = builtin.element(entry), builtin.element(entry)
    if not storage.is_integer or storage.bits > 32:
        raise ValueError(f"a quantized type is stored in an integer of 2 to 32 bits, not {storage}")
    if is_per_axis:
        dimension, least, greatest = entry.varint(), entry.signed(), entry.signed()
        scales, zero_points = entry.several(lambda: builtin.double(entry)), entry.ints()
    else:
        dimension, scales, zero_points = None, [builtin.double(entry)], [entry.signed()]
        least, greatest = entry.signed(), entry.signed()
    storage = integer_type(storage.bits, bool(is_signed))
    parameters = dimension, tuple(scales), tuple(zero_points)
    return quantized_type(Quantization(storage, least, greatest, expressed, *parameters))


def _named(mnemonic: str | None, entry: Entry, dialect: str = "stablehlo") -> Attribute | None:
    if mnemonic is None:
        return None
    if mnemonic == "bounds":
        return Bounds(builtin.sizes(entry))
    if mnemonic in _ENUMERATIONS:
        word = item(_ENUMERATIONS[mnemonic].split(), entry.varint(), mnemonic)
        is_bracketed = mnemonic == "result_accuracy_mode"
        return entry.parsed(
            f"#{dialect}.{mnemonic}<{word}>" if is_bracketed else f"#{dialect}<{mnemonic} {word}>"
        )
    fields = _fields(_RECORDS[mnemonic].split(), entry)
    return entry.parsed(f"#{dialect}.{mnemonic}<{'raw ' if mnemonic == 'conv' else ''}{fields}>")


def _fields(keys: list[str], entry: Entry) -> str:
    """Reads a record as `key = value, ...`. Gather and scatter gained fields in 2024."""
    start = entry.position
    for layout in (keys, [key for key in keys if not key.endswith("batching_dims")]):
        entry.position = start
        with suppress(Damaged):
            text = ", ".join(f"{key} = {_field_reader(key, entry)()}" for key in layout)
            entry.finish("a record")
            return text
    raise Damaged(f"a record does not have the fields {', '.join(keys)}")


def _field_reader(key: str, entry: Entry) -> Callable[[], object]:
    if key.endswith(("_dims", "_dimensions", "_indices", "_map")):
        return entry.ints
    if key.endswith("_type"):
        return entry.type
    if key in ("atol", "rtol"):
        return lambda: spell_number(F64.dtype.type(builtin.double(entry)), F64)
    if key == "allow_imprecise_accumulation":
        return lambda: "true" if entry.byte() else "false"
    return entry.attribute if key == "mode" else entry.signed
