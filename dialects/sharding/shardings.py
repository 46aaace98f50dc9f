"""A sharding says how a tensor is cut among devices. Shardy and XLA each have a spelling."""

import math
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from xdsl.ir import Attribute, Data, OpaqueSyntaxAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from refc.dialects.core.kinds import STRING, read_int, read_ints, read_list
from refc.dialects.core.op import Op
from refc.dialects.stablehlo import meshes
from refc.elements import Array

Axes = tuple[meshes.AxisRef, ...]


class TileAssignment(NamedTuple):
    parts: tuple[int, ...]  # Each dimension is cut into this many parts.
    groups: Array  # Each row lists the devices that hold the blocks, in row-major order.


class MeshAttr(Data[meshes.Mesh]):
    """A mesh is written as `<["x"=2, "y"=2], device_ids=[3, 2, 1, 0]>`."""

    name = "sdy.mesh"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> meshes.Mesh:
        def axis(parser: AttrParser) -> meshes.MeshAxis:
            name = parser.parse_str_literal()
            parser.parse_punctuation("=")
            return meshes.MeshAxis(name, read_int(parser))

        with parser.in_angle_brackets():
            axes = read_list(parser, axis)
            if not parser.parse_optional_punctuation(","):
                return meshes.Mesh(axes)
            parser.parse_keyword("device_ids")
            parser.parse_punctuation("=")
            return meshes.Mesh(axes, read_ints(parser))

    def print_parameter(self, printer: Printer) -> None:
        axes = ", ".join(f"{STRING.text_of(axis.name)}={axis.size}" for axis in self.data.axes)
        ids = f", device_ids={list(self.data.device_ids)}" if self.data.device_ids else ""
        printer.print_string(f"<[{axes}]{ids}>")


class Sharding(NamedTuple):
    """A sharding is written as `<@mesh, [{"x", "y"}, {}]>`. What only guides Shardy is dropped."""

    mesh: Attribute  # This is a symbol or a `MeshAttr`.
    dimensions: tuple[Axes, ...]
    unreduced: Axes = ()  # Devices hold partial sums along these axes.

    @staticmethod
    def read(parser: AttrParser) -> "Sharding":
        with parser.in_angle_brackets():
            if parser.parse_optional_keyword("mesh"):
                mesh: Attribute = MeshAttr(MeshAttr.parse_parameter(parser))
            else:
                mesh = parser.parse_attribute()
            parser.parse_punctuation(",")
            dimensions, further = read_list(parser, _read_axes), {}
            while parser.parse_optional_punctuation(","):
                key = parser.parse_keyword_in(("replicated", "unreduced"))
                parser.parse_punctuation("=")
                parser.parse_optional_identifier()  # This skips the reduction, such as `max`.
                further[key] = _read_axes(parser)
        return Sharding(mesh, dimensions, further.get("unreduced", ()))

    def __str__(self) -> str:
        dimensions = ", ".join(map(_spell_axes, self.dimensions))
        unreduced = f", unreduced={_spell_axes(self.unreduced)}" if self.unreduced else ""
        return f"<{str(self.mesh).removeprefix('#sdy.')}, [{dimensions}]{unreduced}>"

    def mesh_for(self, user: Op) -> meshes.Mesh:
        return (
            self.mesh.data
            if isinstance(self.mesh, MeshAttr)
            else meshes.mesh_named(self.mesh, user)
        )

    def layout(self, manual: Collection[str], user: Op) -> TileAssignment:
        """Returns the tiles along the `manual` axes. Along the others, each device keeps all."""
        mesh = self.mesh_for(user)
        sizes = {axis.name: axis.size for axis in mesh.axes}
        if any(ref.name in manual and sizes.get(ref.name) != 1 for ref in self.unreduced):
            raise user.error("with an unreduced manual axis is not supported")
        cuts = [[ref for ref in axes if ref.name in manual] for axes in self.dimensions]
        groups = meshes.groups_along(mesh, [ref for axes in cuts for ref in axes], user)

        def size_of(ref: meshes.AxisRef) -> int:
            return ref.sub_axis_info[1] if ref.sub_axis_info else sizes[ref.name]

        return TileAssignment(tuple(math.prod(map(size_of, axes)) for axes in cuts), groups)


