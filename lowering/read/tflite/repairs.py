"""This module mends or refuses the converter's TOSA where it differs from the TFLite model."""

import re
from collections.abc import Iterator

from refc.errors import CompileError
from refc.lowering.read.flatbuffer import Table

# These numbers of ops, of element types and of the fields of tables come from TFLite's schema.
_CAST, _FAKE_QUANT, _QUANTIZE = 53, 80, 114
_MISTRANSLATED = {95: "tfl.floor_mod", 116: "tfl.round"}
_FLOATS, _BOOL = {0, 1, 10, 18}, 6
_MODEL_CODES, _MODEL_GRAPHS, _GRAPH_TENSORS, _GRAPH_OPS = 1, 2, 0, 3
_CODE_OLD, _CODE_NEW, _OP_CODE, _OP_INPUTS, _OP_OUTPUTS, _TENSOR_TYPE = 0, 3, 0, 1, 2, 1

_ROUNDING_CAST = re.compile(r"tosa\.cast(?= %\S+ : \(\S*f\d+>\) -> \S*i(?:8|16|32|64)>)")
_NARROW_ABS = re.compile(r"= tosa\.abs .*[x<]i8>$", re.MULTILINE)
_CAST_FOR_TABLE = re.compile(
    r"%(\w+) = tosa\.cast (%\w+) : \((tensor<\S*i32>)\)(?= -> \S*i16>\n.* = tosa\.table %\1,)"
)
_SATURATING_CAST = (
    r"%clamped\1 = tosa.clamp \2 min_val(-32768) max_val(32767) : (\3) -> \3 "
    r"%\1 = tosa.cast %clamped\1 : (\3)"
)


def repaired(text: str, model: bytes, filename: str) -> str:
    """Returns `text` mended. The converter has made it from `model`, and has verified the model."""
    codes, truncates = set(), False
    for code, op, tensors in _ops_in(model):
        codes.add(code)
        truncates |= code == _CAST and _is_from_float_to_integer(op, tensors)
    for code in codes & _MISTRANSLATED.keys():
        raise CompileError(f"the converter changes the meaning of {_MISTRANSLATED[code]}", filename)
    if _NARROW_ABS.search(text):
        raise CompileError("the converter drops the quantization of tfl.abs", filename)
    # The casts that quantize must round, and look the same as those that must truncate.
    if truncates and codes & {_QUANTIZE, _FAKE_QUANT}:
        cause = "the converter rounds where tfl.cast truncates a float, in a model that quantizes"
        raise CompileError(cause, filename)
    if truncates:
        text = _ROUNDING_CAST.sub("stablehlo.convert", text)
    # TFLite's softmax of int16 saturates where the converter's would wrap around.
    return _CAST_FOR_TABLE.sub(_SATURATING_CAST, text)


def _ops_in(model: bytes) -> Iterator[tuple[int, Table, list[Table]]]:
    """Yields each op with its number in the schema, and with the tensors of its graph."""
    root = Table(model)
    codes = [
        max(code.number(_CODE_OLD, "<b"), code.number(_CODE_NEW, "<i"))
        for code in root.tables(_MODEL_CODES)
    ]
    for graph in root.tables(_MODEL_GRAPHS):
        tensors = graph.tables(_GRAPH_TENSORS)
        for op in graph.tables(_GRAPH_OPS):
            yield codes[op.number(_OP_CODE, "<I")], op, tensors


def _is_from_float_to_integer(cast: Table, tensors: list[Table]) -> bool:
    source, target = (
        tensors[cast.numbers(side)[0]].number(_TENSOR_TYPE, "<b")
        for side in (_OP_INPUTS, _OP_OUTPUTS)
    )
    return source in _FLOATS and target not in {*_FLOATS, _BOOL}
