"""This module defines meshes of devices, and the groups that some of their axes span."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ArrayAttr
from xdsl.ir import Attribute
from xdsl.parser import AttrParser

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.kinds import INTS, STRING, SYMBOL, Kind, attribute_kind, list_kind, read_int
from refc.dialects.core.op import Op, Property, ops_of
from refc.dialects.core.traits import ISOLATED_SYMBOL
from refc.dialects.core.types import I64
from refc.dialects.stablehlo.attributes import Dims, record
from refc.elements import Array

MAX_DEVICES = 2**16


def _in_full(kind: Kind[Any]) -> Kind[Any]:
    """Returns the kind with its `#name` spelled out."""
    return Kind(kind.description, kind.decode, kind.encode)


def read_sub_axis(parser: AttrParser) -> Dims:
    with parser.in_parens():
        before = read_int(parser)
    return before, read_int(parser)


_SUB_AXIS = Kind[Dims]("(n)m", INTS.decode, INTS.encode, read_sub_axis, "(%d)%d".__mod__)
_IDS = Kind[Dims]("ids", INTS.decode, lambda ids: DenseAttr.of(np.array(ids), I64))


@dataclass(frozen=True)
class MeshAxis:
    name: str
    size: int


@dataclass(frozen=True)
class Mesh:
    axes: tuple[MeshAxis, ...]
    device_ids: Dims = ()  # By default the ids count up.


@dataclass(frozen=True)
class AxisRef:
    name: str
    sub_axis_info: Dims = ()  # This holds the product of the earlier parts of the axis, and a size.


@dataclass(frozen=True)
class MeshAxes:
    mesh: Attribute
    axes: ArrayAttr[Attribute]


_MESH_AXIS = _in_full(record("mesh_axis", MeshAxis, name=STRING))
_MESH = record("mesh", Mesh, axes=list_kind(_MESH_AXIS), device_ids=_IDS)
_AXIS_REFS = list_kind(record("axis_ref", AxisRef, name=STRING, sub_axis_info=_SUB_AXIS))
MESH_AXES = record(
    "replica_group_mesh_axes",
    MeshAxes,
    mesh=Kind[Attribute]("a mesh", lambda a: a, lambda a: a),
    axes=attribute_kind(ArrayAttr),
)


class MeshDefinition(Op):
    """Gives a mesh a name."""

    traits = ISOLATED_SYMBOL
    result_count = 0
    sym_name = Property(STRING)
    mesh: Any


def groups_spanned(spanned: MeshAxes, user: Op) -> Array:
    return groups_along(mesh_named(spanned.mesh, user), _AXIS_REFS.decode(spanned.axes), user)


def groups_along(mesh: Mesh, refs: Sequence[AxisRef] | None, user: Op) -> Array:
    """Returns a row for each set of devices that differ only along the axes."""
    sizes = {axis.name: axis.size for axis in mesh.axes}
    count = math.prod(sizes.values()) if all(size > 0 for size in sizes.values()) else 0
    user.require(0 < count <= MAX_DEVICES, f"a mesh has from 1 to {MAX_DEVICES} devices")
    user.require(len(mesh.device_ids) in (0, count), "the mesh has an id for each device")
    if refs is None or not all(ref.name in sizes for ref in refs):
        raise user.error("breaks a constraint: the groups are along axes of the mesh")
    # A device's position is a number with a digit for each axis, or part of one.
    position = np.arange(count)
    rest = position  # This has the digits of `refs` set to 0, so it is the same throughout a group.
    digits = []
    for ref in refs:
        before, size = ref.sub_axis_info or (1, sizes[ref.name])
        divides = before > 0 and size > 0 and sizes[ref.name] % (before * size) == 0
        user.require(divides, "a sub-axis divides its axis")
        stride = math.prod(list(sizes.values())[list(sizes).index(ref.name) :]) // (before * size)
        digits.append(position // stride % size)
        rest = rest - digits[-1] * stride
    order = np.lexsort([*reversed(digits), rest])
    counts = np.unique(rest, return_counts=True)[1]
    user.require(rest.min() == 0 and len(set(counts)) == 1, "the axes do not overlap")
    return np.array(mesh.device_ids or position)[order].reshape(len(counts), -1)


def mesh_named(reference: Attribute, user: Op) -> Mesh:
    name, mesh = SYMBOL.decode(reference), _MESH.decode(reference)
    module: Any = user.get_toplevel_object()
    for op in ops_of(module.body.block):
        if isinstance(op, MeshDefinition) and op.sym_name == name:
            mesh = op.mesh
    if not isinstance(mesh, Mesh):
        raise user.error(f"names the mesh {reference}, which is not defined")
    return mesh