def _read_axes(parser: AttrParser) -> Axes:
    """Parses `{"x", "y":(1)2, ?}p1`."""

    def axis() -> meshes.AxisRef | None:
        if parser.parse_optional_punctuation("?"):
            return None
        name = parser.parse_str_literal()
        part = meshes.read_sub_axis(parser) if parser.parse_optional_punctuation(":") else ()
        return meshes.AxisRef(name, part)

    axes = parser.parse_comma_separated_list(parser.Delimiter.BRACES, axis)
    parser.parse_optional_identifier()  # This skips the priority.
    return tuple(filter(None, axes))


def _spell_axes(axes: Axes) -> str:
    def spell(ref: meshes.AxisRef) -> str:
        part = ":({}){}".format(*ref.sub_axis_info) if ref.sub_axis_info else ""
        return STRING.text_of(ref.name) + part

    return "{" + ", ".join(map(spell, axes)) + "}"


class ShardingsAttr(Data[tuple[Sharding, ...]]):
    name = "sdy.sharding_per_value"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Sharding, ...]:
        with parser.in_angle_brackets():
            return read_list(parser, Sharding.read)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<[{', '.join(map(str, self.data))}]>")


class ManualAxesAttr(Data[tuple[str, ...]], OpaqueSyntaxAttribute):
    name = "sdy.manual_axes"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[str, ...]:
        names = parser.parse_comma_separated_list(parser.Delimiter.BRACES, parser.parse_str_literal)
        return tuple(names)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(_spell_axes(tuple(map(meshes.AxisRef, self.data))))


_NUMBERS = r"\d{1,9}(?:,\d{1,9})*"
_XLA_TILES = re.compile(
    rf"\{{devices=\[(?P<tiles>{_NUMBERS})\]"
    rf"(?:<=\[(?P<iota>{_NUMBERS})\](?:T\((?P<order>{_NUMBERS})\))?|(?P<listed>{_NUMBERS}))"
    r"(?: (?P<last>last_tile_dim_replicate|last_tile_dims=\{(?:manual|replicated|, ?)+\}))?"
    r"(?: metadata=.*)?\}"
)
_XLA_WHOLE = re.compile(r"\{(replicated|manual|maximal device=\d+)( metadata=.*)?\}")


def xla_tile_assignment(user: Op) -> TileAssignment | None:
    """Parses the op's `mhlo.sharding`, such as `{devices=[2,1,2]<=[4] last_tile_dim_replicate}`."""
    given = user.attributes.get("mhlo.sharding")
    text = (STRING.decode(given) if given else None) or ""
    if _XLA_WHOLE.fullmatch(text):
        return None
    if match := _XLA_TILES.fullmatch(text):
        tiles, iota, order, listed = (
            [int(n) for n in re.findall(r"\d+", match[key] or "")]
            for key in ("tiles", "iota", "order", "listed")
        )
        count = math.prod(iota) if iota else len(listed)
        is_order = len(iota) <= 32 and sorted(order) in ([], [*range(len(iota))])
        if is_order and 0 < count == math.prod(tiles) <= meshes.MAX_DEVICES:
            devices = np.array(listed or range(count))
            if order:
                devices = devices.reshape(iota).transpose(order)
            parts = tiles[: len(tiles) - (match["last"].count(",") + 1 if match["last"] else 0)]
            return TileAssignment(tuple(parts), devices.reshape(math.prod(parts), -1).T)
    raise user.error(f"needs an mhlo.sharding that tiles its tensor, not {text[:80]!a}")
