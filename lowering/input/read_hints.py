"""From IREE's tile sizes, one for each loop of an op, to the rows and columns of refc's hints."""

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
_LARGEST = 1 << 30
_LIST = r"\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]"  # which may hold lists, as `[8, [8], 0]` does
_SIZE = re.compile(r"\[?\s*(\d{1,9})\s*\]?(?:\s*:\s*\w+)?")

# A loop's part in an op: both factors vary along it, the left one, the right one, or it is summed.
_BATCH, _ROW, _COLUMN, _DEPTH = "bmnk"
_Loops = list[tuple[str, int | None]]  # each one's part, and its size if that is needed and known


class _Unusable(Exception):
    """Says why."""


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
    """In the order in which IREE lists their tile sizes."""
    if not op.results or not isinstance(op.result.type, TensorType):
        raise _Unusable("it gives no tensor, so it has no loops")
    if isinstance(op, Looping):
        return _loops_of_maps(op)
    shape = op.type.shape
    if isinstance(op, stablehlo.DotGeneral):
        left, right = op.loops()
        depth = len({*left, *right}) - len(shape)
        parts = [_part(d in left, d in right) for d in range(len(shape))]
    else:
        is_convolution = isinstance(op, Contracting)  # IREE's has its channels last
        depth = len(shape) - 1 if is_convolution else _reduced_loops(op)
        parts = [_part(d < len(shape) - 1, d == len(shape) - 1) for d in range(len(shape))]
    return [*zip(parts, shape, strict=True), *[(_DEPTH, None)] * depth]


def _reduced_loops(op: Op) -> int:
    if isinstance(op, stablehlo.Reduce):
        return len(op.dimensions)
    if isinstance(op, stablehlo.ReduceWindow):
        return sum(size > 1 for size in op.window_dimensions)
    return 0


def _part(is_left: bool, is_right: bool) -> str:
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
        (_part(d in left, d in right), sizes[d]) if d in sizes else (_DEPTH, None)
        for d in range(count)
    ]


def _numbers(text: str, what: str) -> list[int]:
    items = [item.strip() for item in text[1:-1].split(",")] if text[1:-1].strip() else []
    sizes = [int(match[1]) for item in items if (match := _SIZE.fullmatch(item))]
    if len(sizes) < len(items):
        raise _Unusable(f"{what} must be whole numbers from 0 to 999999999, not {text[:60]!a}")
    return sizes


def _named(text: str, *names: str) -> list[int]:
    """The list that follows the first of these names that has one."""
    for name in names:
        if match := re.search(rf"\b{name}\s*=\s*({_LIST})", text):
            return _numbers(match[1], name)
    return []


def _levels(text: str) -> list[list[int]]:
    """The sizes of a block, of its depth, of a tile, and of the tile's depth."""
    listed = re.search(rf"\btile_sizes\s*=\s*\[((?:\s*{_LIST}\s*,?)*+)\s*\]", text)
    if not listed:
        if "tile_sizes" in text:
            raise _Unusable("tile_sizes must be a list of lists of sizes")
        block = _named(text, "distribution", "workgroup")
        tile = _named(text, "vector_common_parallel", "thread")
        steps = _named(text, "vector_reduction", "reduction")
        return [block, _named(text, "cache_reduction") or block, tile, steps]
    levels = [_numbers(level, "tile_sizes") for level in re.findall(_LIST, listed[1])]
    if len(levels) == 6:  # two levels for the caches come second
        return [levels[0], *levels[2:5]]
    block, tile, steps = [*levels, [], [], []][:3]
    return [block, block, tile, steps or tile]


def _hint(text: str, loops: _Loops) -> Hint:
    levels = block, deep, tile, steps = _levels(text)
    for level in levels:
        if any(level[len(loops) :]):
            raise _Unusable(f"it has {len(level)} tile sizes, but the op has {len(loops)} loops")

    def points(level: Sequence[int], wanted: str) -> int:
        sizes = (size for size, (part, _) in zip(level, loops, strict=False) if part == wanted)
        return _product(list(filter(None, sizes)))

    counts = [
        -(-whole // size) if whole else 0
        for size, (part, whole) in zip(block, loops, strict=False)
        if size and part != _DEPTH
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
    return hint._replace(reduces=int(any(part == _DEPTH for part, _ in loops)))


def _product(sizes: Sequence[int]) -> int:
    """0 for none."""
    return min(math.prod(sizes), _LARGEST) if sizes else 0
