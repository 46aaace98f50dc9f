"""Lowers the ops on sequences and optionals, which leave nothing of themselves in the program."""

from typing import Any

from refc.dialects.core.types import BOOL, I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.onnx.folding import folded, simplified, sizes_of
from refc.frontends.onnx.regions import conformed
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.rules.shapes import axes_in
from refc.frontends.onnx.rules.slicing import concat, cut
from refc.frontends.onnx.sequences import Held, Listed, Stacked, Tensors

rule("SequenceEmpty")(lambda *, dtype: Listed([]))
rule("SequenceConstruct")(lambda *items: Listed(items))
rule("SequenceLength")(lambda sequence: xp.asarray(sequence.length, I64))
rule("Optional")(lambda value, *, type: [value])
rule("OptionalHasElement")(lambda value: xp.asarray(value is not None, BOOL))


@rule("OptionalGetElement")
def optional_get_element(value: Held) -> Any:
    if value is None:
        raise xp.Unsupported("reads an optional that is empty")
    return value


def _position(given: Array | None, default: Size, length: Size, may_be_end: bool = False) -> Size:
    """Returns a position that counts from the start. One that is out of range fails the call."""
    [position] = [default] if given is None else sizes_of(given)
    wrapped, count = simplified(xp.wrap_negative(position, length)), length + may_be_end
    message = "the position {0} is out of range in a sequence of {1}"
    if not xp.is_static(wrapped, count):
        at = xp.asarray(wrapped, I64)
        xp.check(folded((at >= 0) & (at < count)), message, position, length, at_once=True)
    elif not 0 <= wrapped < count:
        raise xp.Unsupported(f"fails, as {message.format(position, length)}")
    return wrapped


@rule("SequenceAt")
def sequence_at(sequence: Tensors, position: Array) -> Array:
    at = _position(position, 0, sequence.length)
    if isinstance(sequence, Listed) and isinstance(at, int):
        return sequence.items[at]
    return xp.select(sequence.stacked(), 0, at)


@rule("SequenceInsert")
def sequence_insert(sequence: Tensors, tensor: Array, position: Array | None) -> Tensors:
    at = sequence.length if position is None else _position(position, 0, sequence.length, True)
    if isinstance(sequence, Listed) and isinstance(at, int):
        return Listed([*sequence.items[:at], tensor, *sequence.items[at:]])
    stack = sequence.stacked(like=tensor.unsqueeze(0))
    new = conformed(tensor, stack.shape[1:], "a sequence whose length or positions vary")
    before, after = cut(stack, 0, [at, sequence.length - at])
    return Stacked(folded(xp.concatenate([before, new.unsqueeze(0), after], 0)))


@rule("SequenceErase")
def sequence_erase(sequence: Tensors, position: Array | None) -> Tensors:
    at = _position(position, -1, sequence.length)
    if isinstance(sequence, Listed) and isinstance(at, int):
        return Listed([*sequence.items[:at], *sequence.items[at + 1 :]])
    before, _, after = cut(sequence.stacked(), 0, [at, 1, sequence.length - at - 1])
    return Stacked(folded(xp.concatenate([before, after], 0)))


@rule("SplitToSequence")
def split_to_sequence(x: Array, split: Array | None, *, axis: int, keepdims: int) -> Tensors:
    """A scalar `split` is the length of each part but the last, and a vector lists the lengths."""
    [axis] = axes_in([axis], x.rank)
    if split is not None and split.rank:
        return Listed(cut(x, axis, sizes_of(split)))
    size, [length] = x.shape[axis], [1] if split is None else sizes_of(split)
    keeps_axis = keepdims or split is not None
    if isinstance(size, int) and isinstance(length, int):
        parts = cut(x, axis, [min(length, size - start) for start in range(0, size, length)])
        return Listed(parts if keeps_axis else [part.squeeze(axis) for part in parts])
    count = size // xp.max_size(length, 1)
    whole = conformed(x, xp.replaced(x.shape, axis, count * length), "parts of one length")
    stack = whole.reshape(xp.replaced(x.shape, axis, count, length)).move(axis, 0)
    return Stacked(stack if keeps_axis else stack.squeeze(axis + 1))


@rule("ConcatFromSequence")
def concat_from_sequence(sequence: Tensors, *, axis: int, new_axis: int) -> Array:
    if isinstance(sequence, Listed) and sequence.items and not new_axis:
        return concat(*sequence.items, axis=axis)
    stack = sequence.stacked()
    [axis] = axes_in([axis], stack.rank - 1 + new_axis)
    moved, shape = stack.move(0, axis), stack.shape[1:]
    return (
        moved
        if new_axis
        else moved.reshape(xp.replaced(shape, axis, shape[axis] * sequence.length))
    )
