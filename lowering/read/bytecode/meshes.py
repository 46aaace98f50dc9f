"""This module decodes meshes of devices, in Shardy's, StableHLO's and VHLO's encodings."""

from collections.abc import Callable

from xdsl.dialects.builtin import ArrayAttr, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute

from refc.dialects.core.attributes import IntsAttr, NumberAttr
from refc.lowering.read.bytecode.cursor import Damaged
from refc.lowering.read.bytecode.tables import Entry


def decode_sdy_attribute(code: int, entry: Entry) -> Attribute | None:
    """A sharding and its parts are held as their text. The rules of propagation are not read."""
    match code:
        case 0:
            axes = ", ".join(map(str, entry.several(entry.attribute)))
            return entry.parsed(f"#sdy<manual_axes{{{axes}}}>")
        case 1:
            return ArrayAttr([entry.string(), NumberAttr.of(entry.signed())])
        case 2:
            axes, devices = ", ".join(entry.several(lambda: _sdy_axis(entry))), entry.ints()
            listed = f", device_ids={devices}" if devices else ""
            return entry.parsed(f"#sdy.mesh<[{axes}]{listed}>")
        case 3:
            return StringAttr(f":({entry.signed()}){entry.signed()}")
        case 4:
            name, part = entry.string(), entry.optional_attribute()
            return StringAttr(f"{name}{part.data if isinstance(part, StringAttr) else ''}")
        case 5:
            return StringAttr(f"{{{_texts(entry)}}}")
        case 6 | 15 | 17:
            mesh = str(entry.attribute()).removeprefix("#sdy.")
            dimensions, _replicated = _texts(entry), _texts(entry)
            unreduced = "" if code == 6 else _texts(entry)
            return StringAttr(f"<{mesh}, [{dimensions}], unreduced={{{unreduced}}}>")
        case 7 | 16:
            return entry.parsed(f"#sdy.sharding_per_value<[{_texts(entry)}]>")
    return None


def _texts(entry: Entry) -> str:
    return ", ".join(entry.several(entry.name))


def _sdy_axis(entry: Entry) -> str:
    axis = entry.attribute()
    if not isinstance(axis, ArrayAttr):
        raise Damaged("a part of a mesh is not an axis")
    return "=".join(str(part).removesuffix(" : i64") for part in axis.data)


def decode_mesh_part(mnemonic: str, entry: Entry, is_vhlo: bool) -> Attribute:
    """VHLO makes an attribute of each name and list, where StableHLO writes some in place."""
    name: Callable[[], Attribute] = entry.attribute if is_vhlo else entry.string
    match mnemonic:
        case "sub_axis_info":
            return IntsAttr.of(entry.repeat(2, entry.signed))
        case "axis_ref":
            fields = f"name = {name()}"
            if entry.varint() if is_vhlo else entry.byte():
                if not isinstance(part := entry.attribute(), IntsAttr) or len(part.values) != 2:
                    raise Damaged("a part of an axis is not a sub-axis")
                fields += ", sub_axis_info = ({}){}".format(*part.values)
        case "mesh_axis":
            fields = f"name = {name()}, size = {entry.signed()}"
        case "mesh":
            fields = f"axes = {entry.attribute()}"
            if is_vhlo:
                devices = entry.optional_attribute()
            else:
                devices = entry.attribute() if entry.byte() else None
            fields += f", device_ids = {devices}" if devices else ""
        case _:
            mesh = entry.attribute()
            axes = entry.attribute() if is_vhlo else ArrayAttr(entry.several(entry.attribute))
            fields = f"mesh = {SymbolRefAttr(mesh) if isinstance(mesh, StringAttr) else mesh}"
            fields += f", axes = {axes}"
    return entry.parsed(f"#stablehlo.{mnemonic}<{fields}>")
