"""This module maps each version of each VHLO op to a StableHLO op.

VHLO gives every property a value, and spreads the fields of a record among them.
"""

from functools import cache

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, NoneType, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute

from refc.dialects.core.attributes import DenseAttr, NumberAttr
from refc.dialects.core.kinds import INT
from refc.dialects.core.types import BOOL
from refc.lowering.read.bytecode import layouts
from refc.lowering.read.bytecode.layouts import STABLEHLO, PropertyLayout, parse_layouts

NEWEST = "1.20.0"

_WITH_VERSION_2 = {
    *layouts.APPROXIMATED,
    *("all_gather", "all_reduce", "all_to_all", "collective_broadcast", "composite"),
    *("custom_call", "dot_general", "dynamic_conv", "dynamic_gather", "gather", "recv"),
    *("scatter", "send"),
}
_FUNC_OPS = {
    "func": "sym_name function_type sym_visibility? arg_attrs? res_attrs?",
    "call": "callee",
}
_ONES = ("window_strides", "lhs_dilation", "rhs_dilation", "base_dilations", "window_dilations")
_DEFAULTS = {"version": 0, "api_version": 1, "dimension": -1}


def stablehlo_name(name: str) -> str | None:
    """Returns None for an op that is newer than refc."""
    mnemonic, version = _split(name)
    if version != "1" and not (version == "2" and mnemonic in _WITH_VERSION_2):
        return None
    return f"func.{mnemonic}" if mnemonic in _FUNC_OPS else f"stablehlo.{mnemonic}"


def _split(name: str) -> tuple[str, str]:
    mnemonic, _, version = name.removeprefix("vhlo.").rpartition("_v")
    return mnemonic, version


@cache
def _stablehlo_layout(name: str) -> PropertyLayout:
    mnemonic, version = _split(name)
    known = parse_layouts(_FUNC_OPS.get(mnemonic) or STABLEHLO.get(mnemonic, ""))
    return known[0] if version == "1" else known[-1]


@cache
def _records(name: str) -> dict[str, dict[str, str]]:
    """Returns the fields of each record among the op's properties, by their names in VHLO."""
    mnemonic, version = _split(name)
    fields = {
        "algorithm": layouts.ALGORITHM,
        "dimension_numbers": layouts.GATHER if "gather" in mnemonic else layouts.CONV,
        "dot_dimension_numbers": layouts.DOT,
        "scatter_dimension_numbers": layouts.SCATTER,
    }
    records = {
        key: {f: f for f in words.split() if version != "1" or not f.endswith("batching_dims")}
        for key, words in fields.items()
    }
    records["channel_handle"] = {"channel_id": "handle"}
    if mnemonic in ("send", "recv"):
        records["channel_handle"]["channel_type"] = "type"
    return {key: records[key] for key, _ in _stablehlo_layout(name) if key in records}


@cache
def layout_of(name: str) -> PropertyLayout:
    keys = (f for key, _ in _stablehlo_layout(name) for f in _records(name).get(key, [key]))
    return tuple((key, False) for key in sorted(keys))


def stablehlo_attributes(name: str, given: dict[str, Attribute]) -> dict[str, Attribute]:
    """Gathers records as dictionaries, one of their older spellings, and drops default values."""
    for key, fields in _records(name).items():
        record = {field: given.pop(flat) for flat, field in fields.items() if flat in given}
        if key == "channel_handle":
            record.setdefault("type", NumberAttr.of(0))
        given[key] = DictionaryAttr(record)
    for key in ("callee", "decomposition", "called_computations"):
        if key in given:
            given[key] = _as_symbols(given[key])
    unset = {
        key
        for key, is_optional in _stablehlo_layout(name)
        if is_optional and key in given and _is_default(key, given[key])
    }
    if not unset >= (both := {"operand_layouts", "result_layouts"}):
        unset -= both
    if name == "vhlo.dynamic_conv_v1":
        unset.add("padding")  # The operand of this name always overrode the attribute.
    return {key: value for key, value in given.items() if key not in unset}


def _as_symbols(attribute: Attribute) -> Attribute:
    if isinstance(attribute, ArrayAttr):
        return ArrayAttr(map(_as_symbols, attribute.data))
    return SymbolRefAttr(attribute) if isinstance(attribute, StringAttr) else attribute


def _is_default(key: str, attribute: Attribute) -> bool:
    match attribute:
        case NumberAttr() if attribute.element is BOOL:
            return not attribute.value
        case NumberAttr():
            return key in _DEFAULTS and INT.decode(attribute) == _DEFAULTS[key]
        case DenseAttr() if key in (*_ONES, "padding", "window_reversal"):
            return bool((attribute.elements == int(key in _ONES)).all())
        case DenseAttr():
            return attribute.type.count == 0
        case DictionaryAttr() if key == "algorithm":
            return all(isinstance(field, NoneType) for field in attribute.data.values())
        case DictionaryAttr() if key == "channel_handle":
            return attribute.data.get("handle") == NumberAttr.of(0)
        case ArrayAttr() if key == "precision_config":
            return all(str(item).endswith(" DEFAULT>") for item in attribute.data)
        case ArrayAttr() | DictionaryAttr() | StringAttr():
            return not attribute.data
    return str(attribute).endswith((" NOTYPE>", "<DEFAULT>>"))
