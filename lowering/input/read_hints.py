"""Translates IREE's tile sizes into refc's tiling hints.

IREE lists a size for each loop of an op, in that op's order. Lowering and fusion change the loops,
so a hint is restated in terms that survive: the rows, columns and depth of a block and of a tile.
A hint that cannot be used gives a warning.

    dot_general {lowering_config = tile_sizes [[32, 64, 0], [8, 16, 0], [0, 0, 4]]}
        ->    a hint for blocks of 32 by 64, and tiles of 8 by 16 with a depth of 4
"""

import math
import re
from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import stablehlo
from refc.dialects.core.op import Op, walk
from refc.dialects.core.types import TensorType, type_of
from refc.dialects.iree.hints import CompilationInfo, Hint, give_hint
from refc.dialects.linalg.loops import Looping
from refc.dialects.stablehlo.contraction import Contracting
from refc.errors import warn

_KEYS = ("compilation_info", "lowering_config")
_LARGEST = 1 << 30  # Products of sizes are capped, so that each fits an i32.
_LIST = r"\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]"  # A list may hold lists, as `[8, [8], 0]` does.
_SIZE = re.compile(r"\[?\s*(\d{1,9})\s*\]?(?:\s*:\s*\w+)?")

# A loop has one of four roles: both factors vary along it, the left does, the right does, or it is
# summed. Each loop is listed with its role, and with its size if that is needed and known.
_BATCH, _ROW, _COLUMN, _DEPTH = "bmnk"
_Loops = list[tuple[str, int | None]]


class _Unusable(Exception):
    """Says why a hint cannot be used."""


def read_hints(module: ModuleOp) -> None:
    """Restates each `compilation_info` in terms that do not depend on the op's loops."""
    for op in walk(module):
        found = [(key, op.attributes.pop(key)) for key in _KEYS if key in op.attributes]
        for key, attribute in found[:1]:
            text = attribute.data if isinstance(attribute, CompilationInfo) else str(attribute)
            try:
                give_hint(op, _hint(text, _loops(op)))
            except _Unusable as cause:
                warn(f"the {key} of {op.name} is ignored: {cause}", op.where)


def _loops(op: Op) -> _Loops:
    """Lists the op's loops, in the order in which IREE lists their tile sizes."""
    if not op.results or not isinstance(op.result.type, TensorType):
        raise _Unusable("it gives no tensor, so it has no loops")
    if isinstance(op, Looping):
        return _loops_of_maps(op)
    shape = op.type.shape
    if isinstance(op, stablehlo.DotGeneral):
        left, right = op.loops()
        depth = len({*left, *right}) - len(shape)
        roles = [_role(d in left, d in right) for d in range(len(shape))]
    else:
        is_convolution = isinstance(op, Contracting)  # In IREE, its channels come last.
        depth = len(shape) - 1 if is_convolution else _reduced_loops(op)
        roles = [_role(d < len(shape) - 1, d == len(shape) - 1) for d in range(len(shape))]
    return [*zip(roles, shape, strict=True), *[(_DEPTH, None)] * depth]


def _reduced_loops(op: Op) -> int:
    if isinstance(op, stablehlo.Reduce):
        return len(op.dimensions)
    if isinstance(op, stablehlo.ReduceWindow):
        return sum(size > 1 for size in op.window_dimensions)
    return 0


def _role(is_left: bool, is_right: bool) -> str:
    return _BATCH if is_left and is_right else _COLUMN if is_right else _ROW


def _loops_of_maps(op: Looping) -> _Loops:
    used = [indices.used_dims() for indices in op.maps]
    out, count = op.maps[len(op.ins)], op.maps[0].num_dims
    pairs = zip(out.results, type_of(op.outs[0]).shape, strict=True)
    sizes = {d: size for index, size in pairs for d in index.used_dims()}
    columns = set(list(sizes)[-1:])
    left, right = set(sizes) - columns, columns
    if len(sizes) < count and len(op.ins) > 1 and set(sizes) & (used[1] - used[0]):
        left, right = used[:2]
    return [
        (_role(d in left, d in right), sizes[d]) if d in sizes else (_DEPTH, None)
        for d in range(count)
    ]


def _numbers(text: str, what: str) -> list[int]:
    items = [item.strip() for item in text[1:-1].split(",")] if text[1:-1].strip() else []
    sizes = [int(match[1]) for item in items if (match := _SIZE.fullmatch(item))]
    if len(sizes) < len(items):
        raise _Unusable(f"{what} must be whole numbers from 0 to 999999999, not {text[:60]!a}")
    return sizes


def _named(text: str, *names: str) -> list[int]:
    """Returns the list that follows the first of these names that has one."""
    for name in names:
        if match := re.search(rf"\b{name}\s*=\s*({_LIST})", text):
            return _numbers(match[1], name)
    return []


def _levels(text: str) -> list[list[int]]:
    """Returns the sizes of a block, of its depth, of a tile, and of the tile's depth."""
    listed = re.search(rf"\btile_sizes\s*=\s*\[((?:\s*{_LIST}\s*,?)*+)\s*\]", text)
    if not listed:
        if "tile_sizes" in text:
            raise _Unusable("tile_sizes must be a list of lists of sizes")
        block = _named(text, "distribution", "workgroup")
        tile = _named(text, "vector_common_parallel", "thread")
        steps = _named(text, "vector_reduction", "reduction")
        return [block, _named(text, "cache_reduction") or block, tile, steps]
    levels = [_numbers(level, "tile_sizes") for level in re.findall(_LIST, listed[1])]
    if len(levels) == 6:  # Two levels for the caches come second.
        return [levels[0], *levels[2:5]]
    block, tile, steps = [*levels, [], [], []][:3]
    return [block, block, tile, steps or tile]


def _hint(text: str, loops: _Loops) -> Hint:
    levels = block, deep, tile, steps = _levels(text)
    for level in levels:
        if any(level[len(loops) :]):
            raise _Unusable(f"it has {len(level)} tile sizes, but the op has {len(loops)} loops")

    def points(level: Sequence[int], wanted: str) -> int:
        sizes = (size for size, (role, _) in zip(level, loops, strict=False) if role == wanted)
        return _product(list(filter(None, sizes)))

    counts = [
        -(-whole // size) if whole else 0
        for size, (role, whole) in zip(block, loops, strict=False)
        if size and role != _DEPTH
    ]
    hint = Hint(
        blocks=_product(counts),
        block_rows=points(block, _ROW),
        block_columns=points(block, _COLUMN),
        block_depth=points(deep, _DEPTH),
        tile_rows=points(tile, _ROW),
        tile_columns=points(tile, _COLUMN),
        tile_depth=points(steps, _DEPTH),
        threads=_product(_named(text, "workgroup_size")),
    )
    if not any(hint):
        raise _Unusable("it has no tile size and no workgroup size, which are all that refc reads")
    return hint._replace(reduces=int(any(role == _DEPTH for role, _ in loops)))


def _product(sizes: Sequence[int]) -> int:
    """Multiplies the sizes. Without any it returns 0, which a hint reads as unset."""
    return min(math.prod(sizes), _LARGEST) if sizes else 0
